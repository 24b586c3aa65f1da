//! What `--events memory` and `alloc` cost, and how right they are.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use rootward_tests::{CommandExt, Profile, Workload, repository, scratch, spare_address};

use super::measure::table;
use crate::setup;

const RUNS: usize = 7;
const ACCURACY_RUNS: usize = 8;
const JEMALLOC: &str = "LD_PRELOAD=libjemalloc.so.2";
const PYTHON: &str = "import json
for _ in range(12): json.loads(json.dumps([{'id': n, 'name': str(n) * 9} for n in range(20000)]))";
/// Each script times its program, which it starts through `$INNER`.
const PROGRAMS: [(&str, &str); 4] = [
    ("A loop of `malloc` and `free`", r#"$TIMED $INNER "$LOOP" $ROUNDS"#),
    ("g++", r#"$TIMED g++ -wrapper $INNER -S -o /dev/null "$SOURCE""#),
    (
        "Redis",
        "$TIMED $INNER redis-server --port $PORT --bind 127.0.0.1 --save '' >/dev/null &
        unset LD_PRELOAD
        for _ in $(seq 500); do redis-cli -p $PORT ping >/dev/null 2>&1 && break; sleep 0.02; done
        redis-benchmark -p $PORT -q -t set,lpush -r 1000000 -d 200 -n 150000 -P 16
        redis-cli -p $PORT shutdown nosave; wait",
    ),
    ("CPython", r#"$TIMED $INNER /usr/bin/python3 -c "$PYTHON""#),
];
const ROUNDS: u32 = 30_000_000;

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
least of {RUNS} alternating runs, since a busy host only ever adds time; but one run of heaptrack.
A ratio below 1 is noise, and the other ratios may be off by as much:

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
    let port = spare_address().port().to_string();
    let seconds = |outer: &str, inner: &str, script: &str, rounds: u32| -> Result<f64> {
        let mut command = Command::new("env");
        command.args(outer.split_whitespace()).args(["sh", "-c", script]).current_dir(&folder);
        command.env("TIMED", "/usr/bin/time -f %U+%S -o seconds").env("INNER", inner);
        command.env("LOOP", &looping).env("ROUNDS", rounds.to_string()).env("PORT", &port);
        command.env("SOURCE", repository().join("tests/workloads/containers.cc"));
        command.env("PYTHON", PYTHON).succeeds();
        let figures = fs::read_to_string(folder.path().join("seconds"))?;
        Ok(figures.trim().split('+').map(str::parse::<f64>).sum::<Result<f64, _>>()?)
    };
    let record = |event| format!("{} record -e {event} -o out.pb.gz --", rootward.display());
    let wrappers = [
        String::new(),
        format!("LD_PRELOAD={}", library.trim()),
        record("alloc"),
        record("memory"),
        JEMALLOC.into(),
        format!("{JEMALLOC} MALLOC_CONF=prof:true"),
    ];
    let mut rows = Vec::new();
    for (name, script) in PROGRAMS {
        let mut least = [f64::INFINITY; 6];
        for _ in 0..RUNS {
            for (least, wrapper) in least.iter_mut().zip(&wrappers) {
                *least = least.min(seconds(wrapper, "env", script, ROUNDS)?);
            }
        }
        let [alone, library, alloc, memory, jemalloc, profiled] = least;
        // The whole loop would take it most of a minute.
        let part = if script.contains("$ROUNDS") { 20 } else { 1 };
        let heaptrack = seconds("", "heaptrack", script, ROUNDS / part)? * f64::from(part);
        let ratios = [
            library / alone,
            alloc / alone,
            memory / alone,
            profiled / jemalloc,
            heaptrack / alone,
        ];
        rows.push([name.into()].into_iter().chain(ratios.map(|it| format!("{it:.2} ×"))).collect());
    }
    let header = [
        "",
        "The library, with no profiler",
        "`alloc`",
        "`memory`",
        "jemalloc's profiler",
        "heaptrack",
    ];
    Ok(table(&header, rows))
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
    let peak = |gibibytes: u32| {
        let server = Command::new(&program).args(["1024", "0", "1048000"]).start();
        server.wait_for_output("ready");
        let mut record = Command::new(rootward);
        record.args(["record", "-e", "memory", "-o", "out.pb.gz", "-p", &server.pid().to_string()]);
        let recorder = record.current_dir(&folder).start();
        recorder.wait_for_output("Recording");
        for round in 1..=gibibytes {
            server.signal(libc::SIGUSR1);
            server.wait_for_output(&format!("done {round}"));
        }
        anyhow::Ok(kibibytes(&format!("/proc/{}/status", recorder.pid()), "RssAnon:")? / 1024.0)
    };
    let free = kibibytes("/proc/meminfo", "MemAvailable:")?;
    ensure!(free > f64::from(18 << 20), "a process of 16 GiB does not fit in this machine");
    let more = peak(16)? - peak(0)?;
    Ok(format!(
        "To follow a process of 16 GiB, `record` holds {more:.1} MiB more than for an empty one."
    ))
}

fn kibibytes(path: &str, key: &str) -> Result<f64> {
    let text = fs::read_to_string(path)?;
    let line = text.lines().find_map(|line| line.strip_prefix(key));
    Ok(line
        .with_context(|| format!("{path} lacks {key}"))?
        .trim()
        .trim_end_matches(" kB")
        .parse()?)
}
