//! When the lines of a process's `/tmp/perf-PID.map` were written. The file has no times, but it
//! grows, so its length at the time of a sample tells which lines held then.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::Arc;
use std::time::SystemTime;

use super::jit_dump::JitDump;
use super::system::Identity;
use crate::binary::Root;
use crate::clock::{self, MILLISECOND};

/// The maps of so many forked ancestors name a process's code.
const MAX_INHERITED: usize = 4;
/// Samples are told apart by their time only this finely, so that their stacks still add up.
const JIT_DUMP_NANOS: u64 = 250 * MILLISECOND;

#[derive(Clone, Debug)]
pub struct PerfMapFile {
    pub root: Arc<Root>,
    /// The one that the process knows itself by.
    pub pid: u32,
    /// Unknown if the process had gone before we asked.
    pub user: Option<u32>,
}

impl PerfMapFile {
    pub fn open(&self) -> io::Result<File> {
        let file =
            self.root.open_in_shared_folder(format!("/tmp/perf-{}.map", self.pid).as_ref())?;
        // Anyone can make the file before the process does.
        let owner = file.metadata()?.uid();
        match self.user {
            Some(user) if ![0, user].contains(&owner) => {
                Err(io::ErrorKind::PermissionDenied.into())
            }
            _ => Ok(file),
        }
    }
}

/// The first `len` bytes of a file, as they once were.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Prefix {
    pub len: u64,
    checksum_of_end: u32,
}

impl Prefix {
    pub fn of(file: &File, len: u64) -> io::Result<Self> {
        let mut end = [0; 256];
        let end = &mut end[..len.min(256) as usize];
        file.read_exact_at(end, len - end.len() as u64)?;
        Ok(Self { len, checksum_of_end: crc32fast::hash(end) })
    }

    /// False if the file has been written anew.
    pub fn is_in(self, file: &File) -> bool {
        Self::of(file, self.len).is_ok_and(|now| now == self)
    }
}

/// A map as it was at one time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct MapVersion {
    /// What an earlier process with this pid left.
    pub stale: Prefix,
    /// What it may have left: the file is older than the process, which wrote before we first looked.
    pub perhaps_stale: Prefix,
    /// What had surely been written.
    pub written: Prefix,
    /// The lines that end past this offset surely had not.
    pub perhaps_written: u64,
    /// The start of [`Self::times`], if the process has a dump.
    pub since: u64,
}

impl MapVersion {
    pub fn times(&self) -> Range<u64> {
        self.since..self.since + JIT_DUMP_NANOS
    }

    pub fn has_lines(&self) -> bool {
        self.perhaps_written > self.stale.len
    }

    /// For code that does not change: all lines of the process count, whenever they were written.
    /// No later line need override an earlier process's, so those that may be such do not count.
    pub fn at_any_time(&self) -> Self {
        let stale = self.perhaps_stale;
        Self { stale, perhaps_stale: stale, written: stale, perhaps_written: u64::MAX, since: 0 }
    }
}

/// The maps that name one process's code.
#[derive(Debug)]
pub struct PerfMaps {
    pub own: PerfMapFile,
    /// Its ancestors', as they were when it or they forked. The oldest comes first.
    pub inherited: Vec<(PerfMapFile, MapVersion)>,
    /// Likewise the dumps and, last, its own. Each with the time until which it counts.
    pub dumps: Vec<(Arc<JitDump>, u64)>,
}

/// One look at the file.
#[derive(Clone, Copy, Default)]
struct Observation {
    content: Prefix,
    /// The last write came no sooner than this, and no later than `complete_at`.
    modified_at: u64,
    complete_at: u64,
}

pub struct PerfMapWatch {
    /// Set once the process has generated code, or a map.
    maps: Option<Arc<PerfMaps>>,
    started: SystemTime,
    stale: Prefix,
    /// Set at the first look.
    perhaps_stale: Option<Prefix>,
    /// The last two that differed.
    before: Observation,
    latest: Observation,
    looked_at: u64,
    pub(super) dumps: Vec<(Arc<JitDump>, u64)>,
}

impl PerfMapWatch {
    pub(super) fn new(started: SystemTime) -> Self {
        let (maps, stale, perhaps_stale, before, latest, looked_at, dumps) = Default::default();
        Self { maps, started, stale, perhaps_stale, before, latest, looked_at, dumps }
    }

    pub(super) fn add_dump(&mut self, located: OwnedFd) {
        // The start of a process is known only to a tick.
        let started_at = clock::from_date(self.started).saturating_sub(20 * MILLISECOND);
        self.dumps.drain(..self.dumps.len().saturating_sub(MAX_INHERITED));
        self.dumps.push((Arc::new(JitDump::new(located, started_at)), u64::MAX));
        if let Some(PerfMaps { own, inherited, .. }) = self.maps.as_deref() {
            let (own, inherited, dumps) = (own.clone(), inherited.clone(), self.dumps.clone());
            self.maps = Some(Arc::new(PerfMaps { own, inherited, dumps }));
        }
    }

    pub(super) fn inherit_dumps(&mut self, parent: &Self, forked_at: u64) {
        let until_fork =
            |(dump, until): &(Arc<JitDump>, u64)| (dump.clone(), forked_at.min(*until));
        self.dumps = parent.dumps.iter().map(until_fork).collect();
    }

    /// Whether there is a map. At the program's start, this notes what an earlier one has left.
    pub(super) fn probe(&mut self, root: &Arc<Root>, pid: u32) -> bool {
        self.look(&PerfMapFile { root: root.clone(), pid, user: None }).is_ok()
    }

    pub(super) fn is_active(&self) -> bool {
        self.maps.is_some()
    }

    pub(super) fn activate(
        &mut self,
        root: &Arc<Root>,
        (pid, identity): (u32, Option<Identity>),
        mut inherited: Vec<(PerfMapFile, MapVersion)>,
    ) {
        let (pid, user) = identity.map_or((pid, None), |known| (known.pid, Some(known.user)));
        let own = PerfMapFile { root: root.clone(), pid, user };
        inherited.drain(..inherited.len().saturating_sub(MAX_INHERITED));
        let _ = self.look(&own);
        self.maps = Some(Arc::new(PerfMaps { own, inherited, dumps: self.dumps.clone() }));
    }

    /// What a child gets that was forked at `time`, or at an unknown time.
    pub(super) fn for_child(&mut self, time: Option<u64>) -> Vec<(PerfMapFile, MapVersion)> {
        let Some((maps, mut version)) = self.at(time.unwrap_or_else(clock::now), || None) else {
            return Vec::new();
        };
        if time.is_none() {
            version.written = Prefix::default();
        }
        let own = (version.perhaps_written > 0).then(|| (maps.own.clone(), version));
        maps.inherited.iter().cloned().chain(own).collect()
    }

    /// None unless the process has generated code.
    pub(super) fn at(
        &mut self,
        time: u64,
        identity: impl FnOnce() -> Option<Identity>,
    ) -> Option<(Arc<PerfMaps>, MapVersion)> {
        let mut maps = self.maps.clone()?;
        // A server's worker changes its user, and only then makes its map.
        if time > self.looked_at
            && self.look(&maps.own).is_err_and(|why| why.kind() == io::ErrorKind::PermissionDenied)
            && let Some(identity) = identity().filter(|now| Some(now.user) != maps.own.user)
        {
            self.activate(&maps.own.root, (maps.own.pid, Some(identity)), maps.inherited.clone());
            maps = self.maps.clone()?;
        }
        let complete = [self.latest, self.before].into_iter().find(|seen| seen.complete_at <= time);
        let Observation { content, modified_at, .. } = self.latest;
        let version = MapVersion {
            stale: self.stale,
            perhaps_stale: self.perhaps_stale.unwrap_or_default(),
            written: complete.unwrap_or_default().content,
            perhaps_written: content.len.saturating_sub(u64::from(time < modified_at)),
            since: if self.dumps.is_empty() { 0 } else { time - time % JIT_DUMP_NANOS },
        };
        Some((maps, version))
    }

    fn look(&mut self, map: &PerfMapFile) -> io::Result<()> {
        self.looked_at = clock::now();
        let file = map.open()?;
        let status = file.metadata()?;
        let (content, modified) = (Prefix::of(&file, status.len())?, status.modified()?);
        let lag = clock::file_time_lag();
        let precedes_process = |time| {
            self.started.duration_since(time).is_ok_and(|age| age.as_nanos() > u128::from(lag))
        };
        if precedes_process(modified) {
            (self.stale, self.perhaps_stale) = (content, Some(content));
        } else if self.perhaps_stale.is_none() {
            let is_older = status.created().is_ok_and(precedes_process);
            self.perhaps_stale = Some(if is_older { content } else { Prefix::default() });
        } else if content.len <= self.stale.len {
            (self.stale, self.perhaps_stale) = (Prefix::default(), Some(Prefix::default()));
        }
        if content != self.latest.content {
            let modified_at = clock::from_date(modified);
            let complete_at = (modified_at + lag).min(clock::now());
            self.before = self.latest;
            self.latest = Observation { content, modified_at, complete_at };
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write as _;
    use std::time::Duration;

    use rustix::time::{ClockId, clock_getres};

    use super::*;

    #[test]
    fn a_map_that_is_written_at_once_counts_though_its_time_is_some_ticks_before_the_start() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::create_dir(folder.path().join("tmp")).unwrap();
        let root = Arc::new(Root::at(folder.path()).unwrap());
        let started = SystemTime::now();
        let mut map = File::create(folder.path().join("tmp/perf-1.map")).unwrap();
        map.write_all(b"1000 8 own\n").unwrap();
        let tick = Duration::from_nanos(clock_getres(ClockId::RealtimeCoarse).tv_nsec as u64);
        let counts = |ticks| {
            map.set_modified(started - ticks * tick).unwrap();
            let mut watch = PerfMapWatch::new(started);
            watch.activate(&root, (1, None), Vec::new());
            watch.at(clock::now(), || None).unwrap().1.has_lines()
        };
        assert_eq!([0, 2, 7, 10].map(counts), [true, true, true, false]);
    }
}
