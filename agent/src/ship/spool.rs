//! The windows that one destination has yet to take: a file each, numbered in the order of arrival.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bytesize::ByteSize;

use super::metrics::{DestinationMetrics, Dropped};
use super::spool_file::{Answer, SpoolFile, SpooledWindow};
use crate::atomic_file::{self, BLOCK_BYTES, create_private_folder};
use crate::limits::shipping::{
    FREE_DISK_DIVISOR, RECENT_WINDOW_AGE, SPOOL_FILE_BYTES, UNSPOOLED_BYTES,
};
use crate::profile::Profile;

const EXTENSION: &str = ".window";

/// They hold for each destination.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SpoolLimits {
    pub max_age: Duration,
    pub max_size: ByteSize,
    /// Takes the place of `max_size` while the disk is nearly full.
    pub max_size_on_full_disk: ByteSize,
}

/// One thread adds and prunes while another sends. No file is written under the lock.
pub struct Spool {
    name: String,
    folder: PathBuf,
    pub metrics: DestinationMetrics,
    index: Mutex<Index>,
}

#[derive(Default)]
struct Index {
    windows: BTreeMap<u64, Entry>,
    next_number: u64,
    bytes: u64,
    /// The part of `bytes` that is in memory.
    unspooled_bytes: u64,
}

pub struct Staged {
    number: u64,
    file: SpoolFile,
    written: Result<()>,
}

struct Entry {
    bytes: u64,
    /// Windows age on the monotonic clock, so that a step of the other expires none.
    indexed_at: Instant,
    age_when_indexed: Duration,
    /// The window itself, if the disk did not take it.
    unspooled: Option<SpoolFile>,
    /// Those that the disk did not take.
    answers: Vec<Answer>,
}

impl Entry {
    fn age(&self) -> Duration {
        self.age_when_indexed + self.indexed_at.elapsed()
    }
}

impl Spool {
    /// Lists `folder`. Files with other names are not ours, and are never touched.
    pub fn open(name: &str, folder: PathBuf, metrics: DestinationMetrics) -> Self {
        let spool = Self { name: name.to_owned(), folder, metrics, index: Mutex::default() };
        if let Err(cause) = spool.scan_folder()
            && cause.kind() != io::ErrorKind::NotFound
        {
            tracing::warn!("cannot read the spool {}: {cause}", spool.folder.display());
        }
        spool
    }

    fn scan_folder(&self) -> io::Result<()> {
        for file in atomic_file::finished_files(&self.folder)? {
            let number = file.name.strip_suffix(EXTENSION).and_then(|number| number.parse().ok());
            let is_ours = |&number: &u64| number < u64::MAX && file_name(number) == file.name;
            if let Some(number) = number.filter(is_ours) {
                let age = file.metadata.modified()?.elapsed().unwrap_or_default();
                self.insert(number, file.metadata.len(), age, None);
            }
        }
        Ok(())
    }

    /// Writes the next window. It must be released before another is staged.
    pub fn stage(&self, file: &SpoolFile) -> Staged {
        let number = self.index().next_number;
        let mut folders = self.folder.parent().into_iter().chain([&*self.folder]);
        let written = folders
            .try_for_each(create_private_folder)
            .and_then(|()| atomic_file::write(&self.path(number), &file.0));
        Staged { number, file: file.clone(), written }
    }

    /// Gives the window's number. If the disk did not take it, it waits in memory.
    pub fn release(&self, Staged { number, file, written }: Staged) -> (u64, Result<()>) {
        self.insert(number, file.0.len() as u64, Duration::ZERO, written.is_err().then_some(file));
        (number, written)
    }

    fn insert(
        &self,
        number: u64,
        length: u64,
        age_when_indexed: Duration,
        unspooled: Option<SpoolFile>,
    ) {
        let (mut index, bytes) = (self.index(), length.next_multiple_of(BLOCK_BYTES));
        index.next_number = index.next_number.max(number.saturating_add(1));
        index.bytes += bytes;
        index.unspooled_bytes += if unspooled.is_some() { bytes } else { 0 };
        let entry = Entry {
            bytes,
            indexed_at: Instant::now(),
            age_when_indexed,
            unspooled,
            answers: Vec::new(),
        };
        index.windows.insert(number, entry);
        self.metrics.queued.inc();
        self.update_gauges(&index);
    }

    /// Drops the oldest windows until the rest are within `limits`. The newest is spared for its
    /// size, so that a small spool still lets live windows through.
    pub fn prune(&self, mut limits: SpoolLimits) {
        let is_large = self.index().bytes > limits.max_size_on_full_disk.as_u64();
        if is_large && is_nearly_full(&self.folder) {
            limits.max_size = limits.max_size_on_full_disk;
        }
        while let Some((number, why)) = self.first_past(limits) {
            self.discard(number, why, "");
        }
    }

    fn first_past(&self, limits: SpoolLimits) -> Option<(u64, Dropped)> {
        let index = self.index();
        let (&oldest, entry) = index.windows.first_key_value()?;
        if entry.age() > limits.max_age {
            Some((oldest, Dropped::Expired))
        } else if index.bytes > limits.max_size.as_u64() && index.windows.len() > 1 {
            Some((oldest, Dropped::SpoolFull))
        } else if index.unspooled_bytes > UNSPOOLED_BYTES {
            let (&oldest, _) = index.windows.iter().find(|(_, entry)| entry.unspooled.is_some())?;
            Some((oldest, Dropped::Disk))
        } else {
            None
        }
    }

    pub fn oldest(&self) -> Option<u64> {
        self.index().windows.keys().next().copied()
    }

    /// The windows to replay, in order of preference: the oldest that Pyroscope still takes, and the
    /// oldest of all. The first must not grow too old while a collector refuses the second.
    pub fn replay_candidates(&self, interval: Duration, is_due: impl Fn(u64) -> bool) -> Vec<u64> {
        // Pyroscope counts from a window's start, and the spool from its end.
        let is_recent = |entry: &Entry| entry.age() + interval < RECENT_WINDOW_AGE;
        let index = self.index();
        let recent = index.windows.iter().rev().take_while(|(_, entry)| is_recent(entry));
        let recent = recent.map(|(&number, _)| number).filter(|&number| is_due(number)).last();
        let oldest = index.windows.keys().copied().find(|&number| is_due(number));
        recent.into_iter().chain(oldest).collect()
    }

    pub fn newest_if_starts_at(&self, start: i64) -> Option<Profile> {
        let newest = *self.index().windows.last_key_value()?.0;
        Some(self.read(newest).ok()??.window).filter(|window| window.time_nanos == start)
    }

    /// The windows that would not outlive this process.
    pub fn unspooled(&self) -> u64 {
        let index = self.index();
        let entries = index.windows.values().take_while(|_| index.unspooled_bytes > 0);
        entries.filter(|entry| entry.unspooled.is_some()).count() as u64
    }

    /// Gives nothing if the window is gone, and drops it if it is damaged. An error may pass.
    pub fn read(&self, number: u64) -> Result<Option<SpooledWindow>> {
        let known =
            self.index().windows.get(&number).map(|it| (it.unspooled.clone(), it.answers.clone()));
        let Some((unspooled, answers)) = known else { return Ok(None) };
        let path = self.path(number);
        let read = || {
            let mut bytes = Vec::new();
            File::open(&path)?.take(SPOOL_FILE_BYTES).read_to_end(&mut bytes)?;
            io::Result::Ok(SpoolFile(bytes.into()))
        };
        let contents = match unspooled.map_or_else(read, Ok) {
            Err(cause)
                if matches!(
                    cause.raw_os_error(),
                    Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM)
                ) =>
            {
                return Err(cause).context(format!("cannot read {}", path.display()));
            }
            spool_file => spool_file.map_err(Into::into).and_then(|spool_file| spool_file.open()),
        };
        let damaged = |cause: &anyhow::Error| {
            self.discard(number, Dropped::Damaged, &format!(": {}: {cause:#}", path.display()));
        };
        let contents = contents.inspect_err(damaged).ok();
        Ok(contents.map(|it| SpooledWindow { answers: [it.answers, answers].concat(), ..it }))
    }

    pub fn note_answer(&self, number: u64, answer: Answer) {
        let written = File::options().append(true).open(self.path(number)).and_then(|mut file| {
            let before = file.metadata()?;
            let written = file.write_all(&answer.to_record());
            // Half a record would misalign those after it.
            let written = written.inspect_err(|_| drop(file.set_len(before.len())));
            file.set_modified(before.modified()?).and(written)
        });
        // This costs at most a repeat after a restart.
        if written.is_err() {
            self.index().windows.entry(number).and_modify(|entry| entry.answers.push(answer));
        }
    }

    pub fn note_sent(&self, number: u64) {
        self.metrics.sent.inc_by(self.remove(number).into());
    }

    pub fn discard(&self, number: u64, why: Dropped, detail: &str) {
        if self.remove(number) {
            // A lasting fault drops a window in every interval. The metric has them all.
            let count = self.metrics.dropped(why).inc() + 1;
            if count <= 10 || count.is_power_of_two() {
                let (name, reason) = (&self.name, why.reason());
                tracing::warn!("dropped a window for {name} ({reason}, {count} so far){detail}");
            }
        }
    }

    /// Whether the window was still here.
    fn remove(&self, number: u64) -> bool {
        let mut index = self.index();
        let Some(entry) = index.windows.remove(&number) else { return false };
        index.bytes -= entry.bytes;
        index.unspooled_bytes -= if entry.unspooled.is_some() { entry.bytes } else { 0 };
        self.update_gauges(&index);
        drop(index);
        if entry.unspooled.is_none()
            && let Err(cause) = fs::remove_file(self.path(number))
            && cause.kind() != io::ErrorKind::NotFound
        {
            tracing::warn!("cannot remove {}: {cause}", self.path(number).display());
        }
        true
    }

    fn update_gauges(&self, index: &Index) {
        self.metrics.spool_windows.set(index.windows.len() as u64);
        self.metrics.spool_bytes.set(index.bytes);
    }

    fn path(&self, number: u64) -> PathBuf {
        self.folder.join(file_name(number))
    }

    fn index(&self) -> MutexGuard<'_, Index> {
        self.index.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn is_nearly_full(folder: &Path) -> bool {
    rustix::fs::statvfs(folder).is_ok_and(|disk| disk.f_bavail < disk.f_blocks / FREE_DISK_DIVISOR)
}

fn file_name(number: u64) -> String {
    format!("{number:012}{EXTENSION}")
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;
    use crate::format::pprof;
    use crate::ship::PushMetrics;
    use crate::ship::spool_file::RequestId;

    impl Spool {
        fn add(&self, file: &SpoolFile) -> (u64, Result<()>) {
            self.release(self.stage(file))
        }
    }

    fn open(folder: &Path) -> Spool {
        Spool::open("test", folder.to_owned(), PushMetrics::new(&mut Default::default()).of("test"))
    }

    const LIMITS: SpoolLimits = SpoolLimits {
        max_age: Duration::from_secs(3600),
        max_size: ByteSize::mib(256),
        max_size_on_full_disk: ByteSize::mib(256),
    };

    fn spool_file() -> SpoolFile {
        SpoolFile::new(&pprof::encode_gzipped(&Profile::default()), &[])
    }

    #[test]
    fn windows_that_pyroscope_still_takes_are_replayed_before_older_ones() {
        let spool = open(tempfile::tempdir().unwrap().path());
        for (number, minutes) in (0..).zip([180, 61, 50, 20, 0]) {
            spool.insert(number, 1, Duration::from_secs(60 * minutes), None);
        }
        let candidates = |seconds| spool.replay_candidates(Duration::from_secs(seconds), |_| true);
        assert_eq!([candidates(10), candidates(1800)], [[2, 0], [3, 0]]);
    }

    #[test]
    fn answers_and_age_outlive_the_process() {
        let folder = tempfile::tempdir().unwrap();
        let spool = open(folder.path());
        let [old, new] = [(); 2].map(|()| spool.add(&spool_file()).0);
        let long_ago = SystemTime::now() - Duration::from_secs(7200);
        File::open(spool.path(old)).unwrap().set_modified(long_ago).unwrap();
        let answer = Answer { id: RequestId { index: 2, part: 4 }, is_rejected: true, requests: 5 };
        [old, new].into_iter().for_each(|number| spool.note_answer(number, answer));

        let spool = open(folder.path());
        spool.prune(LIMITS);
        assert_eq!((spool.oldest(), spool.metrics.dropped(Dropped::Expired).get()), (Some(new), 1));
        assert_eq!(spool.read(new).unwrap().unwrap().answers, [answer]);
        assert_eq!(spool.add(&spool_file()).0, new + 1);
    }

    #[test]
    fn a_full_spool_drops_its_oldest_windows_but_never_the_newest() {
        let folder = tempfile::tempdir().unwrap();
        let spool = open(folder.path());
        (0..5).for_each(|_| spool.add(&spool_file()).1.unwrap());
        for (kib, oldest) in [(8, 3), (0, 4)] {
            spool.prune(SpoolLimits { max_size: ByteSize::kib(kib), ..LIMITS });
            assert_eq!(spool.oldest(), Some(oldest));
            assert_eq!(spool.metrics.dropped(Dropped::SpoolFull).get(), oldest);
        }
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    }

    #[test]
    fn windows_that_the_disk_refuses_wait_in_bounded_memory() {
        let not_a_folder = tempfile::NamedTempFile::new().unwrap();
        let (spool, spool_file, room) =
            (open(not_a_folder.path()), spool_file(), UNSPOOLED_BYTES / BLOCK_BYTES);
        (0..room + 3).for_each(|_| assert!(spool.add(&spool_file).1.is_err()));
        spool.prune(LIMITS);
        assert_eq!((spool.unspooled(), spool.metrics.dropped(Dropped::Disk).get()), (room, 3));
        assert!(spool.read(3).unwrap().is_some());
    }
}
