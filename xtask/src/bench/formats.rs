//! Benchmark: pprof beside google/pprof and prost, repair, and XRay logs beside `llvm-xray`.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use rootward_tests::cut::{Score, cut, whole_go_heap, write_gzipped};
use rootward_tests::{Profile, Record, data, proto, xray};
use serde_json::Value;
use xshell::cmd;

use super::measure::{Cost, measure, median, table};
use crate::setup;
use crate::workspace::{root, shell, target_dir};

pub fn run(rootward: &Path) -> Result<String> {
    setup::debian_packages(&["clang-22", "g++", "libclang-rt-22-dev", "llvm-22"])?;
    setup::program_or_package("go", "golang-go")?;
    let (speed, repair, logs) = (speed()?, repair_quality(rootward)?, xray_logs(rootward)?);
    Ok(format!("## Formats and repair\n\n{speed}\n{repair}\n{logs}"))
}

fn speed() -> Result<String> {
    let (shell, folder) = (shell()?, tempfile::tempdir()?);
    let (ours, go) = (target_dir().join("release/rootward-timings"), folder.path().join("parse"));
    cmd!(shell, "cargo build --release --package rootward-timings").run()?;
    cmd!(shell, "go build -C xtask/peers/pprof-parse -buildvcs=false -o {go}").run()?;

    let file = folder.path().join("profile.pb.gz");
    let heap = Profile::read(data("go-types-heap.pb.gz")).raw;
    let mut rows = Vec::new();
    for (copies, runs) in [(1, "200"), (10, "20")] {
        let time = |profile: &proto::Profile| -> Result<Value> {
            write_gzipped(&repeated(profile, copies), &file);
            Ok(serde_json::from_str(&cmd!(shell, "{ours} {file} {runs}").read()?)?)
        };
        let (of_cut, of_whole) = (time(&cut(&whole_go_heap(), 32))?, time(&heap)?);
        let of_go: Value = serde_json::from_str(&cmd!(shell, "{go} {file} {runs}").read()?)?;
        for (work, ours, other, theirs) in [
            ("Decode, with gunzip", &of_whole["decode"], "google/pprof's `Parse`", &of_go),
            ("Encode, before gzip", &of_whole["encode"], "prost", &of_whole["prost"]),
            ("Repair, cut at 32", &of_cut["repair"], "our decode of that file", &of_cut["decode"]),
        ] {
            let millis = |cost: &Value| cost["seconds"].as_f64().map(|seconds| seconds * 1e3);
            let (our_time, their_time) = millis(ours).zip(millis(theirs)).context("no time")?;
            rows.push(vec![
                work.into(),
                format!("{copies} ×"),
                format!("{our_time:.2} ms"),
                ours["allocations"].to_string(),
                other.into(),
                format!("{their_time:.2} ms"),
                theirs["allocations"].to_string(),
                format!("{:.2} ×", their_time / our_time),
            ]);
        }
    }
    let header =
        ["Work", "Size", "Time", "Allocations", "Beside", "Time", "Allocations", "Our speed"];
    Ok(format!(
        "The least CPU time, in process, on `tests/data/go-types-heap.pb.gz` ({} samples) and on ten \
         copies of it that share no function or stack.\n\n{}",
        heap.sample.len(),
        table(&header, rows)
    ))
}

/// Each copy has strings, functions and locations of its own.
fn repeated(one: &proto::Profile, copies: u64) -> proto::Profile {
    let ids = one.location.iter().map(|row| row.id).chain(one.function.iter().map(|row| row.id));
    let last_id = ids.max().unwrap_or(0);
    let mut all = one.clone();
    for copy in 1..copies {
        let (mut next, ids, strings) = (one.clone(), copy * last_id, all.string_table.len() as i64);
        all.string_table.extend(one.string_table.iter().map(|text| format!("{copy}/{text}")));
        for function in &mut next.function {
            function.id += ids;
            for text in [&mut function.name, &mut function.system_name, &mut function.filename] {
                *text += strings;
            }
        }
        for location in &mut next.location {
            location.id += ids;
            location.line.iter_mut().for_each(|line| line.function_id += ids);
        }
        next.sample.iter_mut().flat_map(|sample| &mut sample.location_id).for_each(|id| *id += ids);
        all.function.extend(next.function);
        all.location.extend(next.location);
        all.sample.extend(next.sample);
    }
    all
}

/// One recording has a hundred stacks deeper than 64, and one unseen caller can spoil several.
const RECORDINGS: usize = 8;

fn repair_quality(rootward: &Path) -> Result<String> {
    let record = |compiler, times| (0..times).map(|_| whole_stacks(rootward, compiler)).collect();
    let (gcc, clang): (Vec<_>, Vec<_>) = (record("g++", RECORDINGS), record("clang++-22", 1));
    let heap = vec![whole_go_heap()];
    let cases = [
        ("Go heap", &heap, 32),
        ("g++", &gcc, 32),
        ("g++", &gcc, 64),
        ("clang++", &clang, 32),
        ("clang++", &clang, 64),
    ];
    let rows = cases.map(|(name, profiles, limit)| {
        let mut score = Score::default();
        profiles.iter().for_each(|whole| score.add(rootward, whole, limit));
        let share = |count| format!("{:.2}%", score.share(count));
        vec![
            name.into(),
            limit.to_string(),
            score.cut.to_string(),
            share(score.to_root),
            share(score.extended),
            share(score.without_middle),
            share(score.wrong),
            format!("{:.1}", score.callers as f64 / score.cut as f64),
        ]
    });
    let header = [
        "Profile",
        "Cut at",
        "Stacks cut",
        "Whole again",
        "Rightly extended, not to the root",
        "Right root, without the middle",
        "Wrong",
        "Callers added to each",
    ];
    Ok(format!(
        "Whole stacks are cut, repaired and compared with what they were: those of the same heap \
         profile, and those of compilers with `-O2` on `tests/workloads/regex.cc`, recorded at \
         997 Hz. Each of {RECORDINGS} recordings of g++ is repaired by itself. A stack that gets its \
         root above `[truncated: middle]` is not whole, and may also count as extended.\n\n{}",
        table(&header, rows)
    ))
}

fn whole_stacks(rootward: &Path, compiler: &str) -> proto::Profile {
    let source = root().join("tests/workloads/regex.cc");
    let compile = ["-O2", "-S", "-o", "/dev/null", &source.to_string_lossy()];
    let record = Record::through(Command::new(rootward), 997).command(compiler, &compile);
    let Profile { mut raw, samples, .. } = record.run().profile;
    let mut samples = samples.iter();
    raw.sample.retain(|_| samples.next().is_some_and(|sample| sample.is_whole()));
    raw.sample.iter_mut().for_each(|sample| sample.label.clear());
    raw
}

fn xray_logs(rootward: &Path) -> Result<String> {
    let program = xray::instrumented("calls.c").build();
    let mut rows = Vec::new();
    for rounds in [140_000, 1_400_000] {
        let folder = tempfile::tempdir()?;
        let log = xray::basic_log(&program, rounds, 1, folder.path());
        let (mut convert, mut account) = (Command::new(rootward), Command::new("llvm-xray-22"));
        convert.arg("convert").arg(&log).arg("--binary").arg(&program);
        convert.arg("-o").arg(folder.path().join("calls.pb.gz"));
        account.args(["account", "--instr_map"]).arg(&program).arg(&log);
        let (ours, theirs) = (typical(&mut convert)?, typical(&mut account)?);
        let cell = |cost: Cost| format!("{:.2} s, {:.0} MiB", cost.cpu_seconds, cost.peak_mib);
        rows.push(vec![
            format!("{} MB", log.metadata()?.len() / 1_000_000),
            cell(ours),
            cell(theirs),
            format!("{:.1} ×", theirs.cpu_seconds / ours.cpu_seconds),
        ]);
    }
    Ok(format!(
        "CPU time and peak memory on XRay logs of `tests/workloads/calls.c`, the median of three \
         runs.\n\n{}",
        table(&["Log", "`rootward convert`", "`llvm-xray account` 22", "Our speed"], rows)
    ))
}

fn typical(command: &mut Command) -> Result<Cost> {
    let runs = (0..3).map(|_| measure(command)).collect::<Result<Vec<_>>>()?;
    let of = |part: fn(&Cost) -> f64| median(runs.iter().map(part));
    Ok(Cost {
        wall_seconds: of(|run| run.wall_seconds),
        cpu_seconds: of(|run| run.cpu_seconds),
        peak_mib: of(|run| run.peak_mib),
    })
}
