//! The files that processes map, each opened once and shared.

use std::fs::File;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::Instant;

use foldhash::HashMap;
use rootward_ebpf::PAGE_BYTES;

use super::change::MappedFile;
use super::locate::{self, Version};
use super::mappings::Mapping;
use super::state::Process;
use crate::binary::{Binary, BuildId, Root, Segment, reopen_regular};
use crate::budget::{TimeBudget, thread_time};
use crate::limits::binaries::{
    EMBEDDED_SEARCH_TIME_SHARE, MAX_BYTES_BEFORE_EMBEDDED_CODE, MAX_EMBEDDED_SEARCH_TIME,
};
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
    /// Made while the process runs, or part of no ELF image.
    Generated,
    /// The file was gone, or is an ELF file that we cannot read.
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

    /// What its binary was moved by when it was loaded. None if `mapping` holds none of its code.
    pub fn bias(&self, mapping: &Mapping) -> Option<u64> {
        // A loader first maps the whole file, and then each segment over that.
        let code = code_in(self.binary()?, mapping.offset..mapping.file_offset(mapping.end).0)?;
        let file_start = mapping.start.wrapping_sub(mapping.offset);
        Some(file_start.wrapping_add(code.offset).wrapping_sub(code.address))
    }

    #[cfg(test)]
    pub fn for_test(id: u64) -> Arc<Self> {
        Arc::new(Self { id, path: PathBuf::new(), code: Code::Unreadable })
    }
}

/// The error is a placeholder, with the incident.
type Found = Result<Arc<Module>, (Arc<Module>, &'static str)>;

pub struct Modules {
    /// An image inside a file is found by the offset of its code.
    by_version: HashMap<(Version, Option<u64>), Arc<Module>>,
    /// By module, the files of images' layers: their version, and a thread that uses the mount
    /// through which we hold them.
    in_layers: HashMap<u64, (Version, u32)>,
    /// For files that are deleted, with their process gone too, before we get to them.
    unreadable: HashMap<PathBuf, Weak<Module>>,
    /// For files whose code is in no ELF image. A JIT compiler changes such a file as it runs.
    without_image: HashMap<PathBuf, Weak<Module>>,
    search_time: TimeBudget,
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
            in_layers: HashMap::default(),
            unreadable: HashMap::default(),
            without_image: HashMap::default(),
            search_time: TimeBudget::refilling(
                MAX_EMBEDDED_SEARCH_TIME,
                EMBEDDED_SEARCH_TIME_SHARE,
            ),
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

    /// The module whose code is `mapped`.
    pub fn find(&mut self, mapped: &MappedFile, tid: u32, root: &Arc<Root>) -> Found {
        // Shared memory holds no binary, and could only be found by its range, which each `mprotect` changes.
        if mapped.inode == 0 || is_shared_memory(&mapped.path) {
            let is_vdso = mapped.path == self.vdso.path;
            return Ok(if is_vdso { &self.vdso } else { &self.generated }.clone());
        }
        let module = self.open(mapped, tid, root)?;
        let is_elsewhere = match &module.code {
            Code::Elf(binary) => !has_code_at(binary, mapped),
            Code::Generated => true,
            Code::Unreadable => false,
        };
        if !is_elsewhere {
            return Ok(module);
        }
        // Searching a JIT compiler's memfd at each `mprotect` would hold up the samples.
        let may_embed = mapped.offset > 0 && !is_memfd(&mapped.path);
        let embedded = may_embed.then(|| self.embedded(mapped, tid, root)).flatten();
        Ok(embedded.unwrap_or_else(|| self.generated_in(mapped.path_on_disk())))
    }

    /// The file as a whole.
    pub fn open(&mut self, mapped: &MappedFile, tid: u32, root: &Arc<Root>) -> Found {
        let path = mapped.path_on_disk();
        let Some((located, version)) = locate::mapped_file(mapped, tid, root) else {
            return Err((self.placeholder(path), "a mapped file was gone"));
        };
        if let Some(module) = self.by_version.get(&(version, None)) {
            return Ok(module.clone());
        }
        if self.len() >= self.capacity {
            return Err((self.placeholder(path), "too many binaries"));
        }
        let file = match reopen_regular(&located) {
            Ok(file) if is_elf_at(&file, 0) => file,
            Ok(_) => return Ok(self.generated_in(path)),
            Err(_) => return Err((self.placeholder(path), "a mapped file could not be opened")),
        };
        let binary = Binary::new(file, path, Some(root.clone()));
        let module = self.add(path, binary.map_or(Code::Unreadable, |it| Code::Elf(Arc::new(it))));
        self.insert((version, None), &module, tid);
        Ok(module)
    }

    /// An ELF image that is loaded from inside an archive, or another program. Its header lies on
    /// one of the pages before its code.
    fn embedded(&mut self, mapped: &MappedFile, tid: u32, root: &Arc<Root>) -> Option<Arc<Module>> {
        let (located, version) = locate::mapped_file(mapped, tid, root)?;
        let (key, now, start) = ((version, Some(mapped.offset)), Instant::now(), thread_time());
        if let Some(module) = self.by_version.get(&key) {
            return Some(module.clone());
        }
        let has_room = self.len() < self.capacity && !self.search_time.is_exhausted(now);
        let file = reopen_regular(&located).ok().filter(|_| has_room)?;
        let pages = (PAGE_BYTES..=mapped.offset).rev().take(MAX_BYTES_BEFORE_EMBEDDED_CODE);
        let mut headers =
            pages.step_by(PAGE_BYTES as usize).filter(|&at| is_elf_at(&file, at)).take(8);
        let found = headers.find_map(|at| {
            let binary =
                Binary::at(file.try_clone().ok()?, at, mapped.path_on_disk(), Some(root.clone()));
            binary.ok().filter(|binary| has_code_at(binary, mapped))
        });
        self.search_time.charge(thread_time() - start, now);
        let module = self.add(mapped.path_on_disk(), Code::Elf(Arc::new(found?)));
        self.insert(key, &module, tid);
        Some(module)
    }

    fn insert(&mut self, key: (Version, Option<u64>), module: &Arc<Module>, tid: u32) {
        self.in_layers.extend(key.0.is_in_layer().then_some((module.id, (key.0, tid))));
        self.by_version.insert(key, module.clone());
    }

    /// Opens anew, through a process that lives, the files that we hold through one that has gone.
    /// They would keep its container's mount alive, and all that it wrote on the disk.
    pub fn leave_unused_mounts(&mut self, processes: &HashMap<u32, Process>) {
        let is_left = |(_, holder): &(Version, u32)| !processes.contains_key(holder);
        if !self.in_layers.values().any(is_left) {
            return;
        }
        for process in processes.values().filter(|process| process.exiting_since.is_none()) {
            for Mapping { start, end, offset, module, .. } in process.mappings.iter() {
                let Some((version, holder)) =
                    self.in_layers.get_mut(&module.id).filter(|it| is_left(it))
                else {
                    continue;
                };
                let (inode, path) = (version.inode, module.path.clone());
                let mapped = MappedFile { start: *start, end: *end, offset: *offset, inode, path };
                // If this fails, it is tried again when that process has gone.
                *holder = process.pid;
                if let Some((located, found)) =
                    locate::mapped_file(&mapped, process.pid, &process.root)
                    && found == *version
                    && let Some((binary, file)) = module.binary().zip(reopen_regular(&located).ok())
                {
                    binary.move_to(&file, &process.root);
                }
            }
        }
    }

    fn generated_in(&mut self, path: &Path) -> Arc<Module> {
        let known = self.without_image.get(path).and_then(Weak::upgrade);
        known.or_else(|| is_memfd(path).then(|| self.generated.clone())).unwrap_or_else(|| {
            let module = self.add(path, Code::Generated);
            self.without_image.insert(path.to_owned(), Arc::downgrade(&module));
            module
        })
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
        self.without_image.retain(|_, module| module.strong_count() > 0);
        let unused = self.by_version.extract_if(|_, module| Arc::strong_count(module) == 1);
        let closed: Vec<_> = unused.map(|(_, module)| module.id).collect();
        for id in &closed {
            self.in_layers.remove(id);
        }
        closed
    }
}

fn is_elf_at(file: &File, offset: u64) -> bool {
    let mut magic = [0; 4];
    file.read_exact_at(&mut magic, offset).is_ok() && magic == object::elf::ELFMAG
}

fn has_code_at(binary: &Binary, mapped: &MappedFile) -> bool {
    let end = mapped.offset.saturating_add(mapped.end - mapped.start);
    code_in(binary, mapped.offset..end).is_some()
}

fn code_in(binary: &Binary, offsets: Range<u64>) -> Option<Segment> {
    binary.code().find(|code| code.offset < offsets.end && offsets.start < code.offset + code.size)
}

fn is_memfd(path: &Path) -> bool {
    path.as_os_str().as_bytes().starts_with(b"/memfd:")
}

/// Also a private mapping of `/dev/zero`, which is anonymous memory under the same name.
pub(super) fn is_shared_memory(path: &Path) -> bool {
    let path = path.as_os_str().as_bytes();
    ["/dev/zero", "/SYSV", "/anon_hugepage"].iter().any(|start| path.starts_with(start.as_bytes()))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use super::*;
    use crate::binary::Fixture;

    #[test]
    fn only_a_file_on_disk_is_searched_for_an_embedded_image() {
        let fixture = Fixture::from_assembly("");
        fixture.shell(
            "head -c 4096 /dev/zero | cat - app > archive; mkdir dev
             for name in dev/zero SYSV00000000 anon_hugepage memfd:jit; do ln archive $name; done",
        );
        let root = Arc::new(Root::at(&fixture.path("")).unwrap());
        let offset = PAGE_BYTES + fixture.open().code().next().unwrap().offset;
        let inode = fixture.path("archive").metadata().unwrap().ino();
        let has_image = |path: &str| {
            let mapped =
                MappedFile { start: 0x1000, end: 0x2000, offset, inode, path: path.into() };
            Modules::new().find(&mapped, std::process::id(), &root).unwrap().binary().is_some()
        };
        assert!(has_image("/archive"));
        for path in ["/dev/zero", "/SYSV00000000", "/anon_hugepage", "/memfd:jit"] {
            assert!(!has_image(path), "{path}");
        }
    }

    #[test]
    fn shared_memory_whose_range_has_changed_holds_generated_code() {
        let root = Arc::new(Root::at(Path::new("/")).unwrap());
        let find = |path: &str| {
            let (start, end, inode) = (0x1000, 0x2000, u32::MAX.into());
            let mapped = MappedFile { start, end, offset: 0, inode, path: path.into() };
            Modules::new().find(&mapped, std::process::id(), &root).map_err(|(_, why)| why)
        };
        for path in ["/dev/zero (deleted)", "/SYSV00000000 (deleted)"] {
            assert!(matches!(find(path).unwrap().code, Code::Generated), "{path}");
        }
        assert_eq!(find("/app (deleted)").unwrap_err(), "a mapped file was gone");
    }
}
