//! Allocations of a running or static program, through uprobes on its allocator.

use std::process::Command;

use rootward_tests::{Record, Truth, Workload, assert_within};

use crate::{assert_kept_as_named, assert_mib, mib, run_round, serve};

const UNLIMITED: [&str; 4] = ["-e", "alloc", "--max-overhead", "1000"];

#[test]
fn follows_a_running_process() {
    let server = serve(Command::new(Workload::new("serves.c").build()), [1024, 0, 4096]);
    let recorder = Record::new().args(UNLIMITED).pid(server.pid()).start().sampling();
    run_round(&server, 1);
    let recording = recorder.stop();
    assert_mib(&recording, "inuse_space", "leak", 4.0, 1.0);
    assert_mib(&recording, "inuse_space", "parse", 0.0, 0.0);
    assert_mib(&recording, "alloc_space", "parse", 4.0, 1.0);
    let truth = Truth::main().then(["serve", "leak"]);
    assert!(recording.profile.samples.iter().any(|sample| truth.matches(sample)));
    recording.assert_never_wrong(&[&truth]);
}

#[test]
fn host_follows_a_static_command_from_its_start() {
    let program = Workload::new("blocks.c").flags(["-static"]).build();
    let recording = Record::new().args(UNLIMITED).command(program, &[]).run();
    let ways = "all_malloc all_calloc all_aligned all_posix_memalign none_reallocated all_realloc \
                none_freed_by_thread all_in_thread";
    assert_kept_as_named(&recording, "inuse_space", ways);
    assert_mib(&recording, "alloc_space", "all_realloc", 16.0, 2.0);
}

#[test]
fn host_past_its_budget_it_detaches_keeps_what_it_saw_and_says_what_to_do() {
    // Under uprobes throughout, this would take most of a minute.
    let server = serve(Command::new(Workload::new("serves.c").build()), [2_000_000, 0, 64]);
    let recorder = Record::new().args(["-e", "alloc"]).pid(server.pid()).start().sampling();
    run_round(&server, 1);
    let recording = recorder.stop();
    let said = &recording.output.stderr;
    assert!(said.contains("were detached") && said.contains("rootward preload-path"), "{said}");
    let seen = mib(&recording.profile, "inuse_space", "leak");
    assert_within!(seen, f64::MIN_POSITIVE..60.0, "MiB of 122");
    // One block may have been in use at the moment at which they went.
    assert_mib(&recording, "inuse_space", "parse", 0.0, 0.02);
}
