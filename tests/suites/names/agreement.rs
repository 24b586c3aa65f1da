//! Functions, files and lines of real code, against llvm-symbolizer.

use std::path::Path;
use std::process::Command;

use rootward_tests::{Addresses, CommandExt, Workload};

use crate::shipped::build_id;

#[track_caller]
fn assert_agrees(binary: &Path, debug: &Path) {
    let addresses = Addresses::pick(binary, debug, 4000);
    assert_eq!(addresses.count(), 4000);
    addresses.rootward().succeeds();
    let inlined = addresses.named().count(|sample| sample.frames.len() > 1);
    assert!(inlined > 400, "only {inlined} addresses have inlined frames");
    let differences = addresses.disagreements();
    let shown = differences[..differences.len().min(10)].join("\n");
    assert!(differences.is_empty(), "{} differ:\n{shown}", differences.len());
}

#[test]
fn glibc_with_its_compressed_debug_file() {
    let libc = Command::new("gcc").arg("-print-file-name=libc.so.6").succeeds().stdout;
    let libc = Path::new(libc.trim());
    let id = build_id(libc);
    assert_agrees(
        libc,
        format!("/usr/lib/debug/.build-id/{}/{}.debug", &id[..2], &id[2..]).as_ref(),
    );
}

#[test]
fn rusts_standard_library() {
    let program = Workload::new("generics.rs").build();
    assert_agrees(&program, &program);
}

#[test]
fn the_cpp_library_as_gcc_and_clang_inline_it() {
    for compiler in ["g++", "clang++-22"] {
        let library =
            Workload::new("containers.cc").compiler(compiler).library("containers").build();
        assert_agrees(&library, &library);
    }
}
