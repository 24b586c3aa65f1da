//! What the agent costs its host and its collector, with its default settings and every core busy.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use rootward_tests::{Agent, CommandExt, Deployment, Metrics, Workload, scratch};
use xshell::cmd;

use super::measure::table;
use crate::sink::Sink;
use crate::{setup, workspace};

const WINDOWS: u64 = 5;
const WINDOWS_IN_A_DAY: f64 = 8640.0;
const MIB: f64 = (1 << 20) as f64;

const COMPILER_INPUT: &str = r#"#include <regex>
bool matches(const char *text) { return std::regex_match(text, std::regex("(a|b)+")); }
"#;

pub fn run(rootward: &Path) -> Result<String> {
    ensure!(workspace::is_root(), "this makes a cgroup and samples it: run it as root");
    setup::debian_packages(&["gcc", "g++"])?;
    let folder = scratch();
    let source = folder.path().join("input.cc");
    fs::write(&source, COMPILER_INPUT)?;
    let compile = format!("while g++ -O2 -S -o /dev/null {}; do :; done", source.display());
    let server = format!("exec {} 1000", Workload::new("split.c").build().display());
    let churn = format!("exec {} processes 250", Workload::new("soak.c").build().display());
    let rows = [
        measure(rootward, "a long-running program", 19, &server)?,
        measure(rootward, "g++, run again and again", 19, &compile)?,
        measure(rootward, "250 new processes a second, at 199 Hz", 199, &churn)?,
    ];
    let header = [
        "Every core runs",
        "CPU, of one core",
        "Peak memory with maps",
        "Pushed to Pyroscope a day",
        "History a day",
        "Series",
        "Finished in the kernel",
    ];
    Ok(format!(
        "## The agent\n\n\
         At 19 Hz in windows of 10 s, pushing to loopback, over {WINDOWS} windows after the first two.\n\
         Series are those of one sample type.\n\n{}\n\
         In a simulation of 500 agents that come back together from an outage of 30 minutes, the busiest\n\
         second has {} × the steady rate of windows.\n",
        table(&header, rows),
        fleet_peak()?
    ))
}

pub fn measure(rootward: &Path, name: &str, frequency: u32, script: &str) -> Result<Vec<String>> {
    let sink = Sink::start()?;
    let push = format!("push = [{{ kind = 'pyroscope', url = '{}' }}]", sink.url);
    let deployment = Deployment::new(&format!("frequency = {frequency}\n{push}"));
    let agent = Agent::start(&mut deployment.aim(Command::new(rootward)));
    let cores = 0..thread::available_parallelism()?.get();
    let _load: Vec<_> =
        cores.map(|_| deployment.cgroup.command("sh").args(["-c", script]).start()).collect();

    // Scrapes cost CPU time too, so there are just two, in the middle of a window each.
    thread::sleep(Duration::from_secs(25));
    let (start, before) = (Instant::now(), agent.metrics());
    thread::sleep(Duration::from_secs(10 * WINDOWS));
    let (seconds, after) = (start.elapsed().as_secs_f64(), agent.metrics());
    let growth = |name| after.exact(name) - before.exact(name);
    let in_kernel = growth("rootward_samples_finished_in_kernel_total")
        / growth("rootward_samples_taken_total");
    let memory = peak_memory(&agent, &after)?;
    agent.stop();

    let daily = |bytes: f64| format!("{:.0} MiB", bytes * WINDOWS_IN_A_DAY / MIB);
    let samples = deployment.history().flat_map(|window| window.samples);
    let series: BTreeSet<_> = samples
        .map(|it| ["process", "build_id", "stack"].map(|key| it.label(key).to_owned()))
        .collect();
    Ok(vec![
        name.into(),
        format!("{:.2}%", 100.0 * growth("process_cpu_seconds_total") / seconds),
        format!("{:.0} MiB", memory / MIB),
        daily(growth("rootward_push_bytes_total") / growth("rootward_push_windows_sent_total")),
        daily(growth("rootward_history_bytes") / growth("rootward_history_windows")),
        series.len().to_string(),
        format!("{:.1}%", 100.0 * in_kernel),
    ])
}

pub(super) fn peak_memory(agent: &Agent, metrics: &Metrics) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{}/status", agent.process.pid()))?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
    let kib: f64 = peak.context("the kernel gives no peak")?.trim().parse()?;
    Ok(1024.0 * kib + metrics.exact("rootward_bpf_map_bytes"))
}

/// The simulation drives the agent's own pacing code, and so is one of its unit tests.
fn fleet_peak() -> Result<String> {
    let shell = workspace::shell()?;
    let printed =
        cmd!(shell, "cargo test --workspace --lib a_fleet_returns -- --nocapture").read()?;
    let peak = printed.lines().find_map(|line| Some(line.split_once("busiest second: ")?.1));
    Ok(peak.context("the simulation printed no figure")?.to_owned())
}
