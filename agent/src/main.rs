//! The `rootward` command.

use std::process::ExitCode;

fn main() -> ExitCode {
    #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
    resolve_with_built_in_sources();
    rootward::run()
}

/// A static glibc would load the host's name service modules, and crash if they are of another version.
#[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
fn resolve_with_built_in_sources() {
    use std::ffi::{c_char, c_int};
    unsafe extern "C" {
        fn __nss_configure_lookup(database: *const c_char, sources: *const c_char) -> c_int;
    }
    // SAFETY: both are C strings, and no other thread runs yet.
    unsafe { __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr()) };
}
