//! Files that appear whole or not at all.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

/// Starts the name of a file that is still being written. Only a killed process leaves one behind.
pub const UNFINISHED_PREFIX: &str = ".rootward-unfinished-";

pub fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    let steps = || {
        let file = Unfinished::create_in(folder_of(path))?;
        file.fill(|out| Ok(out.write_all(bytes)?))?;
        file.rename_to(path, None)
    };
    steps().with_context(|| format!("cannot write {}", path.display()))
}

/// A hidden file that only its owner can read. It is removed unless it gets a name.
pub struct Unfinished(NamedTempFile);

impl Unfinished {
    pub fn create_in(folder: &Path) -> Result<Self> {
        let file = tempfile::Builder::new().prefix(UNFINISHED_PREFIX).tempfile_in(folder);
        // tempfile's own message names the temporary file, which would only puzzle.
        let file = file.map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => io::Error::new(error.kind(), "there is no such folder"),
            kind => kind.into(),
        });
        file.map(Self).with_context(|| format!("cannot create a file in {}", folder.display()))
    }

    pub fn fill(&self, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
        let mut out = BufWriter::new(self.0.as_file());
        fill(&mut out)?;
        Ok(out.into_inner().map_err(io::IntoInnerError::into_error)?.sync_all()?)
    }

    pub fn make_public(&self) -> io::Result<()> {
        self.0.as_file().set_permissions(fs::Permissions::from_mode(0o644))
    }

    /// Fails on a full disk, where an empty file can still be created.
    pub fn try_one_block(&self) -> io::Result<()> {
        self.0.as_file().write_all(&[0])
    }

    /// A file that has the name already is moved to `backup`, or else replaced.
    pub fn rename_to(self, path: &Path, backup: Option<&Path>) -> Result<()> {
        let backup = backup.filter(|_| path.symlink_metadata().is_ok());
        if let Some(backup) = backup {
            fs::rename(path, backup)
                .with_context(|| format!("cannot keep the earlier one as {}", backup.display()))?;
        }
        if let Err(failure) = self.0.persist(path) {
            let _ = backup.map(|backup| fs::rename(backup, path));
            return Err(failure.error.into());
        }
        // A folder may let us write and not read.
        Ok(File::open(folder_of(path)).map_or(Ok(()), |folder| folder.sync_all())?)
    }

    /// Gives it a name in the same folder that nothing else has.
    pub fn rename_to_new(self, path: &Path) -> io::Result<()> {
        self.0.persist_noclobber(path).map(drop).map_err(|failure| failure.error)
    }
}

pub fn folder_of(path: &Path) -> &Path {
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
    use std::os::unix::fs::MetadataExt;

    use super::*;

    #[test]
    fn the_folder_holds_only_the_old_file_until_the_new_one_is_whole() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("file");
        let state = || (fs::read_dir(&folder).unwrap().count(), fs::read_to_string(&path).unwrap());
        write(&path, b"old").unwrap();
        let half =
            |out: &mut dyn Write| out.write_all(&[0; 100_000]).ok().and(None).context("full");
        Unfinished::create_in(folder.path()).unwrap().fill(half).unwrap_err();
        assert_eq!(state(), (1, "old".into()));
        write(&path, b"new").unwrap();
        assert_eq!((state(), path.metadata().unwrap().mode() & 0o777), ((1, "new".into()), 0o600));
    }

    #[test]
    fn the_earlier_file_gets_its_name_back_if_the_new_one_cannot_take_it() {
        let (folder, elsewhere) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let [path, backup] = ["file", "file.old"].map(|name| folder.path().join(name));
        write(&path, b"old").unwrap();
        let file = Unfinished::create_in(elsewhere.path()).unwrap();
        drop(elsewhere);
        file.rename_to(&path, Some(&backup)).unwrap_err();
        assert_eq!((fs::read_to_string(path).unwrap(), backup.exists()), ("old".into(), false));
    }
}
