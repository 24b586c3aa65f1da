//! Stripped Go programs, alone and with C.

use std::process::Command;

use rootward_tests::{
    CommandExt, GO_ROOTS_VARIABLE, Recording, Truth, Workload, assert_within, repository, scratch,
};

use crate::shipped::{SECONDS, record};

const INTO_BURN: [&str; 3] = ["main.outer", "main.inlined", "main.burn"];

fn run(workload: &Workload, mode: &str) -> Recording {
    record().command(workload.build(), &[mode, &SECONDS.to_string()]).run()
}

fn pure() -> Workload {
    Workload::new("gopher").env("CGO_ENABLED", "0").flags(["-ldflags=-s -w"])
}

/// Only C's functions need the symbol table.
fn with_c() -> Workload {
    Workload::new("gopher").env("CGO_ENABLED", "1").flags(["-ldflags=-w"])
}

/// A copy holds only one of the two stacks, so the samples before the kernel has its rules are
/// completed by repair.
#[track_caller]
fn assert_across_stacks(mode: &str, truth: &Truth) {
    let recording = run(&with_c(), mode);
    recording.assert_never_wrong(&[truth]);
    let exact = recording.profile.count(|sample| truth.matches(sample));
    let whole = recording.profile.count(|sample| truth.matches(sample) && sample.is_whole());
    recording.assert_share_of_due(exact, 0.97, SECONDS);
    assert_within!(whole, 0.5 * exact as f64.., "{}", recording.describe());
}

fn main_goroutine() -> Truth {
    Truth::root("runtime.goexit").then(["runtime.main", "main.main"])
}

#[test]
fn a_stripped_program_has_inlined_frames_and_lines() {
    let stripped_with_c = with_c().flags(["-ldflags=-s -w"]);
    let pie = stripped_with_c.clone().flags(["-buildmode=pie"]);
    let by_lld =
        pie.clone().flags(["-ldflags=-s -w -extldflags '-B/usr/lib/llvm-22/bin -fuse-ld=lld'"]);
    for workload in [pure(), stripped_with_c, pie, by_lld] {
        let recording = run(&workload, "plain");
        recording.assert_exact(&main_goroutine().then(INTO_BURN), SECONDS);
        let mut frames = recording.profile.samples.iter().flat_map(|sample| &sample.frames);
        let frame = frames.find(|frame| frame.name == "main.inlined").unwrap();
        assert!(frame.inlined && frame.file.ends_with("main.go") && frame.line == 43, "{frame:?}");
    }
}

#[test]
fn other_versions_of_go_have_them_too() {
    let own = || Command::new("go").args(["env", "GOROOT"]).succeeds().stdout.trim().into();
    let roots = std::env::var_os(GO_ROOTS_VARIABLE).unwrap_or_else(own);
    for root in std::env::split_paths(&roots) {
        let folder = scratch();
        let (program, mut build) =
            (folder.path().join("gopher"), Command::new(root.join("bin/go")));
        build.envs([("GOFLAGS", ""), ("GOENV", "off"), ("CGO_ENABLED", "0")]).env("GOROOT", &root);
        build.args(["build", "-ldflags=-s -w", "-o"]).arg(&program).current_dir(&folder);
        build.arg(repository().join("tests/workloads/gopher/main.go")).succeeds();
        let recording = record().command(&program, &["plain", &SECONDS.to_string()]).run();
        eprintln!("{}", root.display());
        recording.assert_exact(&main_goroutine().then(INTO_BURN), SECONDS);
        let frames = recording.profile.samples.iter().flat_map(|sample| &sample.frames);
        for (name, line) in [("main.inlined", 43), ("main.outer", 46)] {
            let frame = frames.clone().find(|frame| frame.name == name).unwrap();
            assert!(frame.file.ends_with("main.go") && frame.line == line, "{frame:?}");
        }
    }
}

#[test]
fn work_on_the_system_stack_goes_on_into_the_goroutine() {
    let recording = record().command(pure().build(), &["garbage", "1"]).run();
    let profile = &recording.profile;
    let whole = profile.count(|sample| sample.is_whole());
    assert_within!(whole, 0.99 * profile.count(|_| true) as f64.., "{}", recording.describe());
    let truth = main_goroutine().then(["main.garbage"]);
    let switched =
        profile.count(|sample| sample.has("runtime.systemstack") && truth.matches(sample));
    assert_within!(switched, 11.0.., "{}", recording.describe());
}

#[test]
fn from_go_into_c() {
    let truth = main_goroutine().then(["main.intoC"]).library(3..=5).then(["into_c", "burn"]);
    assert_across_stacks("into-c", &truth);
}

#[test]
fn from_go_through_c_back_into_go() {
    let truth = main_goroutine().then(["main.throughC"]).library(3..=5).then(["through_c"]);
    let truth = truth.library(4..=8).then(["main.backInGo"]).then(INTO_BURN);
    assert_across_stacks("through-c", &truth);
}

#[test]
fn from_a_thread_of_c_into_go() {
    let truth = Truth::thread().then(["start", "through_c"]).library(4..=8);
    assert_across_stacks("c-thread", &truth.then(["main.backInGo"]).then(INTO_BURN));
}
