//! `rootward agent` by itself: its windows, its configuration, its routes and its state folder.

mod config;
mod guest;
mod http;
mod promises;
mod state;
mod windows;

use rootward_tests::{CommandExt, Deployment, Profile, Running, Workload};

/// Windows so short that a test sees many, each with samples.
const BRISK: &str = "frequency = 499\ninterval = '200ms'\n";

/// Keeps a little work going in the deployment's cgroup.
fn pulse(deployment: &Deployment) -> Running {
    deployment.cgroup.command(Workload::new("pulse.c").build()).start()
}

/// The CPU samples of the whole history that `keep` accepts.
fn count(deployment: &Deployment, keep: impl Fn(&rootward_tests::Sample) -> bool) -> i64 {
    deployment.history().map(|window| window.count(&keep)).sum()
}

/// The nanoseconds between windows that do not meet. Reading two clocks takes a little time itself.
fn gaps(windows: &[Profile]) -> Vec<i64> {
    let end = |window: &Profile| window.raw.time_nanos + window.raw.duration_nanos;
    let seams = windows.windows(2).map(|pair| pair[1].raw.time_nanos - end(&pair[0]));
    seams.filter(|gap| gap.abs() > 500_000).collect()
}
