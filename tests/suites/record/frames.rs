//! Frames that are hard to leave.

use rootward_tests::{Record, Recording, Sample, Truth, Workload};

const SECONDS: f64 = 1.0;

fn record(mode: &str) -> Recording {
    let program = Workload::new("odd_frames.c").with_source("odd_frames.S").build();
    Record::new().command(program, &[mode, &SECONDS.to_string()]).run()
}

#[track_caller]
fn assert_crossed(mode: &str) {
    record(mode).assert_exact(&Truth::main().then([mode, "payload", "burn"]), SECONDS);
}

/// Asserts that the payload's samples all begin with `names`.
#[track_caller]
fn assert_all_begin(recording: &Recording, label: &str, names: &[&str]) {
    let is_right = |s: &Sample| s.names().starts_with(names) && s.label("stack") == label;
    let right = recording.profile.count(is_right);
    recording.assert_share_of_due(right, 0.9, SECONDS);
    let wrong = recording.profile.count(|sample| sample.has("burn") && !is_right(sample));
    assert_eq!(wrong, 0, "{}", recording.describe());
}

#[test]
fn a_function_that_ends_in_a_call() {
    let truth = Truth::main().then(["ends_in_call", "never_returns", "payload", "burn"]);
    record("ends_in_call").assert_exact(&truth, SECONDS);
}

#[test]
fn a_realigned_frame() {
    assert_crossed("realigned");
}

#[test]
fn a_frame_counted_from_another_register() {
    assert_crossed("counts_from_r12");
}

#[test]
fn a_frame_whose_address_is_in_memory() {
    assert_crossed("keeps_sp_in_memory");
}

#[test]
fn a_frame_larger_than_any_copy() {
    assert_crossed("huge_frame");
}

#[test]
fn assembly_without_cfi_is_left_by_its_frame_pointer() {
    assert_crossed("bare_with_frame_pointer");
}

#[test]
fn assembly_without_cfi_does_not_inherit_its_neighbours_rule() {
    let names = ["[truncated: no unwind info]", "bare_with_decoy", "payload"];
    assert_all_begin(&record("bare_with_decoy"), "truncated", &names);
}

#[test]
fn wrong_cfi_is_overruled_by_the_code_and_never_makes_a_root() {
    assert_crossed("wrong_cfi");
    let names = ["[truncated: unknown code]", "wrong_cfi_without_exit", "payload"];
    assert_all_begin(&record("wrong_cfi_without_exit"), "truncated", &names);
}

#[test]
fn a_fiber_on_a_dirty_stack_gets_no_invented_caller() {
    let recording = record("fiber");
    let truth = Truth::default().library(1..=1).then(["fiber_body", "payload", "burn"]);
    recording.assert_exact(&truth, SECONDS);
}

#[test]
fn a_page_that_is_not_resident_is_given_as_the_reason() {
    let names = ["[truncated: page not resident]"];
    assert_all_begin(&record("hole"), "truncated", &names);
}

#[test]
fn a_32_bit_process_is_counted_under_its_name() {
    let program = Workload::new("spin32.S").flags(["-m32", "-nostdlib", "-static"]).build();
    let recording = Record::new().args(["-d", "1s"]).command(program, &[]).run();
    let is_plain = |sample: &Sample| sample.user_names() == ["[truncated: 32-bit process]"];
    let plain = recording.profile.count(|s| is_plain(s) && s.label("process") == "spin32");
    let other = recording.profile.count(|s| !is_plain(s) && !s.has("[exec]") && !s.has("[exit]"));
    assert!(plain > 0 && other == 0, "{}", recording.describe());
}
