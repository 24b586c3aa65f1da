//! Files that appear whole or not at all.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

/// Starts the name of a file that is still being written. Only a killed process leaves one behind.
pub const UNFINISHED_PREFIX: &str = ".rootward-unfinished-";

/// A file under a temporary name beside its destination, readable by its owner alone.
/// Dropping it removes it.
pub struct AtomicFile {
    file: NamedTempFile,
    path: PathBuf,
}

impl AtomicFile {
    /// Fails now, rather than after the work, if `path` cannot be written.
    pub fn create(path: &Path) -> Result<Self> {
        let replaceable = path.metadata().map_or(true, |old| old.is_file());
        ensure!(replaceable, "cannot write {}: it is not a regular file", path.display());
        let folder = folder_of(path);
        let file = tempfile::Builder::new()
            .prefix(UNFINISHED_PREFIX)
            .tempfile_in(folder)
            // tempfile's own message names the temporary file, which would only puzzle.
            .map_err(|error| io::Error::from(error.kind()))
            .with_context(|| {
                format!("cannot write {} in folder {}", path.display(), folder.display())
            })?;
        Ok(Self { file, path: path.to_owned() })
    }

    pub fn file(&self) -> &File {
        self.file.as_file()
    }

    /// Fills the file, flushes it to the disk and gives it its name.
    pub fn commit(self, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
        let Self { file, path } = self;
        let finish = || -> Result<()> {
            let mut out = BufWriter::new(file.as_file());
            fill(&mut out)?;
            out.into_inner().map_err(io::IntoInnerError::into_error)?.sync_all()?;
            file.persist(&path).map_err(|failure| failure.error)?;
            Ok(File::open(folder_of(&path))?.sync_all()?)
        };
        finish().with_context(|| format!("cannot write {}", path.display()))
    }
}

pub fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    AtomicFile::create(path)?.commit(|out| Ok(out.write_all(bytes)?))
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
