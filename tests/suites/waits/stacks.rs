//! A process that hung before we came.

use std::fs;
use std::process::Command;

use rootward_tests::{CommandExt, Record, Running, Truth, Workload, rootward, wait_until};

use crate::assert_near;

fn hung() -> Running {
    let target = Command::new(Workload::new("deadlock.c").build()).start();
    wait_until("all three threads to block for good", || {
        let threads = fs::read_dir(format!("/proc/{}/task", target.pid())).unwrap().flatten();
        let calls =
            threads.map(|thread| fs::read_to_string(thread.path().join("syscall")).unwrap());
        // `futex`, waiting for a contended mutex.
        calls.filter(|call| call.starts_with("202 ") && call.contains(" 0x80 0x2 ")).count() == 2
    });
    target
}

#[test]
fn stacks_shows_each_thread_and_its_futex() {
    let target = hung();
    let printed = rootward().args(["stacks", "-p", &target.pid().to_string()]).succeeds().stdout;
    let mut futexes = Vec::new();
    for function in ["left_then_right", "right_then_left"] {
        let group = printed.split("\n\n").find(|group| group.contains(function));
        let group = group.unwrap_or_else(|| panic!("no {function} in {printed}"));
        assert!(group.contains("take") && group.contains("sleeping"), "{group}");
        futexes.push(
            group
                .split_once("futex on 0x")
                .unwrap_or_else(|| panic!("{group}"))
                .1
                .split(':')
                .next(),
        );
    }
    assert_ne!(futexes[0], futexes[1]);
    assert!(target.status().is_none());
}

#[test]
fn host_equal_stacks_are_grouped() {
    let target =
        Command::new(Workload::new("threads.c").build()).args(["12", "1", "leave"]).start();
    wait_until("one group of all the threads", || {
        let printed =
            rootward().args(["stacks", "-p", &target.pid().to_string()]).succeeds().stdout;
        printed.contains("12 threads") && printed.matches("threads.c").count() == 1
    });
}

#[test]
fn host_stacks_shows_a_thread_that_runs() {
    let target = Command::new(Workload::new("deep.c").build()).args(["3", "100"]).start();
    wait_until("the program to reach its loop", || {
        let printed =
            rootward().args(["stacks", "-p", &target.pid().to_string()]).succeeds().stdout;
        printed.contains("running") && printed.contains("burn") && printed.contains("main")
    });
}

#[test]
fn a_wait_that_outlasts_the_recording_gives_just_the_overlap() {
    let target = hung();
    let recording = Record::new().args(["--events", "wait", "-d", "2s"]).pid(target.pid()).run();
    let length = recording.profile.raw.duration_nanos;
    assert!(length >= 2_000_000_000);
    for function in ["left_then_right", "right_then_left"] {
        let truth = Truth::thread().then([function, "take"]);
        let nanos =
            recording.profile.sum("off_cpu", |s| truth.matches(s) && s.label("wait") == "lock");
        assert_near(nanos, length as f64 / 1e9, 3.0, &recording);
    }
}

#[test]
fn host_a_recording_without_cpu_time_suggests_waits() {
    let target = hung();
    let summary = Record::new().args(["-d", "1s"]).pid(target.pid()).run().output.stderr;
    assert!(summary.contains("--events wait") && summary.contains("rootward stacks"), "{summary}");
}
