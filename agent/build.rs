//! Compiles the library that `--events alloc` preloads. The binary carries it within itself.

use std::path::PathBuf;
use std::process::Command;

/// Without the user's `CFLAGS`, which are for our own binary: the library runs in other programs.
fn link_library(output: &PathBuf, arguments: &[&str]) {
    let compiler = cc::Build::new().cargo_metadata(false).get_compiler();
    let mut command = Command::new(compiler.path());
    command.args(["-shared", "-fPIC", "-nostdlib", "-o"]).arg(output).args(arguments);
    let status = command.status().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(status.success(), "{command:?} failed");
}

fn main() {
    println!("cargo::rerun-if-changed=preload");
    let folder = PathBuf::from(std::env::var_os("OUT_DIR").expect("Cargo sets OUT_DIR"));
    // Before 2.34, glibc has `dlsym` in this library. musl takes the name for its own.
    let libdl = folder.join("libdl.so");
    link_library(&libdl, &["-xc", "/dev/null", "-Wl,-soname,libdl.so.2"]);
    link_library(
        &folder.join("librootward-alloc.so"),
        &[
            "preload/alloc.c",
            "-std=gnu11",
            "-O2",
            "-ffreestanding",
            "-fno-plt",
            "-fno-stack-protector",
            "-fasynchronous-unwind-tables",
            "-Wl,--hash-style=both,--build-id,--eh-frame-hdr,-z,separate-code,-z,now,-z,relro",
            "-Wl,-z,noexecstack,-soname,librootward-alloc.so,--no-as-needed",
            libdl.to_str().expect("the build folder's path is UTF-8"),
        ],
    );
}
