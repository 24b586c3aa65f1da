//! The state folder: one agent at a time, and what a killed one left behind.

use std::fs::{File, TryLockError};
use std::io::Read;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use crate::atomic_file::create_private_folder;

/// A state folder that this process has to itself, until it exits in whatever way.
pub struct StateFolder {
    path: PathBuf,
    /// Holds our pid, and the number of windows that would be lost if we were killed now.
    lock: File,
    windows_lost: u64,
}

/// The lock file's one line has a fixed length, so that rewriting it needs no free space.
const NOTE_BYTES: usize = 32;

impl StateFolder {
    pub fn claim(path: &Path) -> Result<Self> {
        create_private_folder(path)?;
        let lock_path = path.join("lock");
        let lock = File::options()
            .read(true)
            .write(true)
            .create(true)
            .mode(0o600)
            .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK)
            .open(&lock_path)
            .with_context(|| format!("cannot write {}", lock_path.display()))?;
        let locked = lock.try_lock();
        let (pid, windows_lost) = read_note(&lock).unwrap_or_default();
        match locked {
            Ok(()) => {
                let state = Self { path: path.to_owned(), lock, windows_lost };
                // The count stays until it has been reported, but the pid is ours from now.
                state.note_windows_at_risk(windows_lost);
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
        self.path.join("history")
    }

    pub fn http_token(&self) -> PathBuf {
        self.path.join("http-token")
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
        let note = format!(
            "{:<width$}\n",
            format!("{} {windows}", std::process::id()),
            width = NOTE_BYTES - 1
        );
        // A disk that fails this also fails the window, which is where it is reported.
        let _ = self.lock.write_all_at(note.as_bytes(), 0);
    }
}

fn read_note(lock: &File) -> Option<(u32, u64)> {
    let mut note = String::new();
    lock.take(NOTE_BYTES as u64).read_to_string(&mut note).ok()?;
    let (pid, windows) = note.trim().split_once(' ')?;
    Some((pid.parse().ok()?, windows.parse().ok()?))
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
