//! `--events memory`, `alloc`, and the events that are only counted.

mod alloc;
mod counted;
mod probed;
mod resident;
mod service;

use std::path::Path;
use std::process::Command;

use rootward_tests::{CommandExt, Profile, Recording, Running, Sample, assert_within};

const MIB: f64 = (1 << 20) as f64;

fn is_under(sample: &Sample, function: &str) -> bool {
    sample.names().iter().any(|name| name.rsplit("::").next() == Some(function))
}

fn mib(profile: &Profile, sample_type: &str, function: &str) -> f64 {
    profile.sum(sample_type, |sample| is_under(sample, function)) as f64 / MIB
}

#[track_caller]
fn assert_mib(recording: &Recording, sample_type: &str, function: &str, expected: f64, slack: f64) {
    let found = mib(&recording.profile, sample_type, function);
    assert_within!(
        found,
        expected - slack..=expected + slack,
        "MiB of {sample_type} under {function}\n{:#?}\n{}",
        recording.profile.folded(sample_type),
        recording.output.stderr
    );
}

/// Each of the functions gets 16 MiB, and says in its name how much of that it keeps.
#[track_caller]
fn assert_kept_as_named(recording: &Recording, gauge: &str, functions: &str) {
    for function in functions.split_whitespace() {
        let (expected, slack) = match function.split('_').next() {
            Some("all") => (16.0, 4.0),
            Some("half") => (8.0, 1.5),
            _ => (0.0, 0.0),
        };
        assert_mib(recording, gauge, function, expected, slack);
    }
}

/// Starts `serves.c`, and waits until it is ready.
fn serve(mut server: Command, arguments: [u32; 3]) -> Running {
    let server = server.args(arguments.map(|number| number.to_string())).start();
    server.wait_for_output("ready");
    server
}

fn run_round(server: &Running, round: u32) {
    server.signal(libc::SIGUSR1);
    server.wait_for_output(&format!("done {round}"));
}

fn preloaded(mut command: Command, folder: &Path) -> Command {
    let path = rootward_tests::rootward().args(["preload-path", "--dir"]).arg(folder).succeeds();
    command.env("LD_PRELOAD", path.stdout.trim());
    command
}
