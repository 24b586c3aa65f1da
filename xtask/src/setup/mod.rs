//! Saying what a task lacks, and installing it.

mod apt;
mod go;
mod rust;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
pub use apt::{debian_packages, real_package, unpack_debian_package};
pub use go::go_roots;
pub use rust::{RUST_SOURCES, rust_with_sources};
use xshell::cmd;

use crate::workspace::{cache_dir, shell};

/// The folder `name` of the cache. If it is missing, `make` fills it, and a failure leaves nothing.
pub fn cached(name: &str, make: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let cache = cache_dir()?;
    let folder = cache.join(name);
    if !folder.exists() {
        eprintln!("Missing: {name}. Installing it in {}", cache.display());
        fs::create_dir_all(&cache)?;
        let staging = tempfile::tempdir_in(&cache)?;
        let staged = staging.path().join(name);
        make(&staged).with_context(|| format!("cannot install {name}"))?;
        fs::rename(staged, &folder)?;
    }
    Ok(folder)
}

/// Installs a Debian package, unless its `program` is on PATH already, from wherever.
pub fn program_or_package(program: &str, package: &str) -> Result<()> {
    if which::which(program).is_ok() { Ok(()) } else { debian_packages(&[package]) }
}

/// Chromium, Firefox and the packages that drive them, for the HTML page.
pub fn browser() -> Result<()> {
    debian_packages(&["chromium", "firefox-esr", "fonts-dejavu-core"])?;
    node_packages("tests/browser")
}

/// Those that the folder's lock file lists.
pub fn node_packages(folder: &str) -> Result<()> {
    program_or_package("npm", "npm")?;
    let shell = shell()?;
    shell.change_dir(folder);
    Ok(cmd!(shell, "npm ci --ignore-scripts --no-audit --no-fund").run()?)
}

/// A program written in Rust that Debian lacks: conda-forge's build if we can, else one of our own.
pub fn rust_program(name: &str, version: &str) -> Result<PathBuf> {
    let build = |folder: &Path| {
        let shell = shell()?;
        Ok(cmd!(shell, "cargo install --locked {name}@{version} --root {folder}").run()?)
    };
    let prefix = if has_conda() {
        conda_package(name, version)
    } else {
        cached(&format!("{name}-{version}"), build)
    };
    Ok(prefix?.join("bin").join(name))
}

/// conda-forge's packages with their dependencies. They are made where they stay, since they hold
/// their own path.
pub fn conda_environment(name: &str, packages: &[String]) -> Result<PathBuf> {
    let folder = cache_dir()?.join(name);
    let done = folder.join("conda-meta/done");
    if !done.exists() {
        anyhow::ensure!(has_conda(), "{name} comes from conda-forge: install micromamba");
        let shell = shell()?;
        let create = cmd!(shell, "micromamba create --quiet --yes --channel conda-forge");
        create.arg("--prefix").arg(&folder).args(packages).run()?;
        shell.write_file(done, "")?;
    }
    Ok(folder)
}

pub fn helm() -> Result<PathBuf> {
    Ok(conda_package("kubernetes-helm", "4.2.0")?.join("bin/helm"))
}

fn has_conda() -> bool {
    which::which("micromamba").is_ok()
}

/// One conda-forge package, without its dependencies.
pub fn conda_package(name: &str, version: &str) -> Result<PathBuf> {
    cached(&format!("{name}-{version}"), |folder| {
        let shell = shell()?;
        let create = cmd!(shell, "micromamba create --quiet --yes --no-deps --channel conda-forge");
        Ok(create.arg("--prefix").arg(folder).arg(format!("{name}={version}")).run()?)
    })
}
