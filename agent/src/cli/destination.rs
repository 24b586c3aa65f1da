//! Where a result is written: a file, or standard output. Under sudo, files are created and renamed
//! with the rights of the user who called it.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

use crate::atomic_file::{Unfinished, folder_of};
use crate::rights::as_recipient;
use crate::sudo_user::SudoUser;

pub const STDOUT: &str = "-";

/// What becomes of a file that has the name already.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Earlier {
    /// It becomes `NAME.old`.
    Keep,
    Replace,
}

pub enum Destination {
    File { path: PathBuf, backup: Option<PathBuf> },
    Stdout(File),
}

/// The names that one run will write, so that no result takes another's place.
#[derive(Default)]
pub struct Destinations {
    taken: Vec<(Option<(u64, u64)>, PathBuf)>,
}

impl Destinations {
    /// Fails now, rather than after the work, if `path` cannot be written.
    pub fn add(&mut self, path: &Path, earlier: Earlier) -> Result<Destination> {
        if path == STDOUT {
            self.take(None, path)?;
            return Ok(Destination::Stdout(take_stdout()?));
        }
        let backup = (earlier == Earlier::Keep).then(|| path.with_added_extension("old"));
        let folder = as_user(|| {
            let name = path.as_os_str().as_encoded_bytes().rsplit(|&byte| byte == b'/').next();
            ensure!(!matches!(name, Some(b"" | b"." | b"..")), "it names a folder");
            Unfinished::create_in(folder_of(path))?.try_one_block()?;
            check_replaceable(path, backup.as_deref())?;
            Ok(folder_of(path).metadata()?)
        });
        let folder = folder.with_context(|| format!("cannot write {}", path.display()))?;
        for name in [path].into_iter().chain(backup.as_deref()).filter_map(Path::file_name) {
            self.take(Some((folder.dev(), folder.ino())), name.as_ref())?;
        }
        Ok(Destination::File { path: path.to_owned(), backup })
    }

    fn take(&mut self, folder: Option<(u64, u64)>, name: &Path) -> Result<()> {
        let entry = (folder, name.to_owned());
        ensure!(!self.taken.contains(&entry), "two outputs would go to {}", name.display());
        self.taken.push(entry);
        Ok(())
    }
}

impl Destination {
    pub fn path(&self) -> Option<&Path> {
        match self {
            Self::File { path, .. } => Some(path),
            Self::Stdout(_) => None,
        }
    }

    /// Nothing appears under a file's name until it is whole.
    pub fn write(&self, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
        match self {
            Self::Stdout(file) => {
                let mut out = BufWriter::new(file);
                let written = fill(&mut out).and_then(|()| Ok(out.flush()?));
                written.context("cannot write to standard output")
            }
            Self::File { path, backup } => {
                let steps = || {
                    let file = as_user(|| Unfinished::create_in(folder_of(path)))?;
                    file.fill(fill)?;
                    as_user(|| {
                        check_replaceable(path, backup.as_deref())?;
                        file.rename_to(path, backup.as_deref())
                    })
                };
                steps().with_context(|| format!("cannot write {}", path.display()))
            }
        }
    }
}

/// Saves what could not be written to its destination in a private temporary file, and names that.
pub fn rescue(bytes: &[u8], extension: &str) -> Result<PathBuf> {
    // The first may be on the disk that is full. The last is in memory.
    let folders = [std::env::temp_dir(), "/var/tmp".into(), "/tmp".into(), "/dev/shm".into()];
    let name = format!("rootward-rescued-{:012x}{extension}", fastrand::u64(..1 << 48));
    let mut failures = Vec::new();
    for folder in folders {
        let path = folder.join(&name);
        let saved = as_recipient(|| {
            let file = Unfinished::create_in(&folder)?;
            file.fill(|out| Ok(out.write_all(bytes)?))?;
            anyhow::Ok(file.rename_to_new(&path)?)
        });
        match saved? {
            Ok(()) => return Ok(path),
            Err(error) => failures.push(format!("{}: {}", folder.display(), error.root_cause())),
        }
    }
    bail!("{}", failures.join("; "))
}

fn as_user<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    as_recipient(work)?.map_err(|error| {
        let cause = error.downcast_ref::<io::Error>().map(io::Error::kind);
        if cause == Some(io::ErrorKind::PermissionDenied) && SudoUser::find().is_some() {
            return error.context("as the user who called sudo (with SUDO_UID unset, root writes)");
        }
        error
    })
}

fn check_replaceable(path: &Path, backup: Option<&Path>) -> Result<()> {
    const STICKY: u32 = 0o1000;
    let (folder, user) = (folder_of(path).metadata()?, rustix::process::geteuid().as_raw());
    let may_replace_any = folder.mode() & STICKY == 0 || [0, folder.uid()].contains(&user);
    for name in [path].into_iter().chain(backup) {
        let entry = match name.symlink_metadata() {
            // Nothing will be moved to the backup's name either.
            Err(error) if error.kind() == io::ErrorKind::NotFound => break,
            entry => entry?,
        };
        let subject = if name == path { "it".into() } else { name.to_string_lossy() };
        let is_regular = fs::metadata(name).map_or(true, |target| target.is_file());
        ensure!(
            !(entry.is_symlink() && leads_to_descriptor(name)),
            "{subject} is no file of its own: `-` names standard output"
        );
        ensure!(is_regular, "{subject} is not a regular file");
        ensure!(may_replace_any || entry.uid() == user, "{subject} belongs to another user");
    }
    Ok(())
}

/// As `/dev/stdout` does, which root would otherwise replace for the whole host.
fn leads_to_descriptor(link: &Path) -> bool {
    let (flags, resolve) = (OFlags::PATH | OFlags::CLOEXEC, ResolveFlags::NO_MAGICLINKS);
    rustix::fs::openat2(CWD, link, flags, Mode::empty(), resolve).err() == Some(Errno::LOOP)
}

/// Whatever else would be printed there, by us or by a command, goes to standard error instead.
fn take_stdout() -> io::Result<File> {
    let taken = io::stdout().as_fd().try_clone_to_owned()?;
    // SAFETY: both descriptors are open for as long as the process lives.
    if unsafe { libc::dup2(libc::STDERR_FILENO, libc::STDOUT_FILENO) } < 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(taken.into())
}
