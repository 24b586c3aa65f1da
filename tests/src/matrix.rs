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

/// One of JDK 21 to 25 among the machine's own, which need not be the one in `PATH`.
pub fn java_with_virtual_threads() -> Option<PathBuf> {
    let is_such = |jdk: &PathBuf| {
        let release = std::fs::read_to_string(jdk.join("release")).unwrap_or_default();
        (21..=25).any(|version| release.contains(&format!("JAVA_VERSION=\"{version}")))
    };
    let jdks = std::fs::read_dir("/usr/lib/jvm").ok()?.flatten().map(|entry| entry.path());
    jdks.filter(is_such).max().map(|jdk| jdk.join("bin/java"))
}

/// The folders of the versions of Go to try beside the machine's own, listed as in `PATH`.
pub const GO_ROOTS_VARIABLE: &str = "ROOTWARD_GO_ROOTS";
