//! Generated code of every shape gets its true callers or none, wherever it lies.

use std::process::Command;

use rootward_tests::{
    CommandExt as _, Record, Recording, Sample, Truth, Workload, assert_within, in_guest,
};

/// Generated code must be read while its process lives, and an emulated agent is slow to get there.
fn seconds() -> f64 {
    if in_guest() { 3.0 } else { 0.5 }
}

/// A script that puts the program in a `/tmp` of its own.
fn install() -> String {
    let program = Workload::new("shapes.c").with_source("shapes.S").flags(["-rdynamic"]).build();
    let copy = "cat <&3 > /tmp/shapes; chmod +x /tmp/shapes";
    format!("exec 3< {}; mount -t tmpfs none /tmp; {copy}", program.display())
}

/// In a mount namespace, so that its files go with it.
fn record(function: &str, home: &str) -> Recording {
    let script = format!("{}; exec /tmp/shapes {function} {home} {}", install(), seconds());
    Record::new().command("unshare", &["-m", "sh", "-ec", &script]).run()
}

/// The share of the samples in `calls`, which call each other, that have their true stack. The
/// others must admit to being cut.
#[track_caller]
fn true_share(recording: &Recording, calls: &[&str]) -> f64 {
    let is_inside = |sample: &Sample| calls.iter().any(|name| sample.has(name));
    let is_true = |sample: &Sample| {
        let depth = calls.iter().rposition(|name| sample.has(name)).map_or(0, |last| last + 1);
        Truth::main().then(calls[..depth].iter().copied()).matches(sample)
    };
    let profile = &recording.profile;
    let wrong = profile.count(|it| is_inside(it) && !is_true(it) && it.truncation().is_none());
    assert!(wrong == 0, "{}", recording.describe());
    let all = profile.count(is_inside);
    recording.assert_share_of_due(all, 0.3, seconds());
    profile.count(|it| is_inside(it) && is_true(it)) as f64 / all as f64
}

#[track_caller]
fn assert_whole(home: &str, calls: &[&str]) {
    let recording = record(calls[0], home);
    assert_within!(true_share(&recording, calls), 0.95.., "{}", recording.describe());
    let in_kernel = recording.counted("finished_in_kernel");
    let least = recording.counted("taken") as f64 * if in_guest() { 0.1 } else { 0.5 };
    assert_within!(in_kernel, least.., "{}", recording.describe());
}

#[test]
fn code_without_a_frame_pointer_is_followed_to_its_return() {
    assert_whole("anonymous", &["frameless", "payload", "burn"]);
}

#[test]
fn a_sample_in_a_prologue_or_an_epilogue_skips_no_caller() {
    assert_whole("anonymous", &["short_calls", "short_callee"]);
}

#[test]
fn an_interpreters_handler_has_the_interpreter_for_its_caller() {
    assert_whole("anonymous", &["interpreter", "handler"]);
}

#[test]
fn host_a_callee_that_pops_its_arguments() {
    assert_whole("anonymous", &["pushes_arguments", "pops_arguments"]);
}

#[test]
fn host_a_guess_goes_with_its_code_even_if_only_the_epilogue_changes() {
    let recording = record("large_frame", "rewritten");
    let truth = Truth::main().then(["calls_copy", "large_frame"]);
    recording.assert_never_wrong(&[&truth]);
    let exact = recording.profile.count(|it| truth.matches(it));
    recording.assert_share_of_due(exact, 1.0, seconds());
}

#[test]
fn host_code_that_mremap_has_moved_is_found_again() {
    let recording = record("large_frame", "moved");
    let truth = Truth::main().then(["calls_copy", "[jit]"]);
    let exact = recording.profile.count(|it| truth.matches(it));
    recording.assert_share_of_due(exact, 0.5, seconds());
}

#[test]
fn a_frame_pointer_that_is_none_or_is_anothers_is_not_followed() {
    for calls in [&["false_frame_pointer"][..], &["outer_frame_pointer", "keeps_no_frame"]] {
        true_share(&record(calls[0], "anonymous"), calls);
    }
}

#[test]
fn host_code_in_a_file_or_in_the_programs_data_is_named_by_the_perf_map() {
    for home in ["file", "data"] {
        assert_whole(home, &["frameless", "payload", "burn"]);
    }
}

/// `chroot` stands for a process that is seen in the middle of `unshare`, with the new root and the
/// old namespace.
#[test]
fn host_a_map_outlasts_its_namespace_though_the_root_was_first_seen_from_another() {
    let script = format!("{}; echo ready; exec sleep 60", install());
    let holder = Command::new("unshare").args(["-m", "sh", "-ec", &script]).start();
    holder.wait_for_output("ready");
    let (pid, seconds) = (holder.pid(), seconds());
    let script = format!(
        "chroot /proc/{pid}/root sleep 0.8 & sleep 0.3
         nsenter -t {pid} -m /tmp/shapes frameless anonymous {seconds}; kill {pid}; wait; sleep 0.1"
    );
    let recording = Record::new().command("sh", &["-ec", &script]).run();
    recording.assert_share_of_due(recording.profile.count(|it| it.has("frameless")), 0.9, seconds);
}

#[test]
fn host_a_jitdump_gives_the_name_of_each_samples_time() {
    assert_whole("dump", &["frameless", "payload", "burn"]);
}
