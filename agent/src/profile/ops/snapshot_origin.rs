//! Which process a snapshot is of. Go's profiles hold no pid, but they do hold the address of the
//! vDSO, which the kernel draws at random for each process.

use serde::{Deserialize, Serialize};

use super::copy::VDSO;
use super::labels::process_labels;
use super::origin::COMMAND_RUN;
use crate::profile::{LabelsId, Profile, label};

/// Followed by an [`Origin`] in JSON, for each snapshot in a merge. Stored files hold these two.
pub(super) const SNAPSHOT_COMMENT: &str = "rootward: snapshot: ";
/// On the samples of a merge, [`Origin::name`].
pub(super) const SNAPSHOT_LABEL: &str = "snapshot_of";

/// The MiB in which the vDSO lies without address space randomization: on x86-64, there with no
/// limit on the stack, and on arm64.
const FIXED_VDSO_MIBS: [u64; 4] = [0x7ff_ff7f, 0x155_5555, 0x2aa_aaaa, 0xfff_ff7f];

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Origin {
    pub name: String,
    /// What was measured. A snapshot replaces only one of its own kind.
    pub kind: String,
    /// The executable's build id or path; or the labels of a process, if the samples have them.
    pub program: String,
    load_address: u64,
    /// It differs only between processes.
    instance: Option<u64>,
    /// Whether `instance` also differs between all processes.
    is_unique: bool,
    /// Whether it is one of the processes of a recording.
    pub has_pid: bool,
    pub time: i64,
}

impl Origin {
    pub fn of_file(profile: &Profile) -> Self {
        let mut mappings = profile.mappings.iter().map(|(_, mapping)| mapping).peekable();
        let main = mappings.peek().map(|&&main| main).unwrap_or_default();
        let (file, build_id) = (&profile.strings[main.file], &profile.strings[main.build_id]);
        let vdso = mappings.find(|mapping| &profile.strings[mapping.file] == VDSO);
        let instance = vdso.map(|mapping| mapping.start);
        let is_random = |start: u64| start >> 32 != 0 && !FIXED_VDSO_MIBS.contains(&(start >> 20));
        let origin = Self {
            program: if build_id.is_empty() { file } else { build_id }.into(),
            load_address: main.start,
            instance,
            // A forked child has its parent's addresses, but Go does not fork.
            is_unique: instance.is_some_and(is_random) && profile.may_be_of_go(),
            ..Self::default()
        };
        origin.taken_in(profile, file.rsplit('/').next().unwrap_or(file))
    }

    /// What tells the process of a sample from the others, if it has a pid.
    pub fn process_of(profile: &Profile, labels: LabelsId) -> Option<String> {
        profile.label(labels, label::PID)?;
        let may_change = [label::PPID, label::CGROUP, label::COMMAND];
        let keys = process_labels().filter(|key| !may_change.contains(key)).chain([label::HOST]);
        Some(keys.flat_map(|key| profile.label_values(labels, key)).collect::<Vec<_>>().join(" "))
    }

    pub fn of_process(profile: &Profile, process: String) -> Self {
        // Each run of a command in a container may get the same pid.
        let run = if profile.has_comment(COMMAND_RUN) { profile.time_nanos as u64 } else { 0 };
        let title = process.split(' ').next().unwrap_or_default().to_owned();
        let origin = Self {
            program: process,
            instance: Some(run),
            is_unique: true,
            has_pid: true,
            ..Self::default()
        };
        origin.taken_in(profile, &title)
    }

    fn taken_in(mut self, profile: &Profile, title: &str) -> Self {
        let types = profile.type_names().zip(profile.snapshot_columns());
        let types = types.filter_map(|(name, is_snapshot)| is_snapshot.then_some(name));
        self.kind =
            types.chain(is_mutex_profile(profile).then_some("mutex")).collect::<Vec<_>>().join(",");
        self.time = profile.end_nanos();
        let unique = self.instance.filter(|_| self.is_unique).ok_or(self.time);
        let identity = format!("{} {} {} {unique:?}", self.kind, self.program, self.load_address);
        self.name = format!("{title}#{:08x}", crc32fast::hash(identity.as_bytes()));
        self
    }

    /// Those of the snapshots in a merge.
    pub fn stored_in(profile: &Profile) -> Vec<Self> {
        let stored = profile.comments_after(SNAPSHOT_COMMENT);
        stored.filter_map(|json| serde_json::from_str(json).ok()).collect()
    }

    pub fn all_in(profile: &Profile) -> Vec<Self> {
        let stored = Self::stored_in(profile);
        if stored.is_empty() { vec![Self::of_file(profile)] } else { stored }
    }

    pub fn store_in(&self, profile: &mut Profile) {
        let json = serde_json::to_string(self).expect("it has only texts and numbers");
        profile.add_comment(&format!("{SNAPSHOT_COMMENT}{json}"));
        profile.set_label(SNAPSHOT_LABEL, Some(&self.name));
    }

    /// None if the files cannot tell.
    pub fn is_same_process(&self, other: &Self) -> Option<bool> {
        if (&self.program, self.load_address) != (&other.program, other.load_address) {
            return Some(false);
        }
        let (ours, theirs) = self.instance.zip(other.instance)?;
        (ours != theirs || self.is_unique && other.is_unique).then_some(ours == theirs)
    }
}

/// Go's mutex and block profiles have the same sample types. Only the first is taken on unlocking.
fn is_mutex_profile(profile: &Profile) -> bool {
    const LEAVES: [&str; 5] = [
        "sync.(*Mutex).Unlock",
        "sync.(*RWMutex).Unlock",
        "sync.(*RWMutex).RUnlock",
        "runtime.unlock",
        "runtime._LostContendedRuntimeLock",
    ];
    profile.column("contentions").is_some()
        && LEAVES.iter().any(|name| profile.strings.find(name).is_some())
}
