//! The state folder: one agent at a time, and what a killed one left behind.

use std::fs::{File, TryLockError};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use jiff::Timestamp;

use super::history;
use super::journal::Journal;
use crate::atomic_file::create_private_folder;
use crate::profile::Profile;

/// A state folder that this process has to itself, until it exits in whatever way.
pub struct StateFolder {
    path: PathBuf,
    /// Its first line has our pid, and the number of windows that a kill now would cut short. Its
    /// second has the time at which the open window closes.
    lock: File,
    windows_lost: u64,
}

/// The lock file's lines have a fixed length, so that rewriting them needs no free space.
const LINE_BYTES: usize = 32;

const LOCK: &str = "lock";
const HISTORY: &str = "history";
const JOURNAL: &str = "journal";

impl StateFolder {
    pub fn claim(path: &Path) -> Result<Self> {
        create_private_folder(path)?;
        let lock_path = path.join(LOCK);
        let lock = File::options()
            .read(true)
            .write(true)
            .create(true)
            .mode(0o600)
            .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK)
            .open(&lock_path)
            .with_context(|| format!("cannot write {}", lock_path.display()))?;
        // A reader takes the lock for an instant, to see whether an agent has it.
        let locked = lock.try_lock().or_else(|_| {
            thread::sleep(Duration::from_millis(200));
            lock.try_lock()
        });
        let (pid, windows_lost) = read_note(&lock).unwrap_or_default();
        match locked {
            Ok(()) => {
                let state = Self { path: path.to_owned(), lock, windows_lost };
                // The count stays until it has been reported, but the pid is ours from now.
                state.note_windows_at_risk(windows_lost);
                state.write_line(1, "");
                Ok(state)
            }
            Err(TryLockError::WouldBlock) => bail!(
                "another agent (pid {pid}) is using the state folder {}: stop it, or give this one its own --state-dir",
                path.display()
            ),
            Err(TryLockError::Error(cause)) => {
                Err(cause).context(format!("cannot lock {}", lock_path.display()))
            }
        }
    }

    pub fn history(&self) -> PathBuf {
        self.path.join(HISTORY)
    }

    pub fn http_token(&self) -> PathBuf {
        self.path.join("http-token")
    }

    pub fn journal(&self) -> PathBuf {
        self.path.join(JOURNAL)
    }

    pub fn spool(&self) -> PathBuf {
        self.path.join("spool")
    }

    /// How many windows the previous agent had begun and not stored when it died.
    pub fn windows_lost(&self) -> u64 {
        self.windows_lost
    }

    /// Leaves the next agent the answer to [`Self::windows_lost`].
    pub fn note_windows_at_risk(&self, windows: u64) {
        self.write_line(0, &format!("{} {windows}", std::process::id()));
    }

    /// Leaves readers the answer to [`Status::Running`].
    pub fn note_window_closes_in(&self, time: Duration) {
        self.write_line(1, &format!("{:.3}", Timestamp::now() + time));
    }

    fn write_line(&self, number: usize, text: &str) {
        let line = format!("{text:<width$}\n", width = LINE_BYTES - 1);
        // A disk that fails this also fails the window, which is where it is reported.
        let _ = self.lock.write_all_at(line.as_bytes(), (number * LINE_BYTES) as u64);
    }
}

fn read_line(lock: &File, number: usize) -> Option<String> {
    let mut line = [0; LINE_BYTES];
    let length = lock.read_at(&mut line, (number * LINE_BYTES) as u64).ok()?;
    Some(str::from_utf8(&line[..length]).ok()?.trim().to_owned())
}

fn read_note(lock: &File) -> Option<(u32, u64)> {
    let note = read_line(lock, 0)?;
    let (pid, windows) = note.split_once(' ')?;
    Some((pid.parse().ok()?, windows.parse().ok()?))
}

/// What a reader can tell of a state folder's last agent.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Status {
    /// An agent that is still starting has no open window.
    Running {
        window_closes: Option<Timestamp>,
    },
    Stopped,
    Killed,
}

impl Status {
    /// None if `folder` is no state folder.
    pub fn of(folder: &Path) -> Option<Self> {
        let lock = File::options()
            .read(true)
            .custom_flags(libc::O_NONBLOCK)
            .open(folder.join(LOCK))
            .ok()?;
        let (_, windows_at_risk) = read_note(&lock)?;
        Some(match lock.try_lock_shared() {
            Err(TryLockError::WouldBlock) => Self::Running {
                window_closes: read_line(&lock, 1).and_then(|time| time.parse().ok()),
            },
            _ if windows_at_risk > 0 => Self::Killed,
            _ => Self::Stopped,
        })
    }
}

/// The windows that a dead agent left in the journal alone, oldest first.
pub fn unstored_windows(folder: &Path) -> impl Iterator<Item = Result<Profile>> {
    let history = folder.join(HISTORY);
    let is_unstored = move |journal: &Journal| {
        !journal.stored_as.is_some_and(|start| history::has_window(&history, start))
    };
    let journals = Journal::all_in(&folder.join(JOURNAL)).into_iter();
    journals.filter(is_unstored).filter_map(|journal| journal.read().transpose())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_second_claim_is_refused_with_the_holders_pid() {
        let folder = tempfile::tempdir().unwrap();
        let _first = StateFolder::claim(folder.path()).unwrap();
        let refusal = StateFolder::claim(folder.path()).err().unwrap().to_string();
        assert!(
            refusal.contains(&format!("another agent (pid {})", std::process::id())),
            "{refusal}"
        );
    }

    #[test]
    fn a_note_is_believed_only_if_it_is_whole() {
        for (note, lost) in [(&b"4711 3       \n"[..], 3), (b"", 0), (b"\xff\xff 1", 0), (b"12", 0)]
        {
            let folder = tempfile::tempdir().unwrap();
            fs::write(folder.path().join("lock"), note).unwrap();
            assert_eq!(StateFolder::claim(folder.path()).unwrap().windows_lost(), lost);
        }
    }

    #[test]
    fn a_link_in_place_of_the_lock_is_not_followed() {
        let folder = tempfile::tempdir().unwrap();
        let elsewhere = folder.path().join("elsewhere");
        std::os::unix::fs::symlink(&elsewhere, folder.path().join("lock")).unwrap();
        assert!(StateFolder::claim(folder.path()).is_err());
        assert!(!elsewhere.exists());
    }
}
