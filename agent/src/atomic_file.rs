//! Files that appear whole or not at all.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

/// Starts the name of a file that is still being written. Only a killed process leaves one behind.
pub const UNFINISHED_PREFIX: &str = ".rootward-unfinished-";

/// A file that is yet to be written, and will be readable by its owner alone.
pub struct AtomicFile {
    /// It has no name, so that Ctrl-C during the work leaves nothing behind.
    stand_in: File,
    path: PathBuf,
}

impl AtomicFile {
    /// Fails now, rather than after the work, if `path` cannot be written.
    pub fn create(path: &Path) -> Result<Self> {
        let replaceable = path.metadata().map_or(true, |old| old.is_file());
        ensure!(replaceable, "cannot write {}: it is not a regular file", path.display());
        Ok(Self { stand_in: unfinished_beside(path)?.into_file(), path: path.to_owned() })
    }

    /// Whoever owns this will own the finished file.
    pub fn file(&self) -> &File {
        &self.stand_in
    }

    pub fn commit(self, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
        let (file, owner) = (unfinished_beside(&self.path)?, self.stand_in.metadata()?);
        fchown(&file, Some(owner.uid()), Some(owner.gid()))
            .with_context(|| format!("cannot set the owner of {}", self.path.display()))?;
        finish(file, &self.path, fill)
    }
}

pub fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    finish(unfinished_beside(path)?, path, |out| Ok(out.write_all(bytes)?))
}

fn unfinished_beside(path: &Path) -> Result<NamedTempFile> {
    let folder = folder_of(path);
    tempfile::Builder::new()
        .prefix(UNFINISHED_PREFIX)
        .tempfile_in(folder)
        // tempfile's own message names the temporary file, which would only puzzle.
        .map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => io::Error::new(error.kind(), "there is no such folder"),
            kind => kind.into(),
        })
        .with_context(|| format!("cannot write {} in folder {}", path.display(), folder.display()))
}

/// Fills the file, flushes it to the disk and gives it its name.
fn finish(
    file: NamedTempFile,
    path: &Path,
    fill: impl FnOnce(&mut dyn Write) -> Result<()>,
) -> Result<()> {
    let steps = || -> Result<()> {
        let mut out = BufWriter::new(file.as_file());
        fill(&mut out)?;
        out.into_inner().map_err(io::IntoInnerError::into_error)?.sync_all()?;
        file.persist(path).map_err(|failure| failure.error)?;
        Ok(File::open(folder_of(path))?.sync_all()?)
    };
    steps().with_context(|| format!("cannot write {}", path.display()))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_folder_holds_only_the_old_file_until_the_new_one_is_whole() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("file");
        let state = || (fs::read_dir(&folder).unwrap().count(), fs::read_to_string(&path).unwrap());
        write(&path, b"old").unwrap();
        let file = AtomicFile::create(&path).unwrap();
        assert_eq!(state(), (1, "old".into()));
        let half =
            |out: &mut dyn Write| out.write_all(&[0; 100_000]).ok().and(None).context("full");
        file.commit(half).unwrap_err();
        assert_eq!(state(), (1, "old".into()));
        AtomicFile::create(&path).unwrap().commit(|out| Ok(out.write_all(b"new")?)).unwrap();
        assert_eq!((state(), path.metadata().unwrap().mode() & 0o777), ((1, "new".into()), 0o600));
    }
}
