//! What the kernel reports of processes.

use std::path::PathBuf;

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

/// An executable mapping.
#[derive(Clone, Debug, Default)]
pub struct MappedFile {
    pub start: u64,
    pub end: u64,
    pub offset: u64,
    /// Zero for anonymous memory.
    pub inode: u64,
    pub path: PathBuf,
}
