//! The whole cost of a profile: the target's slowdown and the profiler's own time together.

use std::ffi::OsString;
use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use rootward_tests::{Cgroup, scratch};

use super::measure::table;
use super::profilers::{FREQUENCY, PERF_SCRIPT, Profiler, Profilers};
use super::{jvm, python, sampling, scripts};

const ROUNDS: usize = 3;
/// Noise hardly matters for a run that takes so many times as long as the program alone.
const FAR_SLOWER: f64 = 3.0;
const TABNANNY: &str = "/usr/bin/python3 -m tabnanny /usr/lib/python3.11/asyncio /usr/lib/python3.11/email \
                        /usr/lib/python3.11/xml /usr/lib/python3.11/unittest /usr/lib/python3.11/encodings";

type Words = Vec<OsString>;

#[derive(Clone, Copy)]
struct Seconds {
    cpu: f64,
    wall: f64,
}

pub fn run(rootward: &Path) -> Result<String> {
    let profilers = Profilers::install(rootward)?;
    let (packages, jars, rbspy) = (python::install()?, jvm::install()?, scripts::install()?);
    let under = |profiler, program: &Words| words_of(&profilers.recorder(profiler, program));
    let under_peer = |peer: &Path, flags: &str, program: &Words| {
        words_of(Command::new(peer).args(flags.split(' ')).args([FREQUENCY, "--"]).args(program))
    };
    let compare = |name, program: &Words, peers: Vec<(&str, Words)>| {
        let ours = ("Rootward", under(Profiler::Rootward, program));
        rows(name, program, &[vec![ours], peers].concat())
    };
    let split = |line: &str| Words::from_iter(line.split(' ').map(Into::into));
    let shell = |script: &str| vec!["sh".into(), "-c".into(), script.into(), "sh".into()];

    let (name, rustc) = sampling::programs()?.remove(0);
    let perf = [shell(&format!("\"$@\" && {PERF_SCRIPT}")), under(Profiler::Perf, &rustc)].concat();
    let (tabnanny, rubocop) =
        (split(TABNANNY), split(&format!("/usr/bin/ruby {}", scripts::RUBOCOP)));
    let py_spy = under_peer(&packages.join("bin/py-spy"), python::PY_SPY, &tabnanny);
    let javac = shell(&jvm::javac(&jars));
    let agent = format!("AGENT={}", jvm::async_profiler(&jars));
    let with_agent = [vec!["env".into(), agent.into()], javac.clone()].concat();
    let rows = [
        compare(name, &rustc, vec![("perf", perf), ("samply", under(Profiler::Samply, &rustc))])?,
        compare("Python's tabnanny", &tabnanny, vec![("py-spy", py_spy)])?,
        compare("javac", &javac, vec![("async-profiler", with_agent)])?,
        compare(
            "RuboCop",
            &rubocop,
            vec![("rbspy", under_peer(&rbspy, scripts::RBSPY, &rubocop))],
        )?,
    ];
    let header =
        ["Program, and its CPU time alone", "Profiler", "CPU time added", "Wall time added"];
    Ok(format!(
        "## The whole cost

What a profile at {FREQUENCY} Hz adds to a program's run, up to a symbolized result: the program's slowdown, the
sampling interrupt included, plus the profiler's own time. Each is run as in the other sections, in a cgroup whose
CPU time is read. The least of {ROUNDS} alternating runs, but one run of a profiler that takes over {FAR_SLOWER} times as long.

{}",
        table(&header, rows.concat())
    ))
}

fn words_of(command: &Command) -> Words {
    [command.get_program()].into_iter().chain(command.get_args()).map(Into::into).collect()
}

fn rows(name: &str, program: &Words, profilers: &[(&str, Words)]) -> Result<Vec<Vec<String>>> {
    let never = Seconds { cpu: f64::INFINITY, wall: f64::INFINITY };
    let (mut alone, mut profiled) = (never, vec![never; profilers.len()]);
    for round in 0..ROUNDS {
        alone = alone.least(time(program)?);
        for ((_, words), least) in profilers.iter().zip(&mut profiled) {
            if round == 0 || least.wall < FAR_SLOWER * alone.wall {
                *least = least.least(time(words)?);
            }
        }
    }
    let titles = [format!("{name}, {:.1} s", alone.cpu)].into_iter();
    let titles = titles.chain(std::iter::repeat(String::new()));
    let row = |((title, (profiler, _)), Seconds { cpu, wall }): ((_, &(&str, _)), _)| {
        let added = [cpu - alone.cpu, wall - alone.wall].map(|seconds| format!("{seconds:.2} s"));
        [[title, (*profiler).into()], added].concat()
    };
    Ok(titles.zip(profilers).zip(profiled).map(row).collect())
}

fn time(words: &Words) -> Result<Seconds> {
    let (cgroup, folder) = (Cgroup::create(), scratch());
    let mut command = cgroup.command(&words[0]);
    command.args(&words[1..]).current_dir(&folder).env("HOME", folder.path());
    command.env_remove("DEBUGINFOD_URLS").stdout(Stdio::null());
    let start = Instant::now();
    let output = command.output()?;
    let wall = start.elapsed().as_secs_f64();
    // py-spy and rbspy may report the end of their target as an error, after they have written.
    let has_worked = output.status.success() || folder.path().join("out").exists();
    ensure!(has_worked, "{words:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    let counts = fs::read_to_string(cgroup.path().join("cpu.stat"))?;
    let micros = counts.lines().find_map(|line| line.strip_prefix("usage_usec "));
    Ok(Seconds { cpu: micros.context("the cgroup has no CPU time")?.parse::<f64>()? / 1e6, wall })
}

impl Seconds {
    fn least(self, other: Self) -> Self {
        Self { cpu: self.cpu.min(other.cpu), wall: self.wall.min(other.wall) }
    }
}
