//! The files that a recording's processes had mapped. A path may lead to another build by now, so a
//! file is used only if it can be told to be the same.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;
use std::{env, io};

use foldhash::fast::RandomState;
use indexmap::IndexSet;

use crate::binary::{Binary, BuildId, DebugFiles, Root};
use crate::format::perf::{Header, Map};
use crate::process::{Code, Identity, MappedFile, Module, Placement, Status, System};

const VDSO: &str = "[vdso]";
/// Above those that a process table makes by itself.
const FIRST_MODULE_ID: u64 = 1 << 48;

/// The path, the inode and the build id, as far as they are known.
type Key = (PathBuf, u64, Option<BuildId>);

pub struct Files {
    host: Arc<Root>,
    debug_files: DebugFiles,
    written: Option<SystemTime>,
    keys: IndexSet<Key, RandomState>,
    /// One for each key.
    modules: RecordedSystem,
}

impl Files {
    pub fn new(written: Option<SystemTime>, debug_dirs: &[PathBuf]) -> io::Result<Self> {
        let (host, debug_files) = (Arc::new(Root::host()?), DebugFiles::new(debug_dirs)?);
        Ok(Self {
            host,
            debug_files,
            written,
            keys: IndexSet::default(),
            modules: Default::default(),
        })
    }

    pub fn system(&self) -> impl System + 'static {
        self.modules.clone()
    }

    /// Its `inode` is the number by which [`Self::system`] knows it.
    pub fn open(&mut self, map: &Map, header: &Header) -> MappedFile {
        let path = map.path.strip_suffix(b" (deleted)").unwrap_or(map.path);
        let path = PathBuf::from(OsStr::from_bytes(path));
        let in_memory = ["//anon", "/memfd:", "/dev/zero", "/SYSV", "/anon_hugepage"];
        let is_file = map.path.starts_with(b"/")
            && !in_memory.iter().any(|start| map.path.starts_with(start.as_bytes()));
        let (start, end, offset) = (map.start, map.end, map.offset);
        if !is_file && path != Path::new(VDSO) {
            return MappedFile { start, end, offset, ..MappedFile::default() };
        }
        let id = map.build_id.and_then(BuildId::new).or_else(|| listed_id(header, map.path));
        let (position, is_new) = self.keys.insert_full((path.clone(), map.inode, id));
        if is_new {
            let binary = self.find(&self.keys[position], header);
            let code = binary.map_or(Code::Unreadable, |binary| Code::Elf(Arc::new(binary)));
            let id = FIRST_MODULE_ID + position as u64;
            self.modules.all().push(Arc::new(Module { id, path: path.clone(), code }));
        }
        MappedFile { start, end, offset, inode: position as u64 + 1, path }
    }

    fn find(&self, (path, inode, id): &Key, header: &Header) -> Option<Binary> {
        let is_vdso = path == Path::new(VDSO);
        let here = if is_vdso { Binary::vdso() } else { Binary::open(&self.host, path) }.ok();
        let Some(id) = id else {
            return here.filter(|file| match is_vdso {
                true => may_be_this_kernel(header),
                false => self.is_unchanged(file, *inode) == Some(true),
            });
        };
        let is_right = |file: &Binary| file.build_id().is_some_and(|own| is_same_id(own, id));
        let root = (!is_vdso).then(|| self.host.clone());
        let cached =
            || File::open(cached_by_perf(id)?.join(if is_vdso { "vdso" } else { "elf" })).ok();
        let unstripped =
            || self.debug_files.find_by_id(id, None).filter(|it| it.has_section(".text"));
        (here.filter(is_right))
            .or_else(|| Binary::new(cached()?, path, root).ok().filter(is_right))
            .or_else(unstripped)
    }

    fn is_unchanged(&self, file: &Binary, inode: u64) -> Option<bool> {
        let status = file.metadata().ok()?;
        let is_older = self.written.is_none_or(|end| status.modified().is_ok_and(|it| it <= end));
        // overlayfs may put the number of the layer in the high bits.
        Some(is_older && (inode == 0 || inode as u32 == status.ino() as u32))
    }

    /// The id of the only file of this path, if that was not found.
    pub fn missing_id(&self, path: &Path) -> Option<&BuildId> {
        let modules = self.modules.all();
        let mut of_path = self.keys.iter().zip(&*modules).filter(|(key, _)| key.0 == path);
        let (key, module) = of_path.next().filter(|_| of_path.next().is_none())?;
        key.2.as_ref().filter(|_| module.binary().is_none())
    }
}

/// None if several files had the path, as in containers.
pub fn listed_id(header: &Header, path: &[u8]) -> Option<BuildId> {
    let [id] = &header.build_ids.get(path)?[..] else { return None };
    BuildId::new(id)
}

pub fn is_same_id(own: &BuildId, recorded: &BuildId) -> bool {
    let [own, recorded] = [own, recorded].map(ToString::to_string);
    format!("{own:0<40.40}") == format!("{recorded:0<40.40}")
}

pub fn may_be_this_kernel(header: &Header) -> bool {
    [b"", rustix::system::uname().release().to_bytes()].contains(&header.kernel_release.as_bytes())
}

/// The folder in which `perf record` keeps a copy.
pub fn cached_by_perf(id: &BuildId) -> Option<PathBuf> {
    let given = env::var_os("PERF_BUILDID_DIR").map(PathBuf::from);
    let (cache, id) =
        (given.or(env::var_os("HOME").map(|it| Path::new(&it).join(".debug")))?, id.to_string());
    Some(cache.join(".build-id").join(&id[..2]).join(&id[2..]))
}

/// The processes of a recording are gone, and their pids mean nothing here.
#[derive(Clone, Default)]
struct RecordedSystem(Arc<Mutex<Vec<Arc<Module>>>>);

impl RecordedSystem {
    fn all(&self) -> std::sync::MutexGuard<'_, Vec<Arc<Module>>> {
        self.0.lock().expect("nothing panics with the lock held")
    }
}

impl System for RecordedSystem {
    fn recorded_module(&self, file: &MappedFile) -> Option<Arc<Module>> {
        self.all().get(file.inode.checked_sub(1)? as usize).cloned()
    }

    fn executable_mappings(&self, _: u32) -> Option<(u32, Vec<MappedFile>)> {
        None
    }

    fn status(&self, _: u32) -> Option<Status> {
        None
    }

    fn executable(&self, _: u32) -> Option<PathBuf> {
        None
    }

    fn root(&self, _: u32) -> Option<Root> {
        None
    }

    fn identity(&self, _: u32) -> Option<Identity> {
        None
    }

    fn placement(&self, _: u32) -> Option<Placement> {
        None
    }

    fn placement_of_cgroup(&mut self, _: u64) -> Option<Placement> {
        None
    }
}
