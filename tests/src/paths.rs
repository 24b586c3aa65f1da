//! Where the binary under test, the fixtures and the built workloads are.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use tempfile::TempDir;

/// Names the binary under test, in place of the one that `cargo build` leaves.
pub const BINARY_VARIABLE: &str = "ROOTWARD_BIN";
/// Names the folder in which built workloads are kept.
pub const WORKLOADS_VARIABLE: &str = "ROOTWARD_WORKLOADS";

/// The top of the checkout.
pub fn repository() -> PathBuf {
    // Cargo sets the variable at run time too, which stays right when checkouts share a build folder.
    static PACKAGE: LazyLock<OsString> = LazyLock::new(|| {
        env::var_os("CARGO_MANIFEST_DIR").unwrap_or_else(|| env!("CARGO_MANIFEST_DIR").into())
    });
    Path::new(&*PACKAGE).parent().expect("packages lie inside the checkout").to_owned()
}

/// A file under `tests/data`.
pub fn data(name: &str) -> PathBuf {
    repository().join("tests/data").join(name)
}

/// The binary under test.
pub fn rootward_path() -> PathBuf {
    let path =
        env::var_os(BINARY_VARIABLE).map_or_else(|| build_folder().join("rootward"), PathBuf::from);
    assert!(
        path.is_file(),
        "{} is missing: run `cargo build`, or set {BINARY_VARIABLE}",
        path.display()
    );
    path
}

/// The binary under test, kept from what the developer's shell would have it contact or become.
pub fn rootward() -> Command {
    let mut command = Command::new(rootward_path());
    for variable in ["DEBUGINFOD_URLS", "SUDO_UID", "SUDO_GID", "SUDO_USER"] {
        command.env_remove(variable);
    }
    for (variable, _) in env::vars_os() {
        let name = variable.to_string_lossy().to_ascii_uppercase();
        if name.starts_with("ROOTWARD_") || name.ends_with("_PROXY") {
            command.env_remove(variable);
        }
    }
    command
}

/// An empty folder, removed when dropped.
pub fn scratch() -> TempDir {
    TempDir::with_prefix("rootward-test-").expect("cannot make a temporary folder")
}

pub(crate) fn built_workloads() -> PathBuf {
    env::var_os(WORKLOADS_VARIABLE).map_or_else(|| build_folder().join("workloads"), PathBuf::from)
}

/// `target/debug` or its like, whether we are a test or a binary.
fn build_folder() -> PathBuf {
    let mut folder = env::current_exe().expect("cannot find the running program");
    folder.pop();
    if folder.ends_with("deps") {
        folder.pop();
    }
    folder
}
