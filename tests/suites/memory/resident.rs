//! Resident memory, by the stack that first touched it.

use std::fs;
use std::process::Command;

use rootward_tests::{CommandExt, Record, Sample, Truth, Workload, assert_within};

use crate::{MIB, assert_kept_as_named, assert_mib};

const WAYS: &str = "none_unmapped half_unmapped half_advised half_shrunk none_shared all_populated \
    none_replaced half_moved half_below_break none_only_read all_filled_by_kernel all_huge";

#[test]
fn follows_each_way_to_get_and_give_back_memory() {
    let program = Workload::new("pages.c").build();
    let recording = Record::new().args(["-e", "memory"]).command(program, &[]).run();
    assert_kept_as_named(&recording, "resident", WAYS);
    assert_kept_as_named(&recording, "resident", "none_copied all_in_child");
    // The child had it too, until it exited.
    assert_mib(&recording, "resident", "all_kept", 16.0, 1.5);
    for function in ["all_kept", "none_unmapped", "half_moved", "all_huge"] {
        assert_mib(&recording, "faulted", function, 16.0, 1.5);
    }
    assert_kept_as_named(&recording, "faulted", "none_copied none_shared none_only_read");
    let truth = Truth::main().then(["all_kept", "touch"]);
    let mut kept = recording.profile.samples.iter().filter(|sample| sample.has("all_kept"));
    assert!(kept.all(|sample| sample.is_whole() && truth.matches(sample)));
}

#[test]
fn the_total_of_a_running_process_is_the_kernels() {
    let process = Command::new(Workload::new("pages.c").build()).arg("wait").start();
    process.wait_for_output("ready");
    let recorder = Record::new().args(["-e", "memory"]).pid(process.pid()).start().sampling();
    process.signal(libc::SIGUSR1);
    process.wait_for_output("done");
    let recording = recorder.stop();

    let status = fs::read_to_string(format!("/proc/{}/status", process.pid())).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
    let kernels: i64 = line.trim().trim_end_matches(" kB").parse().unwrap();
    let ours = recording.profile.sum("resident", |_: &Sample| true);
    assert!(((ours - kernels * 1024).abs() as f64) < MIB / 4.0, "{ours} bytes, and {kernels} kB");
    assert_mib(&recording, "resident", "[resident before profiling]", 24.0, 3.0);
    assert_mib(&recording, "resident", "none_reclaimed", 0.0, 1.0);
    assert_kept_as_named(&recording, "resident", WAYS);
}

#[test]
fn host_both_events_find_what_a_program_keeps_amid_churn() {
    let program = Workload::new("keeps.c").build();
    let recording = Record::new().args(["-e", "memory,alloc"]).command(program, &[]).run();
    for gauge in ["resident", "inuse_space"] {
        assert_mib(&recording, gauge, "keep_small", 120.0, 9.0);
        assert_mib(&recording, gauge, "keep_large", 60.0, 4.0);
    }
    assert_mib(&recording, "inuse_space", "churn", 0.0, 0.0);
    assert_mib(&recording, "alloc_space", "churn", 356.0, 40.0);
    let objects = recording.profile.sum("inuse_objects", |sample| sample.has("keep_small"));
    assert_within!(objects >> 10, 111.0..129.0, "Ki objects");
}
