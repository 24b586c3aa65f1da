//! What a profiled process cannot do to the agent.

use std::fs::File;
use std::os::fd::AsRawFd as _;
use std::process::Command;

use rootward_tests::{
    Agent, CommandExt, Deployment, Workload, rootward, rootward_path, wait_until,
};

use crate::{BRISK, count, pulse, stripped_pulse};

#[test]
fn a_flood_of_distinct_stacks_is_counted_and_ends_with_its_window() {
    let deployment = Deployment::new("frequency = 4999\ninterval = '20m'\nhistory.max_size = 0");
    let agent = deployment.start();
    deployment.cgroup.command(Workload::new("maze.c").build()).args(["2", "1900"]).succeeds();
    let _load = pulse(&deployment);
    assert!(agent.capture(1).count(|sample| sample.has("beat")) > 0);
    let metrics = agent.metrics();
    assert!(metrics.get("rootward_samples_total{reason=\"window full\"}") > 0, "{}", metrics.text);
    assert_eq!(metrics.get("rootward_samples_total"), metrics.get("rootward_samples_taken_total"));
}

#[test]
fn more_binaries_than_descriptors_are_counted_and_cost_no_window() {
    let deployment = Deployment::new(&format!("{BRISK}events = ['cpu', 'wait']"));
    let mut confined = Command::new("prlimit");
    confined.arg("--nofile=256").arg(rootward_path());
    let agent = Agent::start(&mut deployment.aim(confined));
    let script = "for n in $(seq 150); do cp /bin/sleep $n; ./$n 600 & done; echo started; wait";
    let crowd = deployment
        .cgroup
        .command("sh")
        .args(["-c", script])
        .current_dir(deployment.path(""))
        .start();
    crowd.wait_for_output("started");
    agent.wait_for("rootward_incidents_total{kind=\"too many binaries\"}", 1);
    agent.wait_for_a_new_window();
    drop(crowd);
    wait_until("the binaries to be closed", || agent.metrics().get("rootward_binaries") < 10);
    let _load = pulse(&deployment);
    assert!(agent.capture(1).count(|sample| sample.has("beat")) > 0);
    assert_eq!(agent.metrics().get("rootward_windows_lost_total"), 0);
}

#[test]
fn a_lease_on_a_debug_file_is_not_waited_for_and_a_reload_looks_again() {
    const F_SETSIG: i32 = 10;
    let deployment = Deployment::new(BRISK);
    let program = stripped_pulse(&deployment);
    let leased = File::open(program.with_extension("debug")).unwrap();
    // The kernel's request to give way would end this process, unless it comes as a signal that is ignored.
    for (request, argument) in [(F_SETSIG, libc::SIGURG), (libc::F_SETLEASE, libc::F_WRLCK)] {
        // SAFETY: both requests take a number.
        assert_eq!(unsafe { libc::fcntl(leased.as_raw_fd(), request, argument) }, 0);
    }
    let (agent, _load) = (deployment.start(), deployment.cgroup.command(program).start());
    agent.wait_for("rootward_samples_taken_total", 20);
    agent.wait_for_a_new_window();
    // An agent that waited would have had the names once the kernel broke the lease.
    assert_eq!(count(&deployment, |sample| sample.has("beat")), 0);
    drop(leased);
    assert!(agent.reload());
    assert!(agent.capture(1).count(|sample| sample.has("beat")) > 0);
}

#[test]
fn its_stack_reaches_no_file_and_its_name_no_terminal() {
    let program = Workload::new("secretive.c").build();
    let deployment = Deployment::new(BRISK);
    let agent = deployment.start();
    deployment.cgroup.command(program).succeeds();
    let log = agent.stop().stderr;
    assert!(count(&deployment, |sample| sample.has("guard")) > 0);
    let stored = Command::new("zcat").args(deployment.files("history")).succeeds().stdout;
    assert!(stored.contains("guard") && !stored.contains("hunter2") && !log.contains("hunter2"));
    let mut report = rootward();
    let shown = report.arg("report").arg(deployment.state()).args(["--by", "process"]).succeeds();
    assert!(shown.stdout.contains("odd") && !(shown.stdout + &log).contains('\x1b'));
}
