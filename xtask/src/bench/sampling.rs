//! `rootward record` beside perf and samply.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result};
use rootward_tests::{CommandExt, Workload, scratch};
use serde_json::Value;
use xshell::cmd;

use super::measure::{median, table};
use super::profilers::{FREQUENCY, Outcome, Profiler, Profilers};
use crate::setup;
use crate::workspace::{root, shell, target_dir};

const ALL: [Profiler; 3] = [Profiler::Rootward, Profiler::Perf, Profiler::Samply];
const ROUNDS: usize = 7;
const PYTHON: &str = r#"
import json, re, time, zlib
while time.process_time() < 5:
    text = json.dumps([{"id": n, "name": f"item {n}"} for n in range(5000)], indent=1)
    re.findall(r"item (\d+)", zlib.decompress(zlib.compress(text.encode())).decode())
    json.loads(text)
"#;

pub fn run(rootward: &Path) -> Result<String> {
    setup::debian_packages(&["g++", "openssl", "python3"])?;
    let profilers = Profilers::install(rootward)?;
    let (mut stacks, mut costs) = (Vec::new(), Vec::new());
    for (name, words) in programs()? {
        let [ours, perf, samply] = ALL.map(|profiler| profilers.profile(profiler, &words));
        let outcomes = [ours?, perf?, samply?];
        let row = |cell: fn(&Outcome) -> String, last: String| {
            let name = format!("{name}, {:.0} s", outcomes[0].wall_seconds);
            [name].into_iter().chain(outcomes.iter().map(cell)).chain([last]).collect()
        };
        let in_kernel = format!("{:.1}%", outcomes[0].warm_in_kernel_percent);
        stacks.push(row(|outcome| format!("{:.1}%", outcome.rooted_percent), in_kernel));
        let [_, to_perf, to_samply] =
            outcomes.each_ref().map(|peer| outcomes[0].cpu_seconds / peer.cpu_seconds);
        costs.push(row(
            |outcome| format!("{:.2} s, {:.0} MiB", outcome.cpu_seconds, outcome.peak_mib),
            format!("{to_perf:.2}, {to_samply:.2}"),
        ));
    }
    let stacks =
        table(&["Program", "Rootward", "perf", "samply", "Finished in the kernel"], stacks);
    let costs =
        table(&["Program", "Rootward", "perf", "samply", "CPU time over perf's, samply's"], costs);
    let header = ["", "Rootward", "perf", "Median ratio"];
    let delays = table(&header, [pause(&profilers)?, start_up(&profilers)?]);
    Ok(format!(
        "## Recording

Each profiler records the program once at {FREQUENCY} Hz, from its first instruction. perf runs as
`record -e cpu-clock --call-graph dwarf,65528` and then `script --no-inline`; samply 0.13.1 as
`record -s --unstable-presymbolicate`. rustc compiles the crate iced-x86.

The share of stacks that reach their thread's root, and the share of Rootward's samples after the
first second that needed no copy of the stack. Every profiler is judged by its symbols: one of the three
outermost frames must be `_start`, `__libc_start_*`, `start_thread` or `clone*`.

{stacks}
The profiler's own CPU time to a symbolized result, and its peak resident memory. Rootward's includes
its BPF maps, each counted once. Time in the sampling interrupt is only part of [the whole cost](#the-whole-cost).

{costs}
The median of {ROUNDS} alternating runs. The pause is the time for which one sample interrupts a thread
that is 100 distinct frames deep. Start-up ends when the profiled command runs.

{delays}"
    ))
}

fn words(program: impl AsRef<OsStr>, arguments: &str) -> Vec<OsString> {
    [program.as_ref().to_owned()].into_iter().chain(arguments.split(' ').map(Into::into)).collect()
}

pub fn programs() -> Result<Vec<(&'static str, Vec<OsString>)>> {
    let shell = shell()?;
    let rustc = PathBuf::from(cmd!(shell, "rustc --print sysroot").read()?).join("bin/rustc");
    let library = crate_folder("iced-x86")?.join("src/lib.rs");
    let dependency = crate_folder("lazy_static")?.join("src/lib.rs");
    let built = shell.create_dir(target_dir().join("bench"))?.join("liblazy_static.rlib");
    cmd!(shell, "{rustc} --crate-type=lib --cap-lints=allow --crate-name=lazy_static {dependency}")
        .arg("-o")
        .arg(&built)
        .run()?;
    let rustc = |flags: &str, features: &str| {
        let mut words =
            words(&rustc, &format!("--edition=2021 --crate-type=lib --cap-lints=allow {flags}"));
        words.extend(features.split(' ').map(|name| format!("--cfg=feature={name:?}").into()));
        [
            words,
            vec![
                format!("--extern=lazy_static={}", built.display()).into(),
                library.clone().into(),
            ],
        ]
        .concat()
    };
    let regex = root().join("tests/workloads/regex.cc");
    let everything =
        "std decoder encoder block_encoder op_code_info instr_info gas intel masm nasm fast_fmt";
    let deep = Workload::new("deep.c");
    Ok(vec![
        ("rustc checking", rustc("--emit=metadata", everything)),
        ("rustc optimizing", rustc("-O -Ccodegen-units=1", "std decoder intel")),
        ("g++ on `<regex>`", [words("g++", "-O2 -c"), vec![regex.into()]].concat()),
        ("CPython", [words("/usr/bin/python3", "-c"), vec![PYTHON.into()]].concat()),
        (
            "`openssl speed`",
            words("openssl", "speed -seconds 1 -bytes 8192 sha256 aes-128-cbc rsa2048"),
        ),
        ("900 frames", words(deep.build(), "900 2")),
        ("100 frames of 4 KiB", words(deep.flags(["-DFRAME_BYTES=4096"]).build(), "100 2")),
        ("Alternate signal stack", words(Workload::new("handler.c").build(), "2")),
    ])
}

/// The sources of one of our own dependencies.
fn crate_folder(name: &str) -> Result<PathBuf> {
    let shell = shell()?;
    let metadata = cmd!(shell, "cargo metadata --format-version=1 --filter-platform=host-tuple");
    let metadata: Value = serde_json::from_str(&metadata.read()?)?;
    let mut packages = metadata["packages"].as_array().into_iter().flatten();
    let manifest = packages.find(|package| package["name"] == name).map(|p| &p["manifest_path"]);
    let manifest = manifest.and_then(Value::as_str).with_context(|| format!("no crate {name}"))?;
    Ok(Path::new(manifest).with_file_name(""))
}

fn beside_perf(
    name: &str,
    unit: &str,
    take: impl Fn(Profiler) -> Result<f64>,
) -> Result<Vec<String>> {
    let pair = |_| Ok([take(Profiler::Rootward)?, take(Profiler::Perf)?]);
    let pairs = (0..ROUNDS).map(pair).collect::<Result<Vec<_>>>()?;
    let cell = |side: usize| format!("{:.0} {unit}", median(pairs.iter().map(|pair| pair[side])));
    let ratio = median(pairs.iter().map(|[ours, perf]| ours / perf));
    Ok(vec![name.to_owned(), cell(0), cell(1), format!("{ratio:.2}")])
}

fn pause(profilers: &Profilers) -> Result<Vec<String>> {
    let words = words(Workload::new("pause.c").flags(["-DDISTINCT"]).build(), "100 2 nanos");
    beside_perf("The pause of one sample", "µs", |profiler| {
        let folder = scratch();
        profilers.recorder(profiler, &words).current_dir(&folder).succeeds();
        Ok(fs::read_to_string(folder.path().join("nanos"))?.trim().parse::<f64>()? / 1e3)
    })
}

fn start_up(profilers: &Profilers) -> Result<Vec<String>> {
    beside_perf("Start-up", "ms", |profiler| {
        let (folder, start) = (scratch(), SystemTime::UNIX_EPOCH.elapsed()?.as_secs_f64());
        let mut recorder = profilers.recorder(profiler, &words("date", "+%s.%N"));
        let printed = recorder.current_dir(&folder).succeeds().stdout;
        Ok((printed.trim().parse::<f64>()? - start) * 1e3)
    })
}
