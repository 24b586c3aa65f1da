//! Python's frames: how often they are whole, and what they cost.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use rootward_tests::{CommandExt, scratch};
use serde_json::Value;
use xshell::cmd;

use super::measure::{median, table};
use super::profilers::{FREQUENCY, Outcome, cost_until_exit, own_cost, read_rootward};
use crate::setup;
use crate::workspace::{is_root, root, shell};

const PYTHON: &str = "/usr/bin/python3";
const PACKAGES: [&str; 5] =
    ["Flask==3.1.3", "gunicorn==27.0.1", "mypy==2.5.0", "numpy==2.4.6", "py-spy==0.4.4"];
pub const PY_SPY: &str = "record --native --subprocesses -f raw -o out -r";
const ROUNDS: usize = 5;

struct Bench<'a> {
    rootward: &'a Path,
    packages: PathBuf,
}

pub fn run(rootward: &Path) -> Result<String> {
    ensure!(is_root(), "profilers need root");
    let packages = install()?;
    let bench = Bench { rootward, packages };
    let mypy =
        ["-m", "mypy", "--cache-dir=/dev/null", "--ignore-missing-imports", "-p", "itsdangerous"];
    let programs = [
        bench.compare("mypy on a package", &mypy)?,
        bench.compare("Flask under gunicorn", &[&workload("web.py"), "4"])?,
        bench.compare("NumPy", &[&workload("arrays.py"), "4"])?,
    ];
    let programs = table(&["Program", "Whole", "Rootward", "py-spy", "Ratio"], programs);
    let pauses =
        table(&["", "With Python's frames", "`--runtimes none`", "Median ratio"], [bench.pause()?]);
    let crowd = "for i in $(seq 50); do (\"$0\" \"$1\" coroutines 0.1; sleep 2) & done; wait";
    let (crowd, _) = bench.record(&["sh", "-c", crowd, PYTHON, &workload("scenes.py")])?;
    Ok(format!(
        "## Python

Debian's CPython 3.11 at {FREQUENCY} Hz, from its first instruction. The share of stacks that are labelled
`whole`, and each profiler's own CPU time. py-spy runs as `record --native --subprocesses`.

{programs}
The median of {ROUNDS} alternating runs, under 30 distinct Python frames.

{pauses}
With 50 Python processes at once, `record` takes {:.0} MiB, its BPF maps included.
",
        crowd.peak_mib
    ))
}

/// Gives the folder of the packages.
pub fn install() -> Result<PathBuf> {
    setup::debian_packages(&["python3", "python3-pip"])?;
    setup::cached("python-packages", |folder| {
        let shell = shell()?;
        let install = cmd!(shell, "{PYTHON} -m pip install --quiet --target {folder}");
        Ok(install.args(PACKAGES).run()?)
    })
}

fn workload(name: &str) -> String {
    root().join("tests/workloads/python").join(name).display().to_string()
}

impl Bench<'_> {
    fn command(&self, program: &Path, folder: &Path) -> Command {
        let mut command = Command::new(program);
        command.current_dir(folder).env_remove("DEBUGINFOD_URLS");
        command.env("PYTHONPATH", &self.packages).env("PYTHONDONTWRITEBYTECODE", "1");
        command
    }

    fn recorder(&self, folder: &Path) -> Command {
        let mut command = self.command(self.rootward, folder);
        command.args([
            "record",
            "-F",
            FREQUENCY,
            "-o",
            "out.pb.gz",
            "--summary-json",
            "summary.json",
        ]);
        command
    }

    /// With the percentage of whole stacks.
    fn record(&self, words: &[&str]) -> Result<(Outcome, f64)> {
        let folder = scratch();
        let mut outcome = own_cost(&self.recorder(folder.path()).arg("--").args(words).start())?;
        read_rootward(folder.path(), &mut outcome)?;
        let summary: Value =
            serde_json::from_slice(&fs::read(folder.path().join("summary.json"))?)?;
        let count = |key: &str| summary[key].as_f64().unwrap_or(0.0);
        Ok((outcome, 100.0 * count("whole") / count("taken")))
    }

    fn compare(&self, name: &str, arguments: &[&str]) -> Result<Vec<String>> {
        let (words, folder) = ([&[PYTHON], arguments].concat(), scratch());
        let (ours, whole) = self.record(&words)?;
        let mut spy = self.command(&self.packages.join("bin/py-spy"), folder.path());
        spy.args(PY_SPY.split(' ')).arg(FREQUENCY);
        let spy = spy.arg("--").args(&words).start();
        let theirs = cost_until_exit(&spy)?;
        ensure!(folder.path().join("out").exists(), "py-spy failed: {}", spy.wait());
        let seconds = |outcome: &Outcome| format!("{:.2} s", outcome.cpu_seconds);
        let ratio = format!("{:.2}", ours.cpu_seconds / theirs.cpu_seconds);
        Ok(vec![name.into(), format!("{whole:.1}%"), seconds(&ours), seconds(&theirs), ratio])
    }

    fn pause(&self) -> Result<Vec<String>> {
        let micros = |runtimes: &str| -> Result<f64> {
            let folder = scratch();
            let mut recorder = self.recorder(folder.path());
            recorder.args(["--runtimes", runtimes, "--", PYTHON, &workload("pause.py"), "1"]);
            Ok(recorder.succeeds().stdout.trim().parse::<f64>()? / 1e3)
        };
        let pair = |_| Ok([micros("all")?, micros("none")?]);
        let pairs = (0..ROUNDS).map(pair).collect::<Result<Vec<_>>>()?;
        let cell = |side: usize| format!("{:.1} µs", median(pairs.iter().map(|pair| pair[side])));
        let ratio = median(pairs.iter().map(|[with, without]| with / without));
        Ok(vec!["The pause of one sample".into(), cell(0), cell(1), format!("{ratio:.2}")])
    }
}
