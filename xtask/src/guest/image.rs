//! A guest's root file system, gathered from the host's files.

use std::fs;
use std::os::unix::fs::PermissionsExt as _;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::TempDir;
use xshell::cmd;

use crate::workspace::shell;

/// The kernel runs its `/init`. All paths in it are given as the guest sees them.
pub struct Image {
    folder: TempDir,
}

impl Image {
    pub fn new() -> Result<Self> {
        let image = Self { folder: TempDir::with_prefix("rootward-guest-")? };
        for folder in ["/dev", "/proc", "/sys", "/tmp", "/run"] {
            fs::create_dir_all(image.staged(folder))?;
        }
        fs::set_permissions(image.staged("/tmp"), fs::Permissions::from_mode(0o1777))?;
        Ok(image)
    }

    /// Where a path of the guest lies on the host, until the image is packed.
    pub fn staged(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = path.as_ref();
        self.folder.path().join("root").join(path.strip_prefix("/").unwrap_or(path))
    }

    /// Copies a file or a folder, following links.
    pub fn copy(&self, from: impl AsRef<Path>, to: impl AsRef<Path>) -> Result<()> {
        let (from, to) = (from.as_ref(), self.make_room(to)?);
        let shell = shell()?;
        Ok(cmd!(shell, "cp --recursive --dereference --no-target-directory {from} {to}")
            .quiet()
            .run()?)
    }

    /// Copies a program with the shared libraries that it needs.
    pub fn program(&self, from: impl AsRef<Path>, to: impl AsRef<Path>) -> Result<()> {
        self.copy(&from, to)?;
        self.libraries_of(from.as_ref())
    }

    /// Copies the shared libraries that a program needs, each to its path on the host.
    pub fn libraries_of(&self, program: &Path) -> Result<()> {
        let shell = shell()?;
        // It fails on static programs, which need none.
        let listing =
            cmd!(shell, "ldd {program}").quiet().ignore_status().ignore_stderr().read()?;
        let libraries = listing.split_whitespace().filter(|word| word.starts_with('/'));
        libraries
            .filter(|library| !self.staged(library).exists())
            .try_for_each(|library| self.copy(library, library))
    }

    /// Writes an executable text file.
    pub fn script(&self, path: impl AsRef<Path>, text: &str) -> Result<()> {
        let path = self.make_room(path)?;
        fs::write(&path, text)?;
        Ok(fs::set_permissions(path, fs::Permissions::from_mode(0o755))?)
    }

    /// Gives the initramfs, which lasts as long as `self`.
    pub fn pack(&self) -> Result<PathBuf> {
        let archive = self.folder.path().join("initramfs.cpio");
        let shell = shell()?;
        shell.change_dir(self.staged("/"));
        let names = cmd!(shell, "find . -print0").quiet().output()?.stdout;
        let cpio =
            cmd!(shell, "cpio --create --null --quiet --format=newc --owner=0:0 -O {archive}");
        cpio.stdin(names).quiet().run()?;
        Ok(archive)
    }

    fn make_room(&self, path: impl AsRef<Path>) -> Result<PathBuf> {
        let staged = self.staged(path);
        fs::create_dir_all(staged.parent().context("a file needs a name")?)?;
        Ok(staged)
    }
}
