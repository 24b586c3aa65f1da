//! Every compiler, linker and C library gives the same stack.

use rootward_tests::{Truth, Workload, variants};

use crate::shipped::{SECONDS, Shipped, layers, record, run, with_inlined_frames};

const COMPILERS: [&str; 2] = ["gcc", "clang-22"];

#[track_caller]
fn assert_true_stack(workload: &Workload) {
    println!("{workload:?}");
    let recording = run(record(), &workload.build());
    recording.assert_exact(&with_inlined_frames(), SECONDS);
    let sample = recording.profile.samples.iter().find(|sample| sample.has("burn")).unwrap();
    for (name, line) in [("inner", 12), ("middle", 13), ("outer", 22), ("entry", 23)] {
        let frame = sample.frames.iter().find(|frame| frame.name == name).unwrap();
        assert!(frame.file.ends_with("/layers.c") && frame.line == line, "{frame:?}");
    }
}

/// Each linker puts another kind first, so that CI, too, sees every kind.
fn assert_linker(linker: &str, kinds: &[&str]) {
    let chosen = ["-B/usr/lib/llvm-22/bin".to_owned(), format!("-fuse-ld={linker}")];
    for compiler in variants(COMPILERS) {
        let linked = layers().compiler(compiler).flags(&chosen);
        let linked = linked.flags(["-ffunction-sections", "-Wl,--gc-sections"]);
        for kind in variants(kinds) {
            assert_true_stack(&linked.clone().flags([kind]));
        }
        let library = linked.clone().flags(["-DLIBRARY"]).library("layers").build();
        assert_true_stack(&linked.flags(["-DCALLER"]).flags([library]));
    }
}

#[test]
fn bfd() {
    assert_linker("bfd", &["-static-pie", "-pie", "-no-pie", "-static"]);
}

#[test]
fn gold_which_links_no_static_pie() {
    assert_linker("gold", &["-no-pie", "-pie", "-static"]);
}

#[test]
fn lld() {
    assert_linker("lld", &["-pie", "-no-pie", "-static", "-static-pie"]);
}

#[test]
fn mold() {
    assert_linker("mold", &["-static", "-pie", "-no-pie", "-static-pie"]);
}

#[test]
fn gcc_and_clang_with_dwarf_4_and_5() {
    for compiler in COMPILERS {
        for version in ["-gdwarf-4", "-gdwarf-5"] {
            assert_true_stack(&layers().compiler(compiler).flags([version]));
        }
    }
}

#[test]
fn link_time_optimization_refers_across_units() {
    let parts = layers().flags(["-DLIBRARY", "-flto", "-c"]).named("layers.o").build();
    assert_true_stack(&layers().flags(["-DCALLER", "-flto"]).flags([parts]));
}

#[test]
fn musl_on_the_main_thread_and_another() {
    for linking in ["-pie", "-static"] {
        let musl = layers().compiler("musl-gcc").flags([linking]);
        assert_true_stack(&musl);
        let truth =
            Truth::thread().then(["in_thread", "entry", "outer", "middle", "inner", "burn"]);
        Shipped::new(&musl.flags(["-DTHREAD"])).record().assert_exact(&truth, SECONDS);
    }
}
