//! The library that samples a program's allocations, as a file that `LD_PRELOAD` can name.

use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::fs::StatVfsMountFlags;

use crate::atomic_file;

static LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/librootward-alloc.so"));

const NAME: &str = "librootward-alloc.so";
const PACKAGED_IN: &str = "/usr/lib/rootward";
const ROOTS_CACHE: &str = "/var/cache";

/// The packaged file, or else a copy in a cache. It stays, since a command's children may outlive us.
pub fn path() -> Result<PathBuf> {
    let packaged = Path::new(PACKAGED_IN).join(NAME);
    if is_current(&packaged) {
        return Ok(packaged);
    }
    // Root's home is closed to the user as whom a command may run.
    let cache = match rustix::process::geteuid().is_root() {
        true => Some(ROOTS_CACHE.into()),
        false => (std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from))
            .or_else(|| Some(std::env::home_dir()?.join(".cache"))),
    };
    let version = format!("{:08x}", crc32fast::hash(LIBRARY));
    write_to(&cache.context("there is no home folder")?.join("rootward").join(version))
}

pub fn write_to(folder: &Path) -> Result<PathBuf> {
    let path = std::path::absolute(folder.join(NAME))?;
    let write = || {
        let is_separator = |byte: &u8| b": ".contains(byte);
        let has_separator = path.as_os_str().as_bytes().iter().any(is_separator);
        ensure!(!has_separator, "LD_PRELOAD cannot name a path with a space or a colon");
        if !is_current(&path) {
            create_public_folder(folder)?;
            let file = atomic_file::Unfinished::create_in(folder)?;
            file.fill(|file| Ok(file.write_all(LIBRARY)?))?;
            file.make_public()?;
            file.rename_to(&path, None)?;
        }
        let is_noexec = rustix::fs::statvfs(&path)?.f_flag.contains(StatVfsMountFlags::NOEXEC);
        ensure!(!is_noexec, "its file system is mounted noexec");
        Ok(())
    };
    write().with_context(|| format!("cannot put the allocation library at {}", path.display()))?;
    Ok(path)
}

fn is_current(path: &Path) -> bool {
    let has_size = fs::metadata(path).is_ok_and(|file| file.len() == LIBRARY.len() as u64);
    has_size && fs::read(path).is_ok_and(|bytes| bytes == LIBRARY)
}

/// Whatever the umask.
fn create_public_folder(folder: &Path) -> Result<()> {
    let is_new = |folder: &&Path| !folder.as_os_str().is_empty() && !folder.exists();
    let new: Vec<_> = folder.ancestors().take_while(is_new).collect();
    fs::create_dir_all(folder)?;
    Ok(new.iter().try_for_each(|it| fs::set_permissions(it, Permissions::from_mode(0o755)))?)
}

/// `LD_PRELOAD` for a command. We come first, so that an allocator that is preloaded too lies behind us.
pub fn variable(library: &Path) -> OsString {
    let others = std::env::var_os("LD_PRELOAD").unwrap_or_default();
    let others = others.as_bytes().split(|byte| b": ".contains(byte));
    // With two copies of us, every block would count twice.
    let others = others.filter(|other| !other.is_empty() && !other.ends_with(NAME.as_bytes()));
    let all: Vec<_> = std::iter::once(library.as_os_str().as_bytes()).chain(others).collect();
    std::os::unix::ffi::OsStringExt::from_vec(all.join(&b':'))
}
