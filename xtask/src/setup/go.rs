//! Other versions of Go, from its module proxy.

use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use rootward_tests::MATRIX_VARIABLE;
use xshell::{Shell, cmd};

use super::cached;
use crate::workspace::shell;

/// The newest comes first. Between them they have every layout of Go's tables.
const VERSIONS: [&str; 13] = [
    "1.27.5", "1.25.14", "1.23.12", "1.21.13", "1.20.14", "1.18.10", "1.17.13", "1.16.15",
    "1.15.15", "1.12.17", "1.11.13", "1.8.7", "1.4.3",
];

/// The newest, or all under `cargo xtask matrix`, listed as in `PATH`.
pub fn go_roots(tests: &Shell) -> Result<OsString> {
    let count = if tests.var_os(MATRIX_VARIABLE).is_some() { VERSIONS.len() } else { 1 };
    let roots: Result<Vec<_>> = VERSIONS[..count].iter().map(|version| go_root(version)).collect();
    Ok(std::env::join_paths(roots?)?)
}

fn go_root(version: &str) -> Result<PathBuf> {
    cached(&format!("go-{version}"), |folder| {
        let (shell, modules) = (shell()?, folder.with_file_name("modules"));
        let module = format!("golang.org/toolchain@v0.0.1-go{version}.linux-amd64");
        cmd!(shell, "go mod download -modcacherw {module}").env("GOMODCACHE", &modules).run()?;
        fs::rename(modules.join(module), folder)?;
        // A module's files have no modes.
        Ok(cmd!(shell, "chmod -R +x {folder}/bin {folder}/pkg/tool").run()?)
    })
}
