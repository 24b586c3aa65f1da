//! Tests that run on one version of a tool in CI, and on all under `cargo xtask matrix`.

/// Set while every version is to be tried.
pub const MATRIX_VARIABLE: &str = "ROOTWARD_MATRIX";

/// The first of `all`, or every one under `cargo xtask matrix`.
pub fn variants<T>(all: impl IntoIterator<Item = T>) -> impl Iterator<Item = T> {
    all.into_iter().take(if std::env::var_os(MATRIX_VARIABLE).is_some() { usize::MAX } else { 1 })
}
