//! Finding the very file that a process has mapped.

use std::os::fd::OwnedFd;
use std::ptr;

use rootward_ebpf::PAGE_BYTES;
use rustix::fs::{self, Mode, OFlags};
use rustix::mm::{self, MapFlags, ProtFlags};

use super::change::MappedFile;
use crate::binary::{Root, build_id_hash, reopen_regular};

/// Changes whenever a file's contents do. Device numbers come from `fstat`, since the kernel's
/// records give one number to all subvolumes of btrfs and to all layers of overlayfs.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Version {
    origin: Origin,
    pub inode: u64,
    size: i64,
    modified: (i64, u64),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Origin {
    Device(u64),
    /// Each container has a mount of overlayfs, and so a device, of its own. What they have in
    /// common is the file in the image's layer, whose time of change nobody can set. A file system
    /// in user space could forge it, but not for another owner.
    Layer {
        changed: (i64, u64),
        owner: u32,
        /// Files that are written to two file systems within one tick can be alike in all else.
        build_id: [u8; 16],
    },
}

impl Version {
    fn of(located: &OwnedFd, status: &fs::Stat) -> Self {
        // A read-only image may have the same whole second on all of its files.
        let is_in_layer =
            status.st_ctime_nsec != 0 && fs::major(status.st_dev) == 0 && is_in_overlay(located);
        let changed = (status.st_ctime, status.st_ctime_nsec);
        let build_id = is_in_layer.then(|| build_id_hash(&reopen_regular(located).ok()?)).flatten();
        Self {
            origin: match build_id {
                Some(build_id) => Origin::Layer { changed, owner: status.st_uid, build_id },
                None => Origin::Device(status.st_dev),
            },
            inode: status.st_ino,
            size: status.st_size,
            modified: (status.st_mtime, status.st_mtime_nsec),
        }
    }

    /// Whether other mounts may have this very file.
    pub fn is_in_layer(&self) -> bool {
        matches!(self.origin, Origin::Layer { .. })
    }
}

fn is_in_overlay(located: &OwnedFd) -> bool {
    fs::fstatfs(located).is_ok_and(|it| it.f_type == libc::OVERLAYFS_SUPER_MAGIC)
}

pub fn mapped_file(mapped: &MappedFile, tid: u32, root: &Root) -> Option<(OwnedFd, Version)> {
    let check = |located: OwnedFd| {
        let status = fs::fstat(&located).ok()?;
        // overlayfs may put the number of the layer in the high bits.
        let is_same = |inode: u64| inode as u32 == mapped.inode as u32;
        (is_same(status.st_ino) || inode_under_overlay(&located).is_some_and(is_same))
            .then(|| Version::of(&located, &status))
            .map(|version| (located, version))
    };
    let through = |link: String| fs::open(link, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok();
    // The path is as seen from outside a chroot if we read it from /proc, so try its tails too.
    let mut tails = std::iter::successors(Some(mapped.path_on_disk().components()), |parts| {
        let mut tail = parts.clone();
        tail.next().map(|_| tail)
    });
    through(format!("/proc/{tid}/map_files/{:x}-{:x}", mapped.start, mapped.end))
        .and_then(check)
        .or_else(|| {
            tails.by_ref().take(16).find_map(|tail| check(root.locate(tail.as_path()).ok()?))
        })
        .or_else(|| check(through(format!("/proc/{tid}/exe"))?))
}

/// Before Linux 6.8, the kernel reports a mapping with the inode of the layer that holds the file,
/// which differs from overlayfs's own after a copy-up. Mapping the file ourselves tells that inode.
fn inode_under_overlay(located: &OwnedFd) -> Option<u64> {
    is_in_overlay(located).then_some(())?;
    let (file, len) = (reopen_regular(located).ok()?, PAGE_BYTES as usize);
    // SAFETY: the kernel picks the address, and the memory is never touched.
    let start =
        unsafe { mm::mmap(ptr::null_mut(), len, ProtFlags::empty(), MapFlags::PRIVATE, file, 0) }
            .ok()?;
    let maps = procfs::process::Process::myself().and_then(|process| process.maps());
    let mut maps = maps.into_iter().flatten();
    let inode = maps.find(|map| map.address.0 == start.addr() as u64).map(|map| map.inode);
    // SAFETY: it was mapped just above.
    let _ = unsafe { mm::munmap(start, len) };
    inode
}
