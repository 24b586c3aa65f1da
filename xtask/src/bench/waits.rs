//! What `--events wait` costs two threads that do nothing but switch.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use rootward_tests::{CommandExt, Profile, Workload, scratch};

use super::measure::{median, table};
use crate::setup;

const RUNS: usize = 7;
const ROUNDS: &str = "100000";

pub fn run(rootward: &Path) -> Result<String> {
    setup::debian_packages(&["linux-perf"])?;
    let (program, folder) = (Workload::new("ping_pong.c").build(), scratch());
    let under = |recorder: &Path, flags: &str| {
        let mut command = Command::new(recorder);
        command.args(flags.split(' ')).arg(&program).args([ROUNDS, "figures"]);
        command.current_dir(&folder).succeeds();
        let figures = fs::read_to_string(folder.path().join("figures"))?;
        let (switch, off_cpu) = figures.trim().split_once(' ').context("no figures")?;
        anyhow::Ok((switch.parse::<f64>()?, off_cpu.parse::<f64>()?))
    };
    let mut runs = Vec::new();
    for _ in 0..RUNS {
        let (alone, _) = under("env".as_ref(), "--")?;
        let (ours, truth) = under(rootward, "record --events wait,sched -o out.pb.gz --")?;
        let perf = "record -N -e context-switches -c 1 --call-graph dwarf -o perf.data --";
        let (perf, _) = under("perf".as_ref(), perf)?;
        let profile = Profile::read(folder.path().join("out.pb.gz"));
        let found = ["off_cpu", "sched_delay"].map(|column| profile.sum(column, |s| s.has("play")));
        let error = ((found[0] + found[1]) as f64 / truth - 1.0).abs();
        runs.push([alone, ours - alone, perf - alone, error * 100.0]);
    }
    let [alone, ours, perf, error] = [0, 1, 2, 3].map(|at| median(runs.iter().map(|run| run[at])));
    let rows = [
        ("A switch, with no profiler", format!("{alone:.0} ns")),
        ("Added by `rootward record --events wait,sched`", format!("{ours:.0} ns")),
        (
            "Added by `perf record -e context-switches -c 1 --call-graph dwarf`",
            format!("{perf:.0} ns"),
        ),
        ("Error of Rootward's total time off the CPU", format!("{error:.1}%")),
    ];
    Ok(format!(
        "## Waits

Two threads on one CPU pass a byte to and fro over pipes {ROUNDS} times. The truth is their wall time
less their CPU time. The median of {RUNS} alternating runs:

{}",
        table(&["", ""], rows.map(|(name, figure)| vec![name.to_owned(), figure]))
    ))
}
