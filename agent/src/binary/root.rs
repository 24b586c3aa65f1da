//! Opening paths that a process or a profile controls: inside that process's root, and with the
//! rights of whoever gets the result.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;
use std::sync::{LazyLock, OnceLock};

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, ResolveFlags, StatxFlags};
use serde::{Deserialize, Serialize};

use crate::rights::{self, as_recipient, open_as_recipient};

/// A root folder, held open so that it outlives the process.
#[derive(Debug)]
pub struct Root {
    folder: OwnedFd,
    /// The thread through which we reached it.
    tid: Option<u32>,
    /// Held only if the recipient could enter the root too. The mounts below a root go with their
    /// namespace, and would leave the files that they cover in their place.
    namespace: Option<File>,
    location: OnceLock<Option<RootLocation>>,
}

/// Where a root that is not the host's may be found again. Either may lead elsewhere by then.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct RootLocation {
    pub tid: Option<u32>,
    pub folder: String,
}

/// The folder's mount and inode.
pub type RootIdentity = (u64, u64);

const PATH_ONLY: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

/// proc, sysfs, debugfs, tracefs, securityfs, configfs, efivarfs and pstore, by `linux/magic.h`.
const KERNELS_OWN: [u32; 8] =
    [0x9fa0, 0x62656572, 0x64626720, 0x74726163, 0x73636673, 0x62656570, 0xde5e81e4, 0x6165676c];

impl Root {
    pub fn at(folder: &Path) -> io::Result<Self> {
        Ok(Self::new(fs::open(folder, PATH_ONLY | OFlags::DIRECTORY, Mode::empty())?))
    }

    fn new(folder: OwnedFd) -> Self {
        Self { folder, tid: None, namespace: None, location: OnceLock::new() }
    }

    pub fn host() -> io::Result<Self> {
        Self::at(Path::new("/"))
    }

    /// The root of a thread that we sample.
    pub fn of_thread(tid: u32) -> io::Result<Self> {
        let path = format!("/proc/{tid}/ns/mnt");
        let open = || as_recipient(|| File::open(&path).ok()).ok().flatten();
        // The agent shows no source, and must not keep a container's volumes mounted.
        let namespace = if rights::is_agent() { None } else { open() };
        Ok(Self { namespace, ..Self::through_proc(tid)? })
    }

    fn through_proc(tid: u32) -> io::Result<Self> {
        Ok(Self { tid: Some(tid), ..Self::at(format!("/proc/{tid}/root").as_ref())? })
    }

    /// What lies at `location` now, as far as the recipient can get there.
    pub(super) fn find_again(location: &RootLocation) -> impl Iterator<Item = Self> {
        let of_thread = location.tid.map(|tid| open_as_recipient(|| Self::through_proc(tid)));
        let folder = || Self::host()?.locate(location.folder.as_ref()).map(Self::new);
        of_thread.into_iter().chain([open_as_recipient(folder)]).flatten()
    }

    /// Whether the recipient could enter it without our help, while its process lived.
    pub(super) fn is_open_to_recipient(&self) -> bool {
        self.namespace.is_some()
    }

    /// None for the host's root.
    pub fn location(&self) -> Option<&RootLocation> {
        /// systemd gives the agent a mount namespace of its own, so there init's root counts too.
        static HOSTS: LazyLock<Vec<RootIdentity>> = LazyLock::new(|| {
            let of_init = rights::is_agent().then(|| Root::through_proc(1));
            let roots = of_init.into_iter().chain([Root::host()]);
            roots.flat_map(|root| root?.identity()).collect()
        });
        let find = || {
            let folder = std::fs::read_link(link_to(&self.folder)).unwrap_or_default();
            let is_host = self.identity().is_ok_and(|identity| HOSTS.contains(&identity));
            (!is_host).then(|| RootLocation { tid: self.tid, folder: folder.display().to_string() })
        };
        self.location.get_or_init(find).as_ref()
    }

    /// Equal for equal roots, as long as one of them is held.
    pub fn identity(&self) -> io::Result<RootIdentity> {
        let wanted = StatxFlags::MNT_ID | StatxFlags::INO;
        let status =
            fs::statx(&self.folder, "", AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC, wanted)?;
        Ok((status.stx_mnt_id, status.stx_ino))
    }

    /// The inode of the mount namespace that is held.
    pub fn namespace(&self) -> Option<u64> {
        Some(fs::fstat(self.namespace.as_ref()?).ok()?.st_ino)
    }

    /// Finds a file without opening it. Symlinks are followed, but never out of the root.
    /// This uses our own rights, so it is only for a file that the kernel says is mapped.
    pub fn locate(&self, path: &Path) -> io::Result<OwnedFd> {
        self.locate_with(path, PATH_ONLY)
    }

    fn locate_with(&self, path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
        let inside = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
        let locate = || fs::openat2(&self.folder, path, flags, Mode::empty(), inside);
        // The kernel gives up on `..` whenever anything on the host is renamed meanwhile.
        let attempts = std::iter::repeat_with(locate).take(8);
        let mut settled =
            attempts.filter(|outcome| !matches!(outcome, Err(rustix::io::Errno::AGAIN)));
        Ok(settled.next().ok_or(io::ErrorKind::WouldBlock)??)
    }

    pub fn open(&self, path: &Path) -> io::Result<File> {
        open_as_recipient(|| reopen_regular(&self.locate(path)?))
    }

    pub fn metadata(&self, path: &Path) -> io::Result<std::fs::Metadata> {
        File::from(open_as_recipient(|| self.locate(path))?).metadata()
    }

    /// For a file that no build id vouches for, in a folder where anyone may put a symlink. Such a
    /// link must not make us read for its owner what belongs to another user.
    pub fn open_in_shared_folder(&self, path: &Path) -> io::Result<File> {
        open_as_recipient(|| self.open_unless_planted(path))
    }

    fn open_unless_planted(&self, path: &Path) -> io::Result<File> {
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
    Ok(fs::open(link_to(located), flags, Mode::empty())?.into())
}

fn link_to(descriptor: &OwnedFd) -> String {
    format!("/proc/self/fd/{}", descriptor.as_raw_fd())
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
