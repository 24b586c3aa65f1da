//! What a kill would cost of the windows that are not yet stored: a file of checkpoints for each.
//!
//! A checkpoint is the samples since the last one, as gzipped pprof behind its length (32 bits,
//! little-endian). A kill spares the page cache, so appending waits for no disk.
//!
//! A file is named by its window's number. While the window is being stored, the name also has the
//! window's start, by which the next agent finds the copies that the history and the spools already hold.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result};

use crate::atomic_file::{self, create_private_folder};
use crate::format::pprof;
use crate::limits::service::JOURNAL_BYTES;
use crate::profile::Profile;
use crate::profile::ops::Merger;

const EXTENSION: &str = ".journal";

/// One window's file.
pub struct Journal {
    pub window: u64,
    /// The window's `time_nanos`, if storing it had begun.
    pub stored_as: Option<i64>,
    pub path: PathBuf,
}

impl Journal {
    /// Oldest first. Files with other names are not ours.
    pub fn all_in(folder: &Path) -> Vec<Self> {
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        let mut journals: Vec<_> = entries.filter_map(|entry| Self::at(entry.path())).collect();
        journals.sort_by_key(|journal| journal.window);
        journals
    }

    fn new(folder: &Path, window: u64, stored_as: Option<i64>) -> Self {
        let start = stored_as.map(|start| format!(".{start}")).unwrap_or_default();
        Self { window, stored_as, path: folder.join(format!("{window}{start}{EXTENSION}")) }
    }

    fn at(path: PathBuf) -> Option<Self> {
        let mut numbers = path.file_name()?.to_str()?.strip_suffix(EXTENSION)?.splitn(2, '.');
        let window = numbers.next()?.parse().ok().filter(|&window| window < u64::MAX / 2)?;
        let stored_as = numbers.next().map(str::parse).transpose().ok()?;
        Some(Self { window, stored_as, path })
    }

    /// The sum of the checkpoints, up to one that is cut short or damaged. None if that is the first.
    pub fn read(&self) -> Result<Option<Profile>> {
        let bytes =
            fs::read(&self.path).with_context(|| format!("cannot read {}", self.path.display()))?;
        let (mut rest, mut sum) = (&bytes[..], None::<Merger>);
        while let Some((&length, after)) = rest.split_first_chunk()
            && let Some((record, after)) = after.split_at_checked(u32::from_le_bytes(length) as usize)
            // A power cut can leave zeros, which would decode as an empty profile.
            && !record.is_empty()
            && let Ok(checkpoint) = pprof::decode(record)
        {
            sum.get_or_insert_default().add(&checkpoint)?;
            rest = after;
        }
        let with_start =
            |sum: Profile| Profile { time_nanos: self.stored_as.unwrap_or(sum.time_nanos), ..sum };
        Ok(sum.map(Merger::finish).map(with_start))
    }
}

/// The folder of journals. One thread appends to them while another stores their windows.
pub struct Journals {
    folder: PathBuf,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// A checkpoint of an earlier window has come too late, and would make it count twice.
    first_unsealed: u64,
    /// The last window whose checkpoints were added up, and the bytes that this left.
    compacted: (u64, u64),
}

impl Journals {
    pub fn open(folder: PathBuf) -> Self {
        // This removes what a kill left of a compaction.
        let _ = atomic_file::finished_files(&folder);
        Self { folder, state: Mutex::default() }
    }

    pub fn list(&self) -> Vec<Journal> {
        Journal::all_in(&self.folder)
    }

    pub fn append(&self, window: u64, checkpoint: &Profile) -> Result<()> {
        let (record, journal) = (record(checkpoint), Journal::new(&self.folder, window, None));
        let mut state = self.state();
        if window < state.first_unsealed {
            return Ok(());
        }
        create_private_folder(&self.folder)?;
        let bytes = append_whole(&journal.path, &record)
            .with_context(|| format!("cannot write {}", journal.path.display()))?;
        let compacted = if state.compacted.0 == window { state.compacted.1 } else { 0 };
        if bytes > JOURNAL_BYTES.max(2 * compacted) {
            // Should this fail, it is not tried again at every checkpoint.
            state.compacted = (window, bytes);
            state.compacted.1 = compact(&journal)?;
        }
        Ok(())
    }

    /// Notes that `window` is about to be stored with this start. It takes no more checkpoints.
    pub fn seal(&self, window: u64, start: i64) -> Result<()> {
        self.state().first_unsealed = window + 1;
        let [open, sealed] =
            [None, Some(start)].map(|start| Journal::new(&self.folder, window, start).path);
        unless_missing(fs::rename(&open, sealed))
            .with_context(|| format!("cannot rename {}", open.display()))
    }

    /// The window is stored, as far as it can be.
    pub fn remove(&self, window: u64) -> Result<()> {
        self.state().first_unsealed = window + 1;
        self.list().iter().filter(|journal| journal.window == window).try_for_each(|journal| {
            unless_missing(fs::remove_file(&journal.path))
                .with_context(|| format!("cannot remove {}", journal.path.display()))
        })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn record(checkpoint: &Profile) -> Vec<u8> {
    let bytes = pprof::encode_gzipped(checkpoint);
    [&(bytes.len() as u32).to_le_bytes()[..], &bytes].concat()
}

/// Gives the file's new size. Half a record would hide all that follow it.
fn append_whole(path: &Path, record: &[u8]) -> io::Result<u64> {
    let mut file = File::options().append(true).create(true).mode(0o600).open(path)?;
    let before = file.metadata()?.len();
    file.write_all(record).inspect_err(|_| drop(file.set_len(before)))?;
    Ok(before + record.len() as u64)
}

/// Replaces the checkpoints with their sum, and gives its size.
fn compact(journal: &Journal) -> Result<u64> {
    let sum = journal.read()?.as_ref().map(record).unwrap_or_default();
    atomic_file::write(&journal.path, &sum).map(|()| sum.len() as u64)
}

/// A short window has no checkpoint, and so no file.
fn unless_missing(outcome: io::Result<()>) -> io::Result<()> {
    outcome
        .or_else(|cause| if cause.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(cause) })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::Sample;

    /// One sample, in the second that begins at `second`.
    fn checkpoint(second: i64) -> Profile {
        let mut profile = Profile { time_nanos: second, duration_nanos: 1, ..Profile::default() };
        profile.sample_types = vec![profile.value_type("samples", "count")];
        let frame = profile.named_location("main");
        let stack = profile.stacks.intern(&[frame]);
        profile.push_sample(Sample { stack, ..Sample::default() }, &[1]);
        profile
    }

    fn journals_with(count: i64) -> (tempfile::TempDir, Journals) {
        let folder = tempfile::tempdir().unwrap();
        let journals = Journals::open(folder.path().join("journal"));
        (1..=count).for_each(|second| journals.append(7, &checkpoint(second)).unwrap());
        (folder, journals)
    }

    fn summary(journal: &Journal) -> Option<(i64, i64, Vec<i64>)> {
        journal.read().unwrap().map(|sum| (sum.time_nanos, sum.duration_nanos, sum.values))
    }

    #[test]
    fn a_file_that_is_cut_anywhere_gives_its_whole_checkpoints() {
        let (_folder, journals) = journals_with(3);
        let journal = journals.list().remove(0);
        let bytes = fs::read(&journal.path).unwrap();
        for cut in 0..=bytes.len() {
            let ends = (1..=3).scan(0, |end, second| {
                *end += record(&checkpoint(second)).len();
                Some(*end)
            });
            let whole = ends.filter(|&end| end <= cut).count() as i64;
            fs::write(&journal.path, &bytes[..cut]).unwrap();
            assert_eq!(summary(&journal), (whole > 0).then(|| (1, whole, vec![whole])), "{cut}");
        }
    }

    #[test]
    fn compacting_keeps_the_sum() {
        let (_folder, journals) = journals_with(50);
        let journal = journals.list().remove(0);
        assert!(compact(&journal).unwrap() < 200);
        journals.append(7, &checkpoint(51)).unwrap();
        assert_eq!(summary(&journal), Some((1, 51, vec![51])));
    }

    #[test]
    fn a_late_checkpoint_does_not_bring_back_a_stored_window() {
        let (_folder, journals) = journals_with(1);
        journals.seal(7, 99).unwrap();
        journals.append(7, &checkpoint(2)).unwrap();
        assert_eq!(Vec::from_iter(journals.list().iter().map(summary)), [Some((99, 1, vec![1]))]);
        journals.remove(7).unwrap();
        journals.append(7, &checkpoint(3)).unwrap();
        assert!(journals.list().is_empty());
    }
}
