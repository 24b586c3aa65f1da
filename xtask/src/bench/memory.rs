//! What `--events memory` and `alloc` cost, and how right they are.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use rootward_tests::{CommandExt, Profile, Workload, repository, scratch, spare_address};

use super::measure::{measure, median, table};
use crate::setup;

const RUNS: usize = 3;
const ACCURACY_RUNS: usize = 8;
const JEMALLOC: &str = "LD_PRELOAD=libjemalloc.so.2";
const PYTHON: &str = "import json
for _ in range(12): json.loads(json.dumps([{'id': n, 'name': str(n) * 9} for n in range(20000)]))";
/// The arguments are the port, and a file for the server's CPU seconds.
const REDIS: &str = r#"/usr/bin/time -f '%U %S' -o "$1" redis-server --port "$0" --bind 127.0.0.1 --save '' >/dev/null &
    unset LD_PRELOAD
    until redis-cli -p "$0" ping >/dev/null 2>&1; do sleep 0.02; done
    redis-benchmark -p "$0" -q -t set,lpush -r 1000000 -d 200 -n 150000 -P 16
    redis-cli -p "$0" shutdown nosave; wait"#;

pub fn run(rootward: &Path) -> Result<String> {
    setup::debian_packages(&[
        "g++",
        "heaptrack",
        "libjemalloc2",
        "python3",
        "redis-server",
        "time",
    ])?;
    Ok(format!(
        "## Memory

The CPU time of each program, as a multiple of that with no profiler. It includes what the kernel does
for the profiler in the program's threads. jemalloc's profiler is compared with jemalloc alone. The
median of {RUNS} alternating runs, but one run of heaptrack:

{}
A program keeps 120 MiB in small blocks and 60 MiB in large ones, amid forty times as many short-lived
blocks. The error in {ACCURACY_RUNS} runs:

{}
{}
",
        slowdowns(rootward)?,
        errors(rootward),
        footprint(rootward)?
    ))
}

fn slowdowns(rootward: &Path) -> Result<String> {
    let (folder, looping) = (scratch(), Workload::new("malloc_loop.c").build());
    let library = Command::new(rootward).arg("preload-path").succeeds().stdout;
    let (rootward, source) =
        (rootward.display(), repository().join("tests/workloads/containers.cc"));
    let port = spare_address().port().to_string();
    let timed = |words: &[&str]| {
        let words = ["/usr/bin/time", "-f", "%U %S", "-o", "seconds"].iter().chain(words);
        words.map(ToString::to_string).collect::<Vec<_>>()
    };
    let programs = [
        ("A loop of `malloc` and `free`", timed(&[&looping.to_string_lossy(), "20000000"])),
        ("g++", timed(&["g++", "-O1", "-S", "-o", "/dev/null", &source.to_string_lossy()])),
        ("Redis", ["sh", "-c", REDIS, &port, "seconds"].map(String::from).to_vec()),
        ("CPython", timed(&["/usr/bin/python3", "-c", PYTHON])),
    ];
    let seconds = |wrapper: &str, program: &[String]| -> Result<f64> {
        Command::new("env")
            .args(wrapper.split_whitespace())
            .args(program)
            .current_dir(&folder)
            .succeeds();
        let figures = fs::read_to_string(folder.path().join("seconds"))?;
        Ok(figures.split_whitespace().map(str::parse::<f64>).sum::<Result<f64, _>>()?)
    };
    let wrappers = [
        format!("LD_PRELOAD={}", library.trim()),
        format!("{rootward} record -e alloc -o out.pb.gz --"),
        format!("{rootward} record -e memory -o out.pb.gz --"),
    ];
    let mut rows = Vec::new();
    for (name, program) in &programs {
        let mut runs = Vec::new();
        for _ in 0..RUNS {
            let alone = seconds("", program)?;
            let mut ratios: Vec<_> = wrappers
                .iter()
                .map(|it| Ok(seconds(it, program)? / alone))
                .collect::<Result<_>>()?;
            ratios.push(
                seconds(&format!("{JEMALLOC} MALLOC_CONF=prof:true"), program)?
                    / seconds(JEMALLOC, program)?,
            );
            runs.push(ratios);
        }
        let medians = (0..4).map(|at| format!("{:.2} ×", median(runs.iter().map(|run| run[at]))));
        rows.push([name.to_string()].into_iter().chain(medians).collect::<Vec<_>>());
    }
    // heaptrack follows only the process that it starts, and on the whole loop it would take a minute.
    let looping = looping.to_string_lossy();
    let nanos = |wrapper: &[&str]| -> Result<f64> {
        let printed = Command::new("env")
            .args(wrapper)
            .args([&looping, "1000000"])
            .current_dir(&folder)
            .succeeds();
        printed
            .stdout
            .lines()
            .find_map(|line| line.parse().ok())
            .context("the loop printed no time")
    };
    let cpu = |wrapper: &[&str]| {
        let mut python = Command::new("env");
        Ok(measure(
            python.args(wrapper).args(["/usr/bin/python3", "-c", PYTHON]).current_dir(&folder),
        )?
        .cpu_seconds)
    };
    let ratio = |cost: &dyn Fn(&[&str]) -> Result<f64>| {
        anyhow::Ok(format!("{:.2} ×", cost(&["heaptrack"])? / cost(&[])?))
    };
    let heaptrack = [ratio(&nanos)?, String::new(), String::new(), ratio(&cpu)?];
    rows.iter_mut().zip(heaptrack).for_each(|(row, figure)| row.push(figure));
    Ok(table(
        &[
            "",
            "The library, with no profiler",
            "`alloc`",
            "`memory`",
            "jemalloc's profiler",
            "heaptrack",
        ],
        rows,
    ))
}

fn errors(rootward: &Path) -> String {
    let (program, folder) = (Workload::new("keeps.c").build(), scratch());
    let record = |_| {
        let mut record = Command::new(rootward);
        record.args(["record", "-e", "memory,alloc", "-o", "out.pb.gz", "--"]).arg(&program);
        record.current_dir(&folder).succeeds();
        Profile::read(folder.path().join("out.pb.gz"))
    };
    let profiles: Vec<_> = (0..ACCURACY_RUNS).map(record).collect();
    let mut rows = Vec::new();
    for gauge in ["resident", "inuse_space"] {
        for (size, mib) in [("small", 120), ("large", 60)] {
            let found =
                |profile: &Profile| profile.sum(gauge, |it| it.has(&format!("keep_{size}")));
            let errors: Vec<_> = profiles
                .iter()
                .map(|it| 100.0 * (found(it) as f64 / f64::from(mib << 20) - 1.0))
                .collect();
            let worst = errors.iter().map(|error| error.abs()).fold(0.0, f64::max);
            let mean = errors.iter().sum::<f64>() / errors.len() as f64;
            rows.push(vec![
                format!("`{gauge}`, {size} blocks"),
                format!("{worst:.1}%"),
                format!("{mean:+.1}%"),
            ]);
        }
    }
    table(&["", "The worst run", "The mean"], rows)
}

fn footprint(rootward: &Path) -> Result<String> {
    let (program, folder) = (Workload::new("serves.c").build(), scratch());
    let peak = |mebibytes: &str| {
        let server = Command::new(&program).args([mebibytes, "0", "1048000"]).start();
        server.wait_for_output("ready");
        let mut record = Command::new(rootward);
        record.args(["record", "-e", "memory", "-o", "out.pb.gz", "-p", &server.pid().to_string()]);
        let recorder = record.current_dir(&folder).start();
        recorder.wait_for_output("Recording");
        server.signal(libc::SIGUSR1);
        server.wait_for_output("done");
        let status = fs::read_to_string(format!("/proc/{}/status", recorder.pid()))?;
        let heap =
            status.lines().find_map(|line| line.strip_prefix("RssAnon:")).context("no RssAnon")?;
        anyhow::Ok(heap.trim().trim_end_matches(" kB").parse::<f64>()? / 1024.0)
    };
    let more = peak("960")? - peak("64")?;
    Ok(format!(
        "To follow a process of 960 MiB, `record` holds {more:.1} MiB more than for one of 64 MiB."
    ))
}
