//! What the kernel reports of processes.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

#[derive(Clone, Debug)]
pub enum Change {
    Fork {
        parent: u32,
        child: u32,
    },
    Exec {
        pid: u32,
        name: String,
    },
    Rename {
        pid: u32,
        name: String,
    },
    Map {
        pid: u32,
        tid: u32,
        file: MappedFile,
    },
    MainThreadExit {
        pid: u32,
    },
    /// Some reports were dropped.
    Lost,
}

#[derive(Clone, Debug, Default)]
pub struct MappedFile {
    pub start: u64,
    pub end: u64,
    pub offset: u64,
    /// Zero for anonymous memory.
    pub inode: u64,
    pub path: PathBuf,
}

impl MappedFile {
    /// Where the file is, or was before it was deleted.
    pub fn path_on_disk(&self) -> &Path {
        let path = self.path.as_os_str().as_bytes();
        Path::new(OsStr::from_bytes(path.strip_suffix(b" (deleted)").unwrap_or(path)))
    }
}
