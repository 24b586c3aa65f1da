//! Reading `perf.data`, beside `perf script`.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use rootward_tests::{Profile, Sample, repository, scratch};

use super::measure::{measure, median, table};
use crate::setup;

const RUNS: usize = 3;

const PROGRAMS: [(&str, &str); 2] = [
    ("g++", "g++ -O2 -c \"$WORKLOADS/regex.cc\""),
    (
        "Redis with 4 threads",
        "redis-server --port 0 --unixsocket socket --save '' --io-threads 4 &
         until redis-cli -s socket ping; do sleep 0.1; done
         redis-benchmark -s socket -q -n 100000 -P 8 -t set,get,lpush,zadd,lrange_100
         redis-cli -s socket shutdown; wait",
    ),
];

pub fn run(rootward: &Path) -> Result<String> {
    setup::debian_packages(&["g++", "linux-perf", "redis-server"])?;
    let mut rows = Vec::new();
    for (name, script) in PROGRAMS {
        let folder = scratch();
        let run = |program: &Path, flags: &str, last: Option<&str>| {
            let mut command = Command::new(program);
            command
                .args(flags.split(' '))
                .args(last)
                .current_dir(&folder)
                .env("HOME", folder.path());
            measure(command.env("WORKLOADS", repository().join("tests/workloads")))
        };
        run("perf".as_ref(), "record -e cpu-clock -F 999 --call-graph dwarf sh -c", Some(script))?;
        let mut times = Vec::new();
        for _ in 0..RUNS {
            let ours = run(rootward, "convert perf.data -o out.pb.gz", None)?;
            let perf = run("perf".as_ref(), "script --no-inline", None)?;
            times.push([ours.cpu_seconds, perf.cpu_seconds]);
        }
        let [ours, perf] = [0, 1].map(|at| median(times.iter().map(|run| run[at])));
        let profile = Profile::read(folder.path().join("out.pb.gz"));
        let all = profile.count(|_| true);
        let share = |keep: fn(&Sample) -> bool| 100.0 * profile.count(keep) as f64 / all as f64;
        rows.push(vec![
            name.to_owned(),
            all.to_string(),
            format!("{:.1}%", share(|it| it.label("stack") == "whole")),
            format!("{:.1}%", share(|it| it.label("stack") == "repaired")),
            format!("{ours:.2} s"),
            format!("{perf:.2} s"),
            format!("{:.2}", ours / perf),
        ]);
    }
    let header = ["Program", "Samples", "Whole", "Repaired", "Rootward", "`perf script`", "Ratio"];
    Ok(format!(
        "## Reading perf.data

CPU time for a recording made with `perf record -F 999 --call-graph dwarf`, as the median of {RUNS} runs.
`rootward convert` also finds inlined frames and lines, which `perf script --no-inline` is spared.

{}",
        table(&header, rows)
    ))
}
