//! The files that processes map, each opened once and shared.

use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use foldhash::HashMap;
use rustix::fs::{self, Mode, OFlags};

use super::change::MappedFile;
use crate::binary::{Binary, BuildId, Root, reopen_regular};
use crate::limits::sampling::MAX_OPEN_BINARIES;

#[derive(Debug)]
pub struct Module {
    /// Never used again for another module.
    pub id: u64,
    pub path: PathBuf,
    pub code: Code,
}

#[derive(Debug)]
pub enum Code {
    Elf(Arc<Binary>),
    /// Made while the process runs.
    Generated,
    /// The file was gone, or is no ELF file that we can read.
    Unreadable,
}

impl Module {
    pub fn binary(&self) -> Option<&Arc<Binary>> {
        match &self.code {
            Code::Elf(binary) => Some(binary),
            _ => None,
        }
    }

    pub fn build_id(&self) -> Option<&BuildId> {
        self.binary()?.build_id()
    }

    #[cfg(test)]
    pub fn for_test(id: u64) -> Arc<Self> {
        Arc::new(Self { id, path: PathBuf::new(), code: Code::Unreadable })
    }
}

/// Changes whenever a file's contents do. Device numbers come from `fstat`, since the kernel's
/// records give one number to all subvolumes of btrfs and to all layers of overlayfs.
#[derive(PartialEq, Eq, Hash)]
struct Version {
    device: u64,
    inode: u64,
    size: i64,
    modified: (i64, u64),
}

pub struct Modules {
    by_version: HashMap<Version, Arc<Module>>,
    /// For files that are deleted, with their process gone too, before we get to them.
    unreadable: HashMap<PathBuf, Weak<Module>>,
    generated: Arc<Module>,
    vdso: Arc<Module>,
    last_id: u64,
    capacity: usize,
}

impl Modules {
    pub fn new() -> Self {
        let vdso = Binary::vdso().map_or(Code::Unreadable, |vdso| Code::Elf(Arc::new(vdso)));
        let descriptors = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
        Self {
            by_version: HashMap::default(),
            unreadable: HashMap::default(),
            generated: Arc::new(Module { id: 1, path: "[jit]".into(), code: Code::Generated }),
            vdso: Arc::new(Module { id: 2, path: "[vdso]".into(), code: vdso }),
            last_id: 2,
            // The other half is for roots, debug files, sockets and the spool.
            capacity: MAX_OPEN_BINARIES
                .min(descriptors.map_or(usize::MAX, |limit| limit as usize / 2)),
        }
    }

    pub fn len(&self) -> usize {
        self.by_version.len()
    }

    /// The error is a placeholder, with the incident.
    pub fn find(
        &mut self,
        mapped: &MappedFile,
        tid: u32,
        root: &Arc<Root>,
    ) -> Result<Arc<Module>, (Arc<Module>, &'static str)> {
        if mapped.inode == 0 {
            let is_vdso = mapped.path == self.vdso.path;
            return Ok(if is_vdso { &self.vdso } else { &self.generated }.clone());
        }
        let path = mapped.path.as_os_str().as_bytes();
        let path = Path::new(std::ffi::OsStr::from_bytes(
            path.strip_suffix(b" (deleted)").unwrap_or(path),
        ));
        let Some((located, version)) = locate(mapped, path, tid, root) else {
            return Err((self.placeholder(path), "a mapped file was gone"));
        };
        if let Some(module) = self.by_version.get(&version) {
            return Ok(module.clone());
        }
        if self.len() >= self.capacity {
            return Err((self.placeholder(path), "too many binaries"));
        }
        let Ok(file) = reopen_regular(&located) else {
            // A private mapping of /dev/zero is anonymous memory under a device's name.
            if is_in_memory(path) {
                return Ok(self.generated.clone());
            }
            return Err((self.placeholder(path), "a mapped file could not be opened"));
        };
        let code = match Binary::new(file, path, Some(root.clone())) {
            Ok(binary) => Code::Elf(Arc::new(binary)),
            // Some JIT compilers write through one mapping of a file and run through another.
            Err(_) if is_in_memory(path) => return Ok(self.generated.clone()),
            Err(_) => Code::Unreadable,
        };
        let module = self.add(path, code);
        self.by_version.insert(version, module.clone());
        Ok(module)
    }

    fn add(&mut self, path: &Path, code: Code) -> Arc<Module> {
        self.last_id += 1;
        Arc::new(Module { id: self.last_id, path: path.to_owned(), code })
    }

    fn placeholder(&mut self, path: &Path) -> Arc<Module> {
        self.unreadable.get(path).and_then(Weak::upgrade).unwrap_or_else(|| {
            let module = self.add(path, Code::Unreadable);
            self.unreadable.insert(path.to_owned(), Arc::downgrade(&module));
            module
        })
    }

    /// Closes the files that nothing refers to, and returns their ids.
    pub fn close_unused(&mut self) -> Vec<u64> {
        self.unreadable.retain(|_, module| module.strong_count() > 0);
        let unused = self.by_version.extract_if(|_, module| Arc::strong_count(module) == 1);
        unused.map(|(_, module)| module.id).collect()
    }
}

fn is_in_memory(path: &Path) -> bool {
    let path = path.as_os_str().as_bytes();
    ["/memfd:", "/dev/zero", "/SYSV", "/anon_hugepage"]
        .iter()
        .any(|start| path.starts_with(start.as_bytes()))
}

fn locate(mapped: &MappedFile, path: &Path, tid: u32, root: &Root) -> Option<(OwnedFd, Version)> {
    let check = |located: OwnedFd| {
        let status = fs::fstat(&located).ok()?;
        let version = Version {
            device: status.st_dev,
            inode: status.st_ino,
            size: status.st_size,
            modified: (status.st_mtime, status.st_mtime_nsec),
        };
        // overlayfs may put the number of the layer in the high bits.
        (status.st_ino as u32 == mapped.inode as u32).then_some((located, version))
    };
    let through = |link: String| fs::open(link, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok();
    // The path is as seen from outside a chroot if we read it from /proc, so try its tails too.
    let mut tails = std::iter::successors(Some(path.components()), |parts| {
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
