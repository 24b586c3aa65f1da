//! Functions, files and lines of real code, against llvm-symbolizer and addr2line.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use rootward_tests::{Addresses, CommandExt, Workload};

use crate::shipped::build_id;

#[track_caller]
fn assert_agrees(binary: &Path, debug: &Path) {
    assert_none(&named(binary, debug).disagreements());
}

#[track_caller]
fn named(binary: &Path, debug: &Path) -> Addresses {
    let addresses = Addresses::pick(binary, debug, 4000);
    assert_eq!(addresses.count(), 4000);
    addresses.rootward().succeeds();
    let inlined = addresses.named().count(|sample| sample.frames.len() > 1);
    assert!(inlined > 400, "only {inlined} addresses have inlined frames");
    addresses
}

#[track_caller]
fn assert_none(differences: &[String]) {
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

/// It misnames the inlined functions of C++ that have no linkage name, or two, so this leaves C++ out.
#[test]
fn addr2line_agrees_on_rust() {
    let program = Workload::new("generics.rs").build();
    assert_none(&named(&program, &program).disagreements_with_addr2line());
}

#[test]
fn inlined_functions_without_a_linkage_name_are_qualified() {
    let expected = [
        "(anonymous namespace)::Reader::run(unsigned long, char const*) const",
        "(anonymous namespace)::Value::get() &",
        "(anonymous namespace)::Value::get() &&",
        "(anonymous namespace)::Value::poll() const volatile",
        "(anonymous namespace)::Writer::run((anonymous namespace)::Reader&)",
        "app::load(int)::{lambda at 19:7}::operator()() const",
        "app::load(int)::{lambda at 20:7}::operator()() const",
        "plain",
        "scale(double)",
        "scale(int)",
    ];
    for flag in ["-gdwarf-4", "-gz", "-flto", "-gsplit-dwarf"] {
        let program = Workload::new("local_names.cc").flags([flag]).build();
        let addresses = Addresses::pick(&program, &program, 1000);
        addresses.rootward().succeeds();
        let profile = addresses.named();
        let frames = profile.samples.iter().flat_map(|sample| &sample.frames);
        let inlined: BTreeSet<_> = frames.filter(|it| it.inlined).map(|it| &*it.name).collect();
        assert_eq!(Vec::from_iter(inlined), expected, "{flag}");
    }
}
