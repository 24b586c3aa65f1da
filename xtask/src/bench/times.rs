//! What the times of samples cost, in a file and in our own CPU time.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use rootward_tests::{CommandExt, Record, Workload, scratch};

use super::measure::{measure, median, table};

const RUNS: usize = 5;

/// The workload, its arguments, and the events.
const CASES: [(&str, &[&str], &str); 2] =
    [("maze.c", &["60", "16"], "cpu"), ("stall.c", &["120"], "cpu,wait,sched")];

pub fn run(rootward: &Path) -> Result<String> {
    let mut rows = Vec::new();
    for (source, arguments, events) in CASES {
        let (target, folder) =
            (Command::new(Workload::new(source).build()).args(arguments).start(), scratch());
        let flags = ["-d", "2s", "--events", events];
        let seconds = |extra: &[&str]| {
            let mut record = Command::new(rootward);
            record.args(["record", "-F", "4999", "-p", &target.pid().to_string()]).args(flags);
            anyhow::Ok(measure(record.args(extra).current_dir(&folder))?.cpu_seconds)
        };
        let ratios = (0..RUNS).map(|_| Ok(seconds(&[])? / seconds(&["--no-times"])?));
        let added = 100.0 * (median(ratios.collect::<Result<Vec<_>>>()?) - 1.0);
        let recording =
            Record::through(Command::new(rootward), 4999).args(flags).pid(target.pid()).run();
        let bytes = recording.bytes_of_our_fields() as f64 / recording.counted("taken") as f64;
        rows.push(vec![
            format!("`{source}`, `--events {events}`"),
            format!("{bytes:.1}"),
            format!("{added:+.1}%"),
        ]);
    }
    Ok(format!(
        "## Times

Recordings of 2 s at 4,999 Hz. Bytes are those by which the gzipped file shrinks without our own fields.
CPU time is that of `record` against `record --no-times`, a hidden flag; the median of {RUNS} pairs.

{}",
        table(&["Workload", "Bytes a sample", "Added CPU time"], rows)
    ))
}
