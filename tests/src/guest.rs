//! Running under `cargo xtask vm`.
//!
//! A guest has no compiler. So its tests first run on the host with [`PREPARE_VARIABLE`] set, and
//! each stops where it would start a process or touch the kernel. A test that runs in guests must
//! therefore build all its workloads before it does anything else.

use std::{env, panic};

/// Set inside a guest, and only there.
pub const GUEST_VARIABLE: &str = "ROOTWARD_GUEST";
/// Set while tests run only to build their workloads.
pub const PREPARE_VARIABLE: &str = "ROOTWARD_PREPARE";

/// Whether the CPU is emulated: slow, and with timers that skip beats.
pub fn in_guest() -> bool {
    env::var_os(GUEST_VARIABLE).is_some()
}

/// Guards a test that samples the whole host or changes the kernel's settings.
pub fn require_guest() {
    stop_if_preparing();
    assert!(in_guest(), "this test changes the whole machine: run it with `cargo xtask vm`");
}

pub(crate) fn stop_if_preparing() {
    if env::var_os(PREPARE_VARIABLE).is_some() {
        // Unlike `panic!`, this prints nothing.
        panic::resume_unwind(Box::new(()));
    }
}
