//! Opening paths that a process controls, inside that process's root.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, ResolveFlags, StatxFlags};

/// A root folder, held open so that it outlives the process.
#[derive(Debug)]
pub struct Root(OwnedFd);

const PATH_ONLY: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

/// proc, sysfs, debugfs, tracefs, securityfs, configfs, efivarfs and pstore, by `linux/magic.h`.
const KERNELS_OWN: [u32; 8] =
    [0x9fa0, 0x62656572, 0x64626720, 0x74726163, 0x73636673, 0x62656570, 0xde5e81e4, 0x6165676c];

impl Root {
    pub fn at(folder: &Path) -> io::Result<Self> {
        Ok(Self(fs::open(folder, PATH_ONLY | OFlags::DIRECTORY, Mode::empty())?))
    }

    pub fn host() -> io::Result<Self> {
        Self::at(Path::new("/"))
    }

    pub fn of_thread(tid: u32) -> io::Result<Self> {
        Self::at(format!("/proc/{tid}/root").as_ref())
    }

    /// Equal for equal roots, as long as one of them is held.
    pub fn identity(&self) -> io::Result<(u64, u64)> {
        let wanted = StatxFlags::MNT_ID | StatxFlags::INO;
        let status =
            fs::statx(&self.0, "", AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC, wanted)?;
        Ok((status.stx_mnt_id, status.stx_ino))
    }

    /// Finds a file without opening it. Symlinks are followed, but never out of the root.
    pub fn locate(&self, path: &Path) -> io::Result<OwnedFd> {
        self.locate_with(path, PATH_ONLY)
    }

    fn locate_with(&self, path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
        let inside = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
        let locate = || fs::openat2(&self.0, path, flags, Mode::empty(), inside);
        // The kernel gives up on `..` whenever anything on the host is renamed meanwhile.
        let attempts = std::iter::repeat_with(locate).take(8);
        let mut settled =
            attempts.filter(|outcome| !matches!(outcome, Err(rustix::io::Errno::AGAIN)));
        Ok(settled.next().ok_or(io::ErrorKind::WouldBlock)??)
    }

    pub fn open(&self, path: &Path) -> io::Result<File> {
        reopen_regular(&self.locate(path)?)
    }

    /// For a file that no build id vouches for, in a folder where anyone may put a symlink. Such a
    /// link must not make us read for its owner what belongs to another user.
    pub fn open_in_shared_folder(&self, path: &Path) -> io::Result<File> {
        let entry = self.locate_with(path, PATH_ONLY | OFlags::NOFOLLOW)?;
        let link = fs::fstat(&entry)?;
        if FileType::from_raw_mode(link.st_mode) != FileType::Symlink {
            return reopen_regular(&entry);
        }
        let target = self.locate(path)?;
        if link.st_uid != 0 && link.st_uid != fs::fstat(&target)?.st_uid {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        reopen_regular(&target)
    }
}

/// Opens a located file for reading. Opening a FIFO or a device could block or act, and reading one
/// of the kernel's own files could too, so they are refused.
pub fn reopen_regular(located: &OwnedFd) -> io::Result<File> {
    let status = fs::fstat(located)?;
    if FileType::from_raw_mode(status.st_mode) != FileType::RegularFile || status.st_size == 0 {
        return Err(io::Error::other("it is empty, or not a regular file"));
    }
    // These pass for regular, and some have a size. Other files spare a network this question.
    if status.st_blocks == 0 && KERNELS_OWN.contains(&(fs::fstatfs(located)?.f_type as u32)) {
        return Err(io::Error::other("it is one of the kernel's own files"));
    }
    // Without NONBLOCK, whoever holds a lease on the file could keep us waiting.
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK;
    Ok(fs::open(format!("/proc/self/fd/{}", located.as_raw_fd()), flags, Mode::empty())?.into())
}

#[cfg(test)]
mod tests {
    use std::io::read_to_string;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn symlinks_are_followed_but_stay_inside() {
        let outside = tempfile::tempdir().unwrap();
        let inside = outside.path().join("root");
        std::fs::create_dir(&inside).unwrap();
        std::fs::write(outside.path().join("file"), "outside").unwrap();
        std::fs::write(inside.join("file"), "inside").unwrap();
        symlink("../file", inside.join("relative")).unwrap();
        symlink("/file", inside.join("absolute")).unwrap();
        symlink(outside.path().join("file"), inside.join("escape")).unwrap();
        let root = Root::at(&inside).unwrap();
        for name in ["relative", "absolute", "../../file"] {
            assert_eq!(read_to_string(root.open(name.as_ref()).unwrap()).unwrap(), "inside");
        }
        assert_eq!(root.open("escape".as_ref()).unwrap_err().kind(), io::ErrorKind::NotFound);
    }

    #[test]
    fn a_file_of_the_kernels_is_refused_though_it_has_a_size() {
        let error = Root::host().unwrap().open("/sys/devices/system/cpu/online".as_ref());
        assert!(error.unwrap_err().to_string().contains("kernel's own"));
    }

    #[test]
    fn a_fifo_is_refused_without_blocking() {
        let folder = tempfile::tempdir().unwrap();
        fs::mkfifoat(fs::CWD, folder.path().join("fifo"), Mode::RWXU).unwrap();
        let error = Root::at(folder.path()).unwrap().open("fifo".as_ref()).unwrap_err();
        assert!(error.to_string().contains("not a regular file"));
    }
}
