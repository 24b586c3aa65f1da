//! Which files an INPUT stands for.

use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;

use crate::report::printable;

/// Of these kinds, a folder gives the first that it has: one run may be saved in both.
const KINDS: [&[&str]; 2] =
    [&[".pb.gz", ".pb", ".pprof", ".pprof.gz", ".prof"], &[".folded", ".folded.gz", ".collapsed"]];

pub struct Listing {
    /// In the order of their names.
    pub files: Vec<PathBuf>,
    /// Whether all are windows that the agent stored.
    pub is_history: bool,
}

impl Listing {
    pub fn of(input: &Path) -> Result<Self> {
        if !input.is_dir() {
            return Ok(Self { files: vec![input.to_owned()], is_history: false });
        }
        let history = input.join("history");
        let folder = if history.is_dir() { &history } else { input };
        let all = files_in(folder).with_context(|| format!("cannot read {}", folder.display()))?;
        let is_of = |kind: &[&str], path: &Path| {
            let name = path.to_string_lossy().to_ascii_lowercase();
            kind.iter().any(|extension| name.ends_with(extension))
        };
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
        Ok(Self { is_history: files.iter().all(|path| window_start(path).is_some()), files })
    }

    /// Drops the windows whose names show them to be out of time, and returns their starts.
    pub fn retain_windows(
        &mut self,
        since: Option<Timestamp>,
        until: Option<Timestamp>,
    ) -> Vec<Timestamp> {
        if !self.is_history {
            return Vec::new();
        }
        let mut starts: Vec<_> = self.files.iter().filter_map(|path| window_start(path)).collect();
        let count_before = |time| starts.partition_point(|&start| start < time);
        // A window ends no later than the next one starts.
        let first = since.map_or(0, |since| count_before(since).saturating_sub(1));
        let end = until.map_or(starts.len(), count_before).max(first);
        self.files = self.files.drain(first..end).collect();
        starts.drain(first..end);
        starts
    }
}

fn window_start(path: &Path) -> Option<Timestamp> {
    let name = path.file_name()?.to_str()?.strip_suffix(".pb.gz")?;
    name.parse().ok().filter(|_| name.len() == "20260304T050607.008Z".len() && !name.contains('-'))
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
