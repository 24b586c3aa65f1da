//! Compiles the library that `--events alloc` preloads. The binary carries it within itself.

use std::path::PathBuf;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=preload");
    let folder = PathBuf::from(std::env::var_os("OUT_DIR").expect("Cargo sets OUT_DIR"));
    // Without the user's `CFLAGS`, which are for our own binary: the library runs in other programs.
    let mut command = Command::new(cc::Build::new().cargo_metadata(false).get_compiler().path());
    command.args(["preload/alloc.c", "-o"]).arg(folder.join("librootward-alloc.so"));
    command.args(["-shared", "-fPIC", "-nostdlib", "-ffreestanding", "-std=gnu11", "-O2"]);
    command.args(["-fno-plt", "-fno-stack-protector", "-fasynchronous-unwind-tables"]);
    command.arg("-Wl,--hash-style=both,--build-id,--eh-frame-hdr,-soname,librootward-alloc.so");
    command.arg("-Wl,-z,separate-code,-z,now,-z,relro,-z,noexecstack");
    // Before 2.34, glibc has `dlsym` there. Unlike a library that is needed, this one may be missing.
    command.arg("-Wl,--auxiliary=libdl.so.2");
    let status = command.status().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(status.success(), "{command:?} failed");
}
