//! Running Rootward, perf and samply on one command, and what each run cost and found.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use rootward_tests::{CommandExt, Profile, Running, Sample, scratch};
use serde_json::Value;

use super::measure::measure;
use crate::setup;
use crate::workspace::is_root;

pub const FREQUENCY: &str = "997";
pub const PERF_SCRIPT: &str = "exec perf script --no-inline -F tid,ip,sym > stacks";
const PARANOIA: &str = "/proc/sys/kernel/perf_event_paranoid";
/// A stripped program's `_start` has no name, so the frame below it will do.
const ROOTS: [&str; 3] = ["libc_start_", "start_thread", "clone"];
const ROOT_WITHIN: usize = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Profiler {
    Rootward,
    Perf,
    Samply,
}

pub struct Profilers {
    rootward: PathBuf,
    samply: PathBuf,
    paranoia: String,
}

#[derive(Default)]
pub struct Outcome {
    pub rooted_percent: f64,
    pub cpu_seconds: f64,
    pub peak_mib: f64,
    /// Only Rootward walks stacks in the kernel.
    pub warm_in_kernel_percent: f64,
    pub wall_seconds: f64,
}

impl Profilers {
    /// Lowers `perf_event_paranoid` until it is dropped, since samply does not start otherwise.
    pub fn install(rootward: &Path) -> Result<Self> {
        ensure!(is_root(), "profilers need root");
        setup::debian_packages(&["linux-perf"])?;
        let samply = setup::rust_program("samply", "0.13.1")?;
        let paranoia = fs::read_to_string(PARANOIA)?;
        fs::write(PARANOIA, paranoia.trim().parse::<i32>()?.min(1).to_string())?;
        Ok(Self { rootward: rootward.to_owned(), samply, paranoia })
    }

    /// The command that records `words` into the folder that it runs in.
    pub fn recorder(&self, profiler: Profiler, words: &[OsString]) -> Command {
        let (program, flags): (&Path, _) = match profiler {
            Profiler::Rootward => (&self.rootward, "-o out.pb.gz --summary-json summary.json -F"),
            Profiler::Perf => {
                ("perf".as_ref(), "-N -e cpu-clock --call-graph dwarf,65528 -o perf.data -F")
            }
            Profiler::Samply => (&self.samply, "-s --unstable-presymbolicate -o out.json -r"),
        };
        let mut command = Command::new(program);
        command.arg("record").args(flags.split(' ')).args([FREQUENCY, "--"]).args(words);
        command.env_remove("DEBUGINFOD_URLS");
        command
    }

    pub fn profile(&self, profiler: Profiler, words: &[OsString]) -> Result<Outcome> {
        let folder = scratch();
        let folder = folder.path();
        let mut outcome = own_cost(&self.recorder(profiler, words).current_dir(folder).start())?;
        match profiler {
            Profiler::Rootward => read_rootward(folder, &mut outcome)?,
            Profiler::Perf => read_perf(folder, &mut outcome)?,
            Profiler::Samply => outcome.rooted_percent = rooted_in_samply(folder)?,
        }
        Ok(outcome)
    }
}

impl Drop for Profilers {
    fn drop(&mut self) {
        if let Err(error) = fs::write(PARANOIA, &self.paranoia) {
            eprintln!("Set {PARANOIA} back to {}: {error}", self.paranoia);
        }
    }
}

pub fn own_cost(process: &Running) -> Result<Outcome> {
    let outcome = cost_until_exit(process)?;
    process.wait().expect_code(0);
    Ok(outcome)
}

/// Leaves out the process's children, which `wait4` would not.
pub fn cost_until_exit(process: &Running) -> Result<Outcome> {
    let (start, mut peak_kib) = (std::time::Instant::now(), 0.0);
    while process.status().is_none() {
        let status = fs::read_to_string(format!("/proc/{}/status", process.pid()))?;
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
        peak_kib = peak.map_or(Ok(peak_kib), |peak| peak.trim().parse())?;
        thread::sleep(Duration::from_millis(3));
    }
    let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: the pointers are to live locals.
    let failed = unsafe {
        libc::clock_getcpuclockid(process.pid() as i32, &mut clock) != 0
            || libc::clock_gettime(clock, &mut time) != 0
    };
    ensure!(!failed, "cannot read the profiler's CPU time");
    Ok(Outcome {
        cpu_seconds: time.tv_sec as f64 + time.tv_nsec as f64 / 1e9,
        peak_mib: peak_kib / 1024.0,
        wall_seconds: start.elapsed().as_secs_f64(),
        ..Outcome::default()
    })
}

pub fn read_rootward(folder: &Path, outcome: &mut Outcome) -> Result<()> {
    let summary: Value = serde_json::from_slice(&fs::read(folder.join("summary.json"))?)?;
    let number =
        |path: &str| summary.pointer(path).and_then(Value::as_f64).context(path.to_owned());
    let rooted = Profile::read(folder.join("out.pb.gz")).count(has_root_frame);
    outcome.rooted_percent = rooted as f64 / number("/taken")? * 100.0;
    outcome.warm_in_kernel_percent =
        number("/finished_in_kernel_warm")? / number("/taken_warm")? * 100.0;
    let correction = number("/usage/unmapped_map_bytes")? - number("/usage/ring_bytes")?;
    outcome.peak_mib += correction / f64::from(1 << 20);
    Ok(())
}

/// By its symbols, as the peers' are. Those list neither inlined calls nor a note of a cut.
fn has_root_frame(sample: &Sample) -> bool {
    let frames = sample.frames.iter().skip(sample.truncation().is_some().into());
    frames.filter(|frame| !frame.inlined).take(ROOT_WITHIN).any(|frame| is_root_frame(&frame.name))
}

fn is_root_frame(name: &str) -> bool {
    let bare = name.trim_start_matches("__GI_").trim_start_matches('_');
    name == "_start" || ROOTS.iter().any(|root| bare.starts_with(root))
}

fn read_perf(folder: &Path, outcome: &mut Outcome) -> Result<()> {
    let cost = measure(Command::new("sh").args(["-c", PERF_SCRIPT]).current_dir(folder))?;
    outcome.cpu_seconds += cost.cpu_seconds;
    outcome.peak_mib = outcome.peak_mib.max(cost.peak_mib);
    let text = fs::read_to_string(folder.join("stacks"))?;
    let stacks: Vec<_> = text.trim_end().split("\n\n").collect();
    let is_rooted = |stack: &&&str| {
        stack.lines().rev().take(ROOT_WITHIN).flat_map(str::split_whitespace).any(is_root_frame)
    };
    outcome.rooted_percent =
        stacks.iter().filter(is_rooted).count() as f64 / stacks.len() as f64 * 100.0;
    Ok(())
}

fn rooted_in_samply(folder: &Path) -> Result<f64> {
    let read = |name| anyhow::Ok(serde_json::from_slice::<Value>(&fs::read(folder.join(name))?)?);
    let (profile, symbols) = (read("out.json")?, read("out.syms.json")?);
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let index = |value: &Value| value.as_u64().map(|number| number as usize);
    let mut roots = HashMap::<_, Vec<_>>::new();
    for library in list(&symbols["data"]) {
        for symbol in list(&library["symbol_table"]) {
            let name = index(&symbol["symbol"]).and_then(|at| symbols["string_table"][at].as_str());
            if let (Some(start), Some(size)) = (index(&symbol["rva"]), index(&symbol["size"]))
                && name.is_some_and(is_root_frame)
            {
                roots.entry(library["debug_name"].clone()).or_default().push(start..=start + size);
            }
        }
    }
    let (mut rooted, mut all) = (0, 0);
    for thread in list(&profile["threads"]) {
        let is_root = |node: usize| {
            let frame = index(&thread["stackTable"]["frame"][node])?;
            let function = index(&thread["frameTable"]["func"][frame])?;
            let resource = index(&thread["funcTable"]["resource"][function])?;
            let library = &profile["libs"][index(&thread["resourceTable"]["lib"][resource])?];
            let address = index(&thread["frameTable"]["address"][frame])?;
            Some(roots.get(&library["debugName"])?.iter().any(|root| root.contains(&address)))
        };
        for stack in list(&thread["samples"]["stack"]) {
            all += 1;
            let caller = |&at: &usize| index(&thread["stackTable"]["prefix"][at]);
            let nodes: Vec<_> = std::iter::successors(index(&stack), caller).collect();
            let mut outermost = nodes.into_iter().rev().take(ROOT_WITHIN);
            rooted += u32::from(outermost.any(|node| is_root(node) == Some(true)));
        }
    }
    Ok(f64::from(rooted) / f64::from(all) * 100.0)
}

#[cfg(test)]
mod tests {
    use rootward_tests::Frame;

    use super::*;

    #[test]
    fn a_stack_is_rooted_by_its_symbols_whatever_its_label() {
        for (stack, is_rooted) in [
            ("app+0x1040;__libc_start_main;main", true),
            ("clone3;start_thread;work", true),
            ("main;work", false),
            ("[exit];do_exit", false),
            ("a;b;c;start_thread", false),
        ] {
            let frame = |name: &str| Frame { name: name.into(), ..Frame::default() }.into();
            let frames = stack.split(';').map(frame).collect();
            let labels = [("stack".into(), "whole".into())].into();
            assert_eq!(has_root_frame(&Sample { frames, values: vec![1], labels }), is_rooted);
        }
    }
}
