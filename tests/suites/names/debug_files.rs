//! Each way to ship debug information apart from a stripped program.

use std::collections::BTreeSet;

use rootward_tests::{Truth, Workload, repository};

use crate::shipped::{
    SECONDS, Shipped, assert_nameless, layers, record, run, with_inlined_frames, with_symbols_only,
};

fn linked_to(name: &str) -> String {
    format!(
        "objcopy --only-keep-debug app {name}; strip app; objcopy --add-gnu-debuglink={name} app"
    )
}

fn without_id() -> Workload {
    layers().flags(["-Wl,--build-id=none"])
}

#[test]
fn by_build_id_plain_and_compressed() {
    let shipped = Shipped::split_into(&layers(), "debug");
    for method in ["none", "zlib", "zstd"] {
        let debug = shipped.by_id("debug");
        shipped.shell(&format!("objcopy --compress-debug-sections={method} {debug}"));
        shipped.record_with("debug").assert_exact(&with_inlined_frames(), SECONDS);
    }
}

#[test]
fn by_link_with_names_of_each_length_and_only_a_checksum() {
    for name in ["a.dbg", "ab.dbg", ".debug/abc.dbg", "abcd.dbg"] {
        let shipped = Shipped::new(&without_id());
        shipped.shell("mkdir .debug").shell(&linked_to(name));
        shipped.record().assert_exact(&with_inlined_frames(), SECONDS);
    }
}

#[test]
fn a_stale_file_is_never_used() {
    for workload in [layers(), without_id()] {
        let other = workload.clone().flags(["-DTHREAD"]).build();
        let shipped = Shipped::new(&workload);
        shipped.shell(&linked_to("app.debug"));
        shipped.shell(&format!("objcopy --only-keep-debug {} app.debug", other.display()));
        assert_nameless(&shipped.record());
    }
    let shipped = Shipped::split_into(&layers(), "debug");
    std::fs::copy(layers().flags(["-DTHREAD"]).build(), shipped.path(&shipped.by_id("debug")))
        .unwrap();
    assert_nameless(&shipped.record_with("debug"));
}

#[test]
fn a_link_to_itself_leaves_the_symbols() {
    let shipped = Shipped::new(&layers());
    shipped.shell("strip --strip-debug app; objcopy --add-gnu-debuglink=app app");
    shipped.record().assert_exact(&with_symbols_only(), SECONDS);
}

#[test]
fn unwind_information_that_only_the_debug_file_has() {
    let shipped =
        Shipped::split_into(&layers().flags(["-fno-asynchronous-unwind-tables"]), "debug");
    shipped.record_with("debug").assert_exact(&with_inlined_frames(), SECONDS);
}

#[test]
fn dwz_moves_the_inlined_functions_to_a_shared_file() {
    for form in ["", "--dwarf-5"] {
        let shipped = Shipped::new(&layers());
        shipped.shell(&format!("cp app twin; dwz {form} -m shared.debug -M shared.debug app twin"));
        shipped.shell(&linked_to("app.debug"));
        shipped.record().assert_exact(&with_inlined_frames(), SECONDS);
        shipped.shell("rm shared.debug").record().assert_exact(&with_symbols_only(), SECONDS);
    }
}

#[test]
fn split_dwarf_in_objects_and_in_a_package() {
    let source = repository().join("tests/workloads/layers.c");
    for (compiler, packer) in [
        ("gcc -gdwarf-4", "dwp"),
        ("gcc -gdwarf-5", ""),
        ("clang-22 -gdwarf-4", "llvm-dwp-22"),
        ("clang-22 -gdwarf-5", "llvm-dwp-22"),
    ] {
        println!("{compiler}");
        let compile =
            format!("{compiler} -O2 -gsplit-dwarf -ffunction-sections -c {}", source.display());
        let shipped = Shipped::new(&layers());
        shipped.shell(&format!(
            "{compile} -DCALLER -o a.o; {compile} -DLIBRARY -o b.o; gcc a.o b.o -o app"
        ));
        shipped
            .shell(&linked_to("app.debug"))
            .record()
            .assert_exact(&with_inlined_frames(), SECONDS);
        if packer.is_empty() {
            shipped.shell("cp a.dwo b.dwo").record().assert_exact(&with_symbols_only(), SECONDS);
        } else {
            shipped.shell(&format!("{packer} -o app.dwp a.dwo b.dwo; rm a.dwo b.dwo"));
            shipped.record().assert_exact(&with_inlined_frames(), SECONDS);
        }
    }
}

#[test]
fn mini_debug_info() {
    let shipped = Shipped::new(&layers());
    shipped.shell("objcopy --only-keep-debug app mini; strip --strip-debug mini; xz mini");
    shipped.shell("strip app; objcopy --add-section .gnu_debugdata=mini.xz app");
    shipped.record().assert_exact(&with_symbols_only(), SECONDS);
}

#[test]
fn a_stripped_function_has_one_name_which_is_not_its_neighbours() {
    let library = layers().flags(["-DLIBRARY", "-fno-toplevel-reorder"]).library("layers");
    let listing = std::process::Command::new("nm").arg(library.build()).output().unwrap().stdout;
    let listing = String::from_utf8(listing).unwrap();
    let [outer, burn] = [" t outer", " t burn"].map(|symbol| {
        let start = listing.lines().find_map(|line| line.strip_suffix(symbol)).unwrap();
        format!("liblayers.so+0x{}", start.trim_start_matches('0'))
    });
    let program = layers().flags(["-DCALLER"]).flags([library.flags(["-s"]).build()]);
    let recording = run(record(), &program.build());
    recording.assert_exact(&Truth::main().then(["entry", &outer, &burn]), SECONDS);
    let frames = recording.profile.samples.iter().flat_map(|sample| &sample.frames);
    let names: BTreeSet<_> = frames.map(|frame| frame.name.as_str()).collect();
    assert!(!names.contains("exported_neighbour"), "{names:?}");
}
