//! The checkout, its build folders, and the one optimized build that all tasks share.

use std::env;
use std::ffi::OsStr;
use std::path::PathBuf;

use anyhow::{Context, Result};
use rootward_tests::BINARY_VARIABLE;
pub use rootward_tests::repository as root;
use xshell::{Cmd, Shell, cmd};

/// A shell at the top of the checkout.
pub fn shell() -> Result<Shell> {
    let shell = Shell::new()?;
    shell.change_dir(root());
    Ok(shell)
}

/// Cargo's build folder.
pub fn target_dir() -> PathBuf {
    root().join(env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into()))
}

/// Where fetched tools and kernels are kept, for all checkouts.
pub fn cache_dir() -> Result<PathBuf> {
    let caches = env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(env::home_dir()?.join(".cache")));
    Ok(caches.context("there is no home folder to keep tools in")?.join("rootward"))
}

/// The optimized, statically linked `rootward` that tests, guests, benchmarks and packages use.
/// It is built unless `ROOTWARD_BIN` names another.
pub fn release_binary() -> Result<PathBuf> {
    if let Some(chosen) = env::var_os(BINARY_VARIABLE) {
        return Ok(std::path::absolute(chosen)?);
    }
    let shell = shell()?;
    // The flag reaches only the last link, so all that comes before is shared with `cargo build --release`.
    cmd!(
        shell,
        "cargo rustc --release --package rootward --bin rootward -- -C target-feature=+crt-static"
    )
    .run()?;
    Ok(target_dir().join("release/rootward"))
}

pub fn is_root() -> bool {
    // SAFETY: `geteuid` takes nothing and cannot fail.
    unsafe { libc::geteuid() == 0 }
}

/// A command as root, with the shell's variables. Leading words `KEY=VALUE` set more.
pub fn as_root(shell: &Shell, words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Cmd<'_> {
    if is_root() {
        return shell.cmd("env").args(words);
    }
    // sudo replaces PATH even when asked to keep the rest.
    let path = shell.var("PATH").unwrap_or_default();
    cmd!(shell, "sudo --preserve-env env PATH={path}").args(words)
}
