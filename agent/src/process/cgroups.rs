//! Reading the cgroup v2 tree.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use foldhash::HashMap;

/// Where a cgroup cannot be opened by its id, the tree is read again for it, but for at most this part of the time.
const SCAN_SHARE: u32 = 200;

/// The processes in these cgroups and in those below them.
pub fn members_of_cgroup(tops: &[PathBuf]) -> Vec<u32> {
    let all: BTreeSet<_> = tops.iter().flat_map(|top| folders(top)).collect();
    let lists = all.iter().filter_map(|at| fs::read_to_string(at.join("cgroup.procs")).ok());
    lists.collect::<String>().lines().filter_map(|pid| pid.parse().ok()).collect()
}

/// `top`, and every folder below it.
fn folders(top: &Path) -> impl Iterator<Item = PathBuf> {
    let mut unvisited = vec![top.to_owned()];
    std::iter::from_fn(move || {
        let folder = unvisited.pop()?;
        let entries = fs::read_dir(&folder).into_iter().flatten().flatten();
        let below = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        unvisited.extend(below.map(|entry| entry.path()));
        Some(folder)
    })
}

/// Finds a cgroup by the id in a record, for a process that can no longer be asked.
#[derive(Default)]
pub struct CgroupPaths {
    mount: Option<(PathBuf, PathBuf)>,
    by_id: HashMap<u64, PathBuf>,
    next_scan: Option<Instant>,
}

impl CgroupPaths {
    /// As `/proc/PID/cgroup` would give it.
    pub fn find(&mut self, id: u64) -> Option<PathBuf> {
        self.mount = self.mount.take().or_else(mount);
        let (top, root) = self.mount.as_ref()?;
        if let Some(folder) = open_by_id(top, id) {
            return Some(root.join(folder.strip_prefix(top).ok()?));
        }
        let start = Instant::now();
        if !self.by_id.contains_key(&id) && self.next_scan.is_none_or(|next| next <= start) {
            self.by_id = scan(top, root);
            let pause = (start.elapsed() * SCAN_SHARE).min(Duration::from_secs(30));
            self.next_scan = Some(start + pause);
        }
        self.by_id.get(&id).cloned()
    }
}

/// A cgroup's id is its file handle. This takes `CAP_DAC_READ_SEARCH`.
fn open_by_id(top: &Path, id: u64) -> Option<PathBuf> {
    const FILEID_KERNFS: u32 = 0xfe;
    let (mount, flags) = (File::open(top).ok()?, libc::O_PATH | libc::O_CLOEXEC);
    let handle = [size_of::<u64>() as u32, FILEID_KERNFS, id as u32, (id >> 32) as u32];
    // SAFETY: `handle` is a `file_handle` with as many bytes as it says, and the descriptor is new.
    let folder = unsafe {
        let opened = libc::syscall(libc::SYS_open_by_handle_at, mount.as_raw_fd(), &handle, flags);
        (opened >= 0).then(|| OwnedFd::from_raw_fd(opened as i32))?
    };
    fs::read_link(format!("/proc/self/fd/{}", folder.as_raw_fd())).ok()
}

/// Where the tree is mounted, and which cgroup is at the top there.
fn mount() -> Option<(PathBuf, PathBuf)> {
    let mounts = procfs::process::Process::myself().ok()?.mountinfo().ok()?;
    let mount = mounts.into_iter().find(|mount| mount.fs_type == "cgroup2")?;
    Some((mount.mount_point, mount.root.into()))
}

fn scan(top: &Path, root: &Path) -> HashMap<u64, PathBuf> {
    let entry = |folder: PathBuf| {
        Some((folder.metadata().ok()?.ino(), root.join(folder.strip_prefix(top).ok()?)))
    };
    folders(top).filter_map(entry).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cgroup_is_found_by_its_inode_under_the_mounts_root() {
        let top = tempfile::tempdir().unwrap();
        let service = top.path().join("system.slice/nginx.service");
        fs::create_dir_all(&service).unwrap();
        let paths = scan(top.path(), "/outer".as_ref());
        let found = &paths[&service.metadata().unwrap().ino()];
        assert_eq!(found, Path::new("/outer/system.slice/nginx.service"));
    }
}
