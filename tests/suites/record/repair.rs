//! Stacks that `--max-depth` cuts, and their repair.

use rootward_tests::{Record, Recording, Sample, Truth, Workload, assert_within};

fn record(mode: &str, flags: &[&str]) -> Recording {
    let record = Record::new().args(["--max-depth", "16"]).args(flags);
    record.command(Workload::new("uneven.c").build(), &[mode, "2"]).run()
}

fn deep(caller: &str, leaf: &str) -> Truth {
    Truth::main().then([caller]).times("descend", 40).then([leaf, "burn"])
}

fn shallow() -> Truth {
    Truth::main().then(["left"]).times("descend", 2).then(["shallow_leaf", "burn"])
}

#[test]
fn cut_stacks_are_completed_from_the_threads_others() {
    let (recording, truth) = (record("one", &[]), deep("left", "deep_leaf"));
    recording.assert_never_wrong(&[&truth, &shallow()]);
    let cut = recording.profile.count(|sample| sample.has("deep_leaf"));
    let right = recording.profile.count(|s| s.label("stack") == "repaired" && truth.matches(s));
    assert_within!(right, 0.9 * cut.max(500) as f64.., "{}", recording.describe());
    assert!(recording.counted("repaired") >= right);
    assert!(recording.output.stderr.contains("repaired"), "{}", recording.output);
}

#[test]
fn a_look_alike_that_is_never_seen_whole_is_not_mistaken() {
    let recording = record("two", &[]);
    let is_cut = |sample: &Sample| sample.has("deep_leaf") || sample.has("right_leaf");

    let truths = [&deep("left", "deep_leaf"), &deep("right", "right_leaf"), &shallow()];
    recording.assert_never_wrong(&truths);
    assert_within!(recording.profile.count(is_cut), 500.0.., "{}", recording.describe());
}

#[test]
fn without_repair_the_cut_is_shown() {
    let recording = record("one", &["--no-repair"]);
    assert_eq!(recording.counted("repaired"), 0);
    let cut: Vec<_> = recording.profile.samples.iter().filter(|s| s.has("deep_leaf")).collect();
    assert!(!cut.is_empty());
    for sample in cut {
        assert_eq!((sample.label("stack"), sample.truncation()), ("truncated", Some("max depth")));
        let frames = sample.frames.iter().filter(|frame| !frame.is_kernel() && !frame.inlined);
        assert_eq!(frames.count(), 1 + 16, "{}", sample.describe());
    }
}
