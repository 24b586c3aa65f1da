//! Each sample belongs to the program that ran at its time.

use std::collections::BTreeSet;
use std::process::Command;

use rootward_tests::{CommandExt, Record, Recording, Truth, Workload, in_guest, rootward_path};

use crate::deep;

fn record(mode: &str, seconds: &str) -> Recording {
    let (program, other) = (Workload::new("lives.c").build(), Workload::new("deep.c").build());
    Record::new().command(program, &[mode, seconds, other.to_str().unwrap()]).run()
}

fn under(function: &str) -> Truth {
    Truth::main().then([function, "burn"])
}

fn labels<'a>(recording: &'a Recording, key: &str, function: &str) -> Vec<&'a str> {
    let samples = recording.profile.samples.iter().filter(|sample| sample.has(function));
    samples.map(|sample| sample.label(key)).collect::<BTreeSet<_>>().into_iter().collect()
}

#[test]
fn a_hundred_processes_of_ten_milliseconds() {
    let recording = Record::new().command(Workload::new("churn.c").build(), &["100"]).run();
    recording.assert_exact(&Truth::main().then(["short_job", "burn"]), 1.0);
}

#[test]
fn host_fork_without_exec() {
    let recording = record("fork", "1");
    recording.assert_each_exact(&[&under("before"), &under("forked")], 1.0);
    assert_ne!(labels(&recording, "pid", "forked"), labels(&recording, "pid", "before"));
}

fn assert_exec(mode: &str) {
    let recording = record(mode, "1");
    recording.assert_each_exact(&[&under("before"), &deep(7)], 1.0);
    assert_eq!(labels(&recording, "process", "before"), ["lives"]);
    assert_eq!(labels(&recording, "process", "descend"), ["deep"]);
    assert_eq!(labels(&recording, "pid", "before"), labels(&recording, "pid", "descend"));
    assert_ne!(labels(&recording, "build_id", "before"), labels(&recording, "build_id", "descend"));
}

#[test]
fn host_exec() {
    assert_exec("exec");
}

#[test]
fn exec_from_a_second_thread() {
    assert_exec("exec_in_thread");
}

#[test]
fn one_pid_for_ten_processes() {
    let recording = record("reuse", "0.2");
    recording.assert_shares(&[(&under("before"), 0.2), (&under("forked"), 1.0), (&deep(7), 1.0)]);
    assert_eq!(labels(&recording, "pid", "forked"), labels(&recording, "pid", "descend"));
    assert_eq!(labels(&recording, "process", "forked"), ["lives"]);
}

#[test]
fn the_main_thread_exits_before_we_attach() {
    let target = Command::new(Workload::new("threads.c").build()).args(["1", "1", "leave"]).start();
    target.wait_for_output("ready");
    let recorder = Record::new().pid(target.pid()).start().sampling();
    target.signal(libc::SIGUSR1);
    recorder.finish().assert_exact(&Truth::thread().then(["work", "burn"]), 1.0);
}

#[test]
fn host_the_main_thread_exits_after_we_attach() {
    let program = Workload::new("threads.c").build();
    let script = "$0 1 1 leave & sleep 2; kill -USR1 $!; wait";
    let recording = Record::new().command("sh", &["-c", script, program.to_str().unwrap()]).run();
    recording.assert_exact(&Truth::thread().then(["work", "burn"]), 1.0);
}

#[test]
fn pids_are_given_as_the_agent_sees_them() {
    let program = Workload::new("deep.c").build();
    let mut unshare = Command::new("unshare");
    unshare.args(["--pid", "--fork", "--mount-proc"]).arg(rootward_path());
    let deeper = ["--pid", "--fork", program.to_str().unwrap(), "7", "1"];
    let recording = Record::through(unshare, if in_guest() { 97 } else { 997 })
        .command("unshare", &deeper)
        .run();
    recording.assert_exact(&deep(7), 1.0);
    // It is 1 in its own namespace, and one of the first few in the agent's.
    let pid: u32 = labels(&recording, "pid", "descend")[0].parse().unwrap();
    assert!((3..12).contains(&pid), "{pid}");
}
