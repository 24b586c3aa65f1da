//! Which files an INPUT stands for.

use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result, ensure};

use crate::text::printable;

/// Of these kinds, a folder gives the first that it has: one run may be saved in several.
const KINDS: [&[&str]; 4] = [
    &[".pb.gz", ".pb", ".pprof", ".pprof.gz", ".prof"],
    &[".folded", ".folded.gz", ".collapsed"],
    &[".data", ".data.gz"],
    &[".perf", ".perf.gz"],
];

pub struct Listing {
    /// In the order of their names.
    pub files: Vec<PathBuf>,
}

impl Listing {
    pub fn of(folder: &Path) -> Result<Self> {
        if !folder.is_dir() {
            return Ok(Self { files: vec![folder.to_owned()] });
        }
        let all = files_in(folder).with_context(|| format!("cannot read {}", folder.display()))?;
        let kind = KINDS.into_iter().find(|kind| all.iter().any(|path| is_of(kind, path)));
        let (files, others): (Vec<_>, Vec<_>) =
            all.into_iter().partition(|path| is_of(kind.unwrap_or_default(), path));
        ensure!(
            !files.is_empty(),
            "{} holds no profile: no name there ends in {}",
            folder.display(),
            KINDS.concat().join(", ")
        );
        if let Some(other) = others.first() {
            let (count, example) = (others.len(), other.to_string_lossy());
            eprintln!("rootward: files left out by name: {count}, such as {}", printable(&example));
        }
        Ok(Self { files })
    }
}

fn is_of(kind: &[&str], path: &Path) -> bool {
    let name = path.to_string_lossy().to_ascii_lowercase();
    kind.iter().any(|extension| name.ends_with(extension))
}

/// Whether a folder would give it along with the agent's windows.
pub fn is_pprof(path: &Path) -> bool {
    is_of(KINDS[0], path)
}

fn files_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if !entry.file_name().as_encoded_bytes().starts_with(b".") && entry.path().is_file() {
            files.push(entry.path());
        }
    }
    files.sort();
    Ok(files)
}
