//! The last profiles of processes that the kernel killed for lack of memory.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::atomic_file::{self, create_private_folder};
use crate::format::pprof;
use crate::limits::memory::MAX_OUT_OF_MEMORY_PROFILES;
use crate::profile::Profile;
use crate::profile::ops::timestamp;

const FOLDER: &str = "out-of-memory";
const EXTENSION: &str = ".pb.gz";

/// The oldest make room.
pub fn store(state: &Path, pid: u32, profile: &Profile) -> Result<PathBuf> {
    let folder = std::path::absolute(state.join(FOLDER))?;
    create_private_folder(&folder)?;
    let files = atomic_file::finished_files(&folder)?.into_iter();
    let mut names: Vec<_> =
        files.map(|file| file.name).filter(|name| name.ends_with(EXTENSION)).collect();
    names.sort();
    let time = timestamp(profile.end_nanos()).strftime("%Y%m%dT%H%M%SZ");
    let path = folder.join(format!("{time}-{pid}{EXTENSION}"));
    atomic_file::write(&path, &pprof::encode_gzipped(profile))?;
    for name in names.iter().rev().skip(MAX_OUT_OF_MEMORY_PROFILES - 1) {
        let _ = fs::remove_file(folder.join(name));
    }
    Ok(path)
}
