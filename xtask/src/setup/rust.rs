//! A Rust compiler of one exact version, with the sources of its library.

use std::path::PathBuf;

use anyhow::Result;
use xshell::{Shell, cmd};

use super::{conda_package, has_conda};

/// Where the sources lie in a sysroot.
pub const RUST_SOURCES: &str = "lib/rustlib/src";

/// Makes `shell` use Rust `version`, and gives its sysroot.
pub fn rust_with_sources(shell: &Shell, version: &str) -> Result<PathBuf> {
    if !cmd!(shell, "rustc --version").read()?.starts_with(&format!("rustc {version} ")) {
        cmd!(
            shell,
            "rustup toolchain install {version} --profile minimal --component clippy,rust-src"
        )
        .run()?;
        shell.set_var("RUSTUP_TOOLCHAIN", version);
    }
    let sysroot = PathBuf::from(cmd!(shell, "rustc --print sysroot").read()?);
    let sources = sysroot.join(RUST_SOURCES);
    if !sources.exists() {
        eprintln!(
            "Missing: the sources of Rust's library. Installing them in {}",
            sources.display()
        );
        if has_conda() {
            // They must lie in the sysroot: anywhere else, Cargo hashes their path into every symbol.
            let packaged = conda_package("rust-src", version)?.join(RUST_SOURCES);
            cmd!(shell, "cp --recursive --no-target-directory {packaged} {sources}").run()?;
        } else {
            cmd!(shell, "rustup component add rust-src").run()?;
        }
    }
    Ok(sysroot)
}
