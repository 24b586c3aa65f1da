//! Tests that run on one version of a tool in CI, and on all under `cargo xtask matrix`.

use std::path::PathBuf;

/// Set while every version is to be tried.
pub const MATRIX_VARIABLE: &str = "ROOTWARD_MATRIX";

/// The first of `all`, or every one under `cargo xtask matrix`.
pub fn variants<T>(all: impl IntoIterator<Item = T>) -> impl Iterator<Item = T> {
    all.into_iter().take(if std::env::var_os(MATRIX_VARIABLE).is_some() { usize::MAX } else { 1 })
}

/// Names the variable that lists a runtime's further interpreters, as `PATH` lists folders.
pub fn interpreters_variable(runtime: &str) -> String {
    format!("{MATRIX_VARIABLE}_{}", runtime.to_uppercase())
}

/// `usual`, and the others that `cargo xtask matrix` has installed.
pub fn interpreters(runtime: &str, usual: &str) -> impl Iterator<Item = PathBuf> + use<> {
    let others = std::env::var_os(interpreters_variable(runtime));
    let others: Vec<_> = others.iter().flat_map(std::env::split_paths).collect();
    std::iter::once(usual.into()).chain(others)
}

/// The folders of the versions of Go to try beside the machine's own, listed as in `PATH`.
pub const GO_ROOTS_VARIABLE: &str = "ROOTWARD_GO_ROOTS";
