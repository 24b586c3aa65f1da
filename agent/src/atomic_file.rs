//! Files that appear whole or not at all.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::DirBuilderExt;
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

/// Creates a folder that only we can enter. Its parents, and a folder that exists, keep the usual mode.
pub fn create_private_folder(path: &Path) -> Result<()> {
    let parents = path.parent().map_or(Ok(()), fs::create_dir_all);
    parents
        .and_then(|()| fs::DirBuilder::new().recursive(true).mode(0o700).create(path))
        .with_context(|| format!("cannot create the folder {}", path.display()))
}

/// A small file takes up a whole block of the disk.
pub const BLOCK_BYTES: u64 = 4096;

pub struct FinishedFile {
    pub name: String,
    pub metadata: fs::Metadata,
}

/// The regular files of a folder that we alone write in. What a killed process left unfinished goes.
pub fn finished_files(folder: &Path) -> io::Result<Vec<FinishedFile>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if name.starts_with(UNFINISHED_PREFIX) {
            // On a read-only disk it stays, and does no harm.
            let _ = fs::remove_file(entry.path());
        } else if let Some(metadata) = entry.metadata().ok().filter(fs::Metadata::is_file) {
            files.push(FinishedFile { name, metadata });
        }
    }
    Ok(files)
}
