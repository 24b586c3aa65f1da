//! `rootward agent` by itself: its windows, its configuration, its routes and its state folder.

mod config;
mod gaps;
mod guest;
mod http;
mod kill;
mod limits;
mod promises;
mod state;
mod systemd;
mod windows;

use std::path::PathBuf;
use std::process::Command;

use rootward_tests::{CommandExt, Deployment, Profile, Running, Workload, assert_within};

/// Windows so short that a test sees many, each with samples.
const BRISK: &str = "frequency = 499\ninterval = '200ms'\n";

/// Keeps a little work going in the deployment's cgroup.
fn pulse(deployment: &Deployment) -> Running {
    deployment.cgroup.command(Workload::new("pulse.c").build()).start()
}

/// A copy of that program in a private folder, whose names are in `app.debug` beside it.
fn stripped_pulse(deployment: &Deployment) -> PathBuf {
    let script = r#"set -e; mkdir -m 700 home; cd home
        objcopy --only-keep-debug "$0" app.debug
        objcopy --strip-all --add-gnu-debuglink=app.debug "$0" app"#;
    let mut shell = Command::new("sh");
    shell.args(["-c", script]).arg(Workload::new("pulse.c").build());
    shell.current_dir(deployment.path("")).succeeds();
    deployment.path("home/app")
}

#[track_caller]
fn assert_near(found: i64, due: f64, share: f64) {
    assert_within!(found, due * (1.0 - share)..=due * (1.0 + share), "{due} are due");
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
