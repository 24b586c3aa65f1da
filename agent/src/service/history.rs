//! The local history: one pprof file per window, named by its start, within an age and a size.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, io};

use anyhow::{Context, Result};
use bytesize::ByteSize;
use jiff::{SignedDuration, Timestamp, civil, tz};

use crate::atomic_file::{self, BLOCK_BYTES, FinishedFile, create_private_folder};

const NAME: &str = "%Y%m%dT%H%M%S%.3fZ.pb.gz";

/// The `[history]` table.
#[derive(Clone, Copy, Debug, PartialEq, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Retention {
    #[serde(with = "humantime_serde")]
    pub max_age: Duration,
    pub max_size: ByteSize,
}

impl Default for Retention {
    fn default() -> Self {
        Self { max_age: Duration::from_secs(3 * 24 * 3600), max_size: ByteSize::gib(1) }
    }
}

impl Retention {
    pub fn keeps_anything(self) -> bool {
        !self.max_age.is_zero() && self.max_size.as_u64() > 0
    }
}

pub struct History {
    folder: PathBuf,
    /// In the order of writing, which a step of the clock can make differ from that of the names.
    files: VecDeque<Stored>,
    bytes: u64,
    opened: Instant,
}

struct Stored {
    start: Timestamp,
    bytes: u64,
    /// Since `opened`. Files age on the monotonic clock, so that a step of the other expires none.
    written: SignedDuration,
}

impl History {
    /// Lists the folder. Files with other names are not ours, and are never touched.
    pub fn open(folder: PathBuf) -> Result<Self> {
        let found = match atomic_file::finished_files(&folder) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Vec::new(),
            found => found.with_context(|| format!("cannot read {}", folder.display()))?,
        };
        let now = Timestamp::now();
        let stored = |file: FinishedFile| {
            let start = start_in_name(&file.name)?;
            let written = start.duration_since(now).min(SignedDuration::ZERO);
            Some(Stored {
                start,
                bytes: file.metadata.len().next_multiple_of(BLOCK_BYTES),
                written,
            })
        };
        let mut files: Vec<_> = found.into_iter().filter_map(stored).collect();
        files.sort_by_key(|file| file.start);
        let bytes = files.iter().map(|file| file.bytes).sum();
        Ok(Self { folder, files: files.into(), bytes, opened: Instant::now() })
    }

    pub fn add(&mut self, mut start: Timestamp, pprof: &[u8]) -> Result<()> {
        // Somebody may have made room by removing the whole folder.
        create_private_folder(&self.folder)?;
        // After the clock steps back, a time can come round again.
        while self.path(start).exists() {
            start += Duration::from_millis(1);
        }
        atomic_file::write(&self.path(start), pprof)?;
        let bytes = (pprof.len() as u64).next_multiple_of(BLOCK_BYTES);
        self.files.push_back(Stored { start, bytes, written: self.now() });
        self.bytes += bytes;
        Ok(())
    }

    pub fn has(&self, start: i64) -> bool {
        has_window(&self.folder, start)
    }

    /// Removes the oldest files until the rest are within `retention`.
    pub fn prune(&mut self, retention: Retention) -> Result<()> {
        let now = self.now();
        while let Some(oldest) = self.files.front()
            && (self.bytes > retention.max_size.as_u64()
                || (now - oldest.written).unsigned_abs() > retention.max_age)
        {
            let path = self.path(oldest.start);
            match fs::remove_file(&path) {
                Err(cause) if cause.kind() != io::ErrorKind::NotFound => {
                    return Err(cause).context(format!("cannot remove {}", path.display()));
                }
                _ => self.bytes -= oldest.bytes,
            }
            self.files.pop_front();
        }
        Ok(())
    }

    pub fn windows(&self) -> u64 {
        self.files.len() as u64
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    fn now(&self) -> SignedDuration {
        SignedDuration::try_from(self.opened.elapsed()).unwrap_or(SignedDuration::MAX)
    }

    fn path(&self, start: Timestamp) -> PathBuf {
        self.folder.join(start.strftime(NAME).to_string())
    }
}

/// Whether the history in `folder` has the window with this `time_nanos`.
pub fn has_window(folder: &Path, start: i64) -> bool {
    Timestamp::from_nanosecond(start.into())
        .is_ok_and(|start| folder.join(start.strftime(NAME).to_string()).exists())
}

fn start_in_name(name: &str) -> Option<Timestamp> {
    let start = tz::Offset::UTC.to_timestamp(civil::DateTime::strptime(NAME, name).ok()?).ok()?;
    (start.strftime(NAME).to_string() == name).then_some(start)
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    fn names(history: &History) -> Vec<String> {
        let name =
            |entry: io::Result<fs::DirEntry>| entry.unwrap().file_name().into_string().unwrap();
        let mut names: Vec<_> = fs::read_dir(&history.folder).unwrap().map(name).collect();
        names.sort();
        names
    }

    fn history_of(starts: &[Timestamp]) -> (tempfile::TempDir, History) {
        let state = tempfile::tempdir().unwrap();
        let mut history = History::open(state.path().join("history")).unwrap();
        for &start in starts {
            history.add(start, b"window").unwrap();
        }
        (state, history)
    }

    #[test]
    fn a_start_that_comes_round_again_overwrites_nothing() {
        let start = "2026-03-04T05:06:07.0089Z".parse().unwrap();
        let (_state, history) = history_of(&[start, start]);
        assert_eq!(names(&history), ["20260304T050607.008Z.pb.gz", "20260304T050607.009Z.pb.gz"]);
    }

    #[test]
    fn the_size_limit_removes_what_was_written_first_whatever_the_clock_said() {
        let starts = ["2031-01-01T00:00:00Z", "2026-01-01T00:00:00Z", "2026-01-01T00:00:10Z"];
        let (_state, mut history) = history_of(&starts.map(|start| start.parse().unwrap()));
        history.prune(Retention { max_age: HOUR, max_size: ByteSize::kib(8) }).unwrap();
        assert_eq!(names(&history), ["20260101T000000.000Z.pb.gz", "20260101T000010.000Z.pb.gz"]);
        assert_eq!((history.windows(), history.bytes()), (2, 8192));
    }

    #[test]
    fn opening_expires_old_windows_removes_unfinished_ones_and_spares_other_files() {
        let now = Timestamp::now();
        let (_state, history) = history_of(&[now - 2 * HOUR, now - HOUR / 2]);
        let recent = names(&history).remove(1);
        for name in ["20200101T000000Z.pb.gz", "notes.txt", ".rootward-unfinished-x"] {
            fs::write(history.folder.join(name), "").unwrap();
        }
        let mut history = History::open(history.folder).unwrap();
        history.prune(Retention { max_age: HOUR, ..Retention::default() }).unwrap();
        assert_eq!(names(&history), ["20200101T000000Z.pb.gz", &recent, "notes.txt"]);
    }

    #[test]
    fn a_folder_removed_by_hand_comes_back() {
        let (_state, mut history) = history_of(&[Timestamp::UNIX_EPOCH]);
        fs::remove_dir_all(&history.folder).unwrap();
        history.add(Timestamp::now(), b"window").unwrap();
        history.prune(Retention { max_size: ByteSize::kib(4), ..Retention::default() }).unwrap();
        assert_eq!((names(&history).len(), history.windows()), (1, 1));
    }
}
