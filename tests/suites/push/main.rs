//! Pushing: every kind of collector, the way there, and all that can go wrong on it.

mod access;
mod cluster;
mod content;
mod faults;
mod gateways;
mod kubernetes;
mod real;
mod spans;
mod stand_in;
mod stored;

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;

use rootward_tests::{Agent, CommandExt, Deployment, Running, Workload, scratch, wait_until};
use stand_in::Collector;

const KINDS: [&str; 4] = ["pyroscope", "parca", "otlp-grpc", "otlp-http"];

/// Windows so short that a test sees many, each with samples.
const BRISK: &str = "frequency = 499\ninterval = '200ms'\n";

/// A `[[push]]` table.
fn table(kind: &str, url: &str) -> String {
    format!("[[push]]\nkind = '{kind}'\nurl = '{url}'\n")
}

/// A table for each kind, with `more` keys in each.
fn all_kinds(url: &str, more: &str) -> String {
    KINDS.map(|kind| table(kind, url) + more + "\n").concat()
}

/// Keeps a little work going in the deployment's cgroup.
fn pulse(deployment: &Deployment) -> Running {
    deployment.cgroup.command(Workload::new("pulse.c").build()).start()
}

/// Runs `count` programs of different names, so that each is a service of its own.
fn crowd(deployment: &Deployment, count: usize) {
    let (program, folder) = (Workload::new("split.c").build(), scratch());
    for number in 0..count {
        let copy = folder.path().join(format!("service-{number}"));
        // Were it written here, a child of another test could hold it open, and it would not start.
        Command::new("cp").args([&program, &copy]).succeeds();
        deployment.cgroup.command(copy).arg("0.02").succeeds();
    }
}

/// The CPU samples of each stored window that has any, by its start.
fn stored_windows(deployment: &Deployment) -> BTreeMap<i64, i64> {
    let windows = deployment.history().map(|it| (it.raw.time_nanos, it.count(|_| true)));
    windows.filter(|&(_, samples)| samples > 0).collect()
}

/// Ends the load, and lets the agent send all that it has.
fn drain(agent: &Agent, load: Running) {
    drop(load);
    agent.wait_for_a_new_window();
    wait_until("an empty spool", || agent.metrics().get("rootward_spool_windows") == 0);
}

/// Every stored window has reached the collector once, whole, in each of `kinds`.
#[track_caller]
fn assert_all_arrived(deployment: &Deployment, collector: &Collector, kinds: &[&str]) {
    let stored = stored_windows(deployment);
    assert!(!stored.is_empty());
    for kind in kinds {
        assert_eq!(collector.windows(kind), stored, "{kind}");
    }
    assert_eq!(collector.complaints(), BTreeSet::new());
}
