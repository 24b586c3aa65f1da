//! What a wait is put down to.

use rootward_tests::{Record, Recording, Sample, Truth, Workload};

use crate::assert_near;

fn waited(recording: &Recording, column: &str, function: &str, kind: &str, syscall: &str) -> i64 {
    let truth = Truth::main().then([function]);
    recording.assert_never_wrong(&[&truth]);
    let has_labels = |s: &Sample| (s.label("wait"), s.label("syscall")) == (kind, syscall);
    recording.profile.sum(column, |sample| truth.matches(sample) && has_labels(sample))
}

#[test]
fn a_sleep_a_lock_and_a_socket() {
    let program = Workload::new("waits.c").build();
    let recording = Record::new().args(["--events", "wait,sched"]).command(program, &[]).run();
    assert_eq!(recording.profile.sum("off_cpu", |sample| sample.has("__schedule")), 0);
    // The two threads' timers run side by side, so what one waits for a CPU shifts the other's wait.
    let delayed = recording.profile.sum("sched_delay", |_| true) as f64 / 1e9;
    for (function, kind, syscall, seconds) in [
        ("wait_timer", "sleep", "clock_nanosleep", 0.4),
        ("wait_lock", "lock", "futex", 0.6),
        ("wait_socket", "net", "recvfrom", 0.8),
    ] {
        let nanos = waited(&recording, "off_cpu", function, kind, syscall);
        assert_near(nanos, seconds, 3.0 + delayed / seconds * 100.0, &recording);
        assert_eq!(waited(&recording, "waits", function, kind, syscall), 1);
    }
}

#[test]
fn a_read_is_judged_by_its_descriptor() {
    let program = Workload::new("blocked.c").build();
    for (mode, kind, syscall) in
        [("on_socket", "net", "read"), ("on_pipe", "other", "read"), ("on_poll", "poll", "poll")]
    {
        let recording = Record::new().args(["--events", "wait"]).command(&program, &[mode]).run();
        assert_near(waited(&recording, "off_cpu", mode, kind, syscall), 0.3, 20.0, &recording);
    }
}

#[test]
fn host_a_major_page_fault_is_disk() {
    let program = Workload::new("blocked.c").build();
    // The usual temporary folder may be in memory.
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let args = ["on_disk", &format!("{}/file", folder.path().display())];
    let recording = Record::new().args(["--events", "wait"]).command(program, &args).run();
    assert!(waited(&recording, "off_cpu", "on_disk", "disk", "") > 0, "{}", recording.describe());
}

#[test]
fn host_a_pattern_picks_threads() {
    let record = Record::new().args(["--events", "cpu,wait", "--thread", "*-2"]);
    let recording = record.command(Workload::new("threads.c").build(), &["4", "0.4"]).run();
    let others = recording.profile.samples.iter().filter(|s| s.label("thread") != "worker-2");
    assert_eq!(others.count(), 0, "{}", recording.describe());
    assert!(recording.profile.count(|_| true) > 0 && recording.counted("filtered") > 0);
}
