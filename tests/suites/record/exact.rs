//! Programs whose true stack is known, from a cold start.

use std::collections::BTreeSet;
use std::path::Path;

use rootward_tests::{Record, Truth, Workload, assert_within, in_guest};

use crate::deep;

fn assert_deep(program: &Path, depth: usize, flags: &[&str]) {
    let recording = Record::new().args(flags).command(program, &[&depth.to_string(), "1.5"]).run();
    recording.assert_exact(&deep(depth), 1.5);
}

#[test]
fn host_split_shows_each_share_and_the_inlined_frame() {
    let recording = Record::new().command(Workload::new("split.c").build(), &["2"]).run();
    let all = recording.profile.count(|_| true) as f64;
    let truths = ["half", "third", "fifth"].map(|function| Truth::main().then([function, "burn"]));
    recording.assert_never_wrong(&truths.each_ref());
    for (truth, percent) in truths.iter().zip([50.0, 30.0, 20.0]) {
        let found = recording.profile.count(|sample| truth.matches(sample)) as f64 / all * 100.0;
        assert_within!(found, percent - 3.0..=percent + 3.0, "{truth:?}\n{}", recording.describe());
    }
    let frames = recording.profile.samples.iter().flat_map(|sample| &sample.frames);
    let fifth = frames.into_iter().find(|frame| frame.name == "fifth").unwrap();
    assert!(fifth.inlined && fifth.file.ends_with("split.c") && fifth.line == 7, "{fifth:?}");
}

#[test]
fn host_100_frames() {
    assert_deep(&Workload::new("deep.c").build(), 100, &[]);
}

#[test]
fn the_kernel_walks_900_frames() {
    let program = Workload::new("deep.c").build();
    let recording = Record::new().command(program, &["900", "2"]).run();
    recording.assert_exact(&deep(900), 2.0);
    let (walked, taken) = (recording.counted("finished_in_kernel"), recording.counted("taken"));
    let least = if in_guest() { 0.3 } else { 0.9 };
    assert_within!(walked, least * taken as f64.., "{}", recording.describe());
}

#[test]
fn the_copy_path_serves_alone() {
    let program = Workload::new("deep.c").build();
    let recording = Record::new().args(["--no-kernel-walk"]).command(program, &["100", "1"]).run();
    recording.assert_exact(&deep(100), 1.0);
    let walked = recording.profile.count(|sample| sample.has("[exit]") || sample.has("[exec]"));
    assert_eq!(recording.counted("finished_in_kernel"), walked, "{}", recording.describe());
}

#[test]
fn host_100_frames_of_4_kib() {
    assert_deep(&Workload::new("deep.c").flags(["-DFRAME_BYTES=4096"]).build(), 100, &[]);
}

#[test]
fn four_thousand_frames_of_512_bytes() {
    assert_deep(&Workload::new("deep.c").flags(["-DFRAME_BYTES=512"]).build(), 4000, &[]);
}

#[test]
fn host_a_walk_of_over_a_thousand_pages_goes_on_as_a_copy() {
    let program = Workload::new("deep.c").flags(["-DFRAME_BYTES=4096"]).build();
    let recording = Record::at(199).command(program, &["1100", "1"]).run();
    recording.assert_never_wrong(&[&deep(1100)]);
    let whole = recording.profile.count(|s| deep(1100).matches(s));
    recording.assert_share_of_due(whole, 0.8, 1.0);
    assert!(recording.counted("finished_in_kernel") < whole / 10, "{}", recording.describe());
}

#[test]
fn host_deeper_than_the_kernel_walks() {
    assert_deep(&Workload::new("deep.c").build(), 6000, &["--max-depth", "10000"]);
}

#[test]
fn host_static_binary_without_an_eh_frame_header() {
    let flags = ["-static", "-Wl,--no-eh-frame-hdr"];
    assert_deep(&Workload::new("deep.c").flags(flags).build(), 100, &[]);
}

#[test]
fn host_only_debug_frame() {
    let flags = ["-fno-asynchronous-unwind-tables"];
    assert_deep(&Workload::new("deep.c").flags(flags).build(), 100, &[]);
}

#[test]
fn host_frame_pointers_and_no_cfi() {
    let flags = ["-g0", "-fno-asynchronous-unwind-tables", "-fno-omit-frame-pointer"];
    assert_deep(&Workload::new("deep.c").flags(flags).build(), 100, &[]);
}

#[test]
fn host_three_million_cfi_rows() {
    assert_deep(&Workload::new("deep.c").with_source("many_rows.S").build(), 100, &[]);
}

#[test]
fn host_cpp() {
    let recording = Record::new().command(Workload::new("templates.cc").build(), &["1.5"]).run();
    let repeat = [2, 1, 0].map(|n| format!("shop::repeat<{n}, shop::Job>(shop::Job const&)"));
    let truth =
        Truth::main().then(["shop::Till::total(double)"]).then(repeat.iter().map(String::as_str));
    recording.assert_exact(&truth.then(["shop::Job::operator()() const", "burn(double)"]), 1.5);
}

#[test]
fn host_rust() {
    let recording = Record::new().command(Workload::new("generics.rs").build(), &["1.5"]).run();
    let truth = Truth::main().library(1..=30).then(["generics::main"]);
    let truth = truth.times("generics::descend", 20).then(["generics::Job::run", "generics::burn"]);
    recording.assert_exact(&truth, 1.5);
}

#[test]
fn many_threads_each_under_its_name() {
    let recording = Record::new().command(Workload::new("threads.c").build(), &["40", "3"]).run();
    recording.assert_exact(&Truth::thread().then(["work", "burn"]), 3.0);
    let working = recording.profile.samples.iter().filter(|sample| sample.has("burn"));
    let threads: BTreeSet<_> = working.map(|it| (it.label("thread"), it.label("tid"))).collect();
    let (names, tids): (BTreeSet<_>, BTreeSet<_>) = threads.iter().copied().unzip();
    assert!(names.iter().all(|name| name.starts_with("worker-")), "{threads:?}");
    assert!(names.len() == threads.len() && tids.len() == threads.len(), "{threads:?}");
    // The samples that a guest must take are the share of a quarter of the threads at least.
    assert_within!(threads.len(), if in_guest() { 10.0.. } else { 40.0.. }, "{threads:?}");
}

#[test]
fn host_a_pool_of_one_block_gives_no_wrong_frame() {
    assert_deep(&Workload::new("deep.c").build(), 100, &["--rule-blocks", "1"]);
}
