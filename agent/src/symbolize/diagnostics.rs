//! What could not be named, and what the user can do about it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::rc::Rc;
use std::sync::Arc;

use bytesize::ByteSize;
use foldhash::HashMap;

use super::budgets::Stop;
use crate::binary::{Binary, Root};
use crate::profile::FrameKind;
use crate::profile::{LocationId, MappingId, Profile};
use crate::rights;
use crate::text::{percent, printable};

/// Binaries that leave a smaller part of the profile without names are not worth a word.
const NOTABLE_PART: i64 = 20;
const MAX_LISTED: usize = 5;
/// Nearly every stack starts with up to two of libc's own functions, which nobody misses.
const NOTABLE_CALLERS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Missing {
    DebugFile,
    PerfMap,
    Binary,
}

impl Missing {
    fn remedy(self) -> &'static str {
        match self {
            Self::DebugFile => {
                "Install their debug packages, set DEBUGINFOD_URLS or give --debug-dir. A saved \
                 profile can be named later, or on another host, with `rootward symbolize`."
            }
            Self::PerfMap => {
                "Generated code is named from /tmp/perf-PID.map: start Node with --perf-basic-prof, \
                 and for a JVM run `jcmd PID Compiler.perfmap`."
            }
            Self::Binary => "A file that is gone, or that is no x86-64 ELF file, cannot be read.",
        }
    }
}

#[derive(Debug, Default)]
pub struct Naming {
    unnamed: HashMap<LocationId, Missing>,
    notes: BTreeSet<String>,
    /// Of the programs that ran in a root of their own. A page can still take source from these.
    pub roots: Vec<Arc<Root>>,
    /// Counts by kind, for the stats.
    pub incidents: BTreeMap<&'static str, u64>,
}

impl Naming {
    pub(super) fn lacks(&mut self, location: LocationId, lack: Missing) {
        self.unnamed.insert(location, lack);
    }

    /// Gives these names to those of the locations that got none from their files.
    pub fn fill_in(&mut self, profile: &mut Profile, names: Vec<(LocationId, Rc<str>)>) {
        for (id, name) in names.into_iter().filter(|(id, _)| self.unnamed.remove(id).is_some()) {
            profile.name_location(id, &name);
        }
    }

    /// Keeps the entries of the locations for which `lack` has one, with that.
    pub(super) fn revise(&mut self, lack: impl Fn(LocationId, Missing) -> Option<Missing>) {
        self.unnamed.retain(|&id, known| lack(id, *known).map(|new| *known = new).is_some());
    }

    pub(super) fn note_stop(&mut self, binary: &Binary, stop: Stop, budget: usize) {
        let (kind, why) = match stop {
            Stop::Memory => (
                "DWARF over the memory budget",
                format!("needs more than the {} that naming may take", ByteSize(budget as u64)),
            ),
            Stop::Time => ("DWARF too slow to read", "takes too long to read".into()),
            Stop::Bug => ("DWARF that trips a bug", "trips a bug in Rootward".into()),
        };
        self.count(kind);
        let path = binary.path().display();
        self.notes.insert(format!("{path} lacks lines and inlined frames: its DWARF {why}."));
    }

    pub(super) fn note_failures(&mut self, failures: impl Iterator<Item = String>) {
        for failure in failures {
            tracing::warn!("debuginfod: {failure}");
            self.count("a debuginfod download failed");
            self.notes.insert(format!("debuginfod: {failure}."));
        }
    }

    pub(super) fn count(&mut self, kind: &'static str) {
        *self.incidents.entry(kind).or_default() += 1;
    }

    /// Says which binaries leave much of `profile` without names.
    pub fn advice(&self, profile: &Profile) -> Option<String> {
        let mut text = String::new();
        let (shares, whole) = self.shares(profile);
        let notable =
            shares.iter().filter(|&&(weight, ..)| weight > 0 && weight >= whole / NOTABLE_PART);
        let mut remedies = BTreeSet::new();
        for &(weight, mapping, lack) in notable.take(MAX_LISTED) {
            if text.is_empty() {
                text.push_str("Parts of the profile lack names:\n");
            }
            let mapping = &profile.mappings[mapping];
            let id = match &profile.strings[mapping.build_id] {
                "" if lack == Missing::DebugFile => {
                    " (no build id: link it with --build-id)".into()
                }
                "" => String::new(),
                id => format!(" (build id {})", printable(id)),
            };
            let file = printable(&profile.strings[mapping.file]);
            let _ = writeln!(text, "{:>6}  {file}{id}", percent(weight, whole));
            remedies.insert(lack);
        }
        if !remedies.is_empty() && rights::was_denied() {
            text.push_str(
                "Debug files and perf maps are read with your own rights, even under sudo, and some \
                 paths were closed to you.\n",
            );
        }
        let notes = self.notes.iter().map(|note| printable(note));
        for line in remedies.iter().map(|lack| lack.remedy().into()).chain(notes) {
            let _ = writeln!(text, "{line}");
        }
        (!text.is_empty()).then_some(text)
    }

    /// For each mapping, the weight of the stacks that it leaves hard to read, heaviest first.
    fn shares(&self, profile: &Profile) -> (Vec<(i64, MappingId, Missing)>, i64) {
        if self.unnamed.is_empty() || profile.sample_types.is_empty() {
            return (Vec::new(), 0);
        }
        let mapping_of = |&id: &LocationId| {
            let mapping = profile.locations[id].mapping?;
            (profile.mapping_kind(mapping) != FrameKind::Kernel).then_some((id, mapping))
        };
        let weights = profile.stack_weights(profile.default_column());
        let (mut totals, mut whole) = (BTreeMap::<_, i64>::new(), 0i64);
        for (stack, weight) in profile.weighted_stacks(&weights) {
            whole = whole.saturating_add(weight);
            let mut counts = BTreeMap::<_, usize>::new();
            for (depth, (id, mapping)) in stack.iter().filter_map(mapping_of).enumerate() {
                if let Some(&lack) = self.unnamed.get(&id) {
                    *counts.entry((mapping, lack)).or_default() +=
                        if depth == 0 { NOTABLE_CALLERS } else { 1 };
                }
            }
            for (key, _) in counts.into_iter().filter(|&(_, count)| count >= NOTABLE_CALLERS) {
                let total = totals.entry(key).or_default();
                *total = total.saturating_add(weight);
            }
        }
        let mut shares: Vec<_> =
            totals.into_iter().map(|((id, lack), weight)| (weight, id, lack)).collect();
        shares.sort_by_key(|&(weight, ..)| std::cmp::Reverse(weight));
        (shares, whole)
    }
}
