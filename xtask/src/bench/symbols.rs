//! Naming a large program beside llvm-symbolizer, and profiling it as a service.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use rootward_tests::{Addresses, Agent, CommandExt, Deployment, scratch};
use xshell::cmd;

use super::measure::{Cost, measure, median, table};
use super::servers;
use crate::{setup, workspace};

const ADDRESSES: usize = 10_000;
const ROUNDS: usize = 3;
const WINDOWS: u64 = 3;
const MIB: f64 = (1 << 20) as f64;

/// Our tools, and the libraries that `ceph-osd` needs.
const PACKAGES: [&str; 8] = [
    "binutils",
    "llvm-22",
    "libaio1",
    "libboost-program-options1.74.0",
    "libfuse2",
    "libleveldb1d",
    "libpmem1",
    "librados2",
];

/// Debian's `ceph-osd`, unpacked with its debug package.
struct Large {
    program: PathBuf,
    debug_dir: PathBuf,
    /// Below `debug_dir`.
    debug_file: PathBuf,
}

pub fn run(rootward: &Path) -> Result<String> {
    ensure!(workspace::is_root(), "this samples processes: run it as root");
    setup::debian_packages(&PACKAGES)?;
    let large = Large::fetch()?;

    let inflated = scratch();
    let (packed, plain) =
        (large.debug_dir.join(&large.debug_file), inflated.path().join(&large.debug_file));
    fs::create_dir_all(plain.parent().context("a debug file lies in a folder")?)?;
    let shell = workspace::shell()?;
    cmd!(shell, "llvm-objcopy-22 --decompress-debug-sections {packed} {plain}").run()?;
    let rows = [
        large.compare(rootward, "compressed, as shipped", &large.debug_dir)?,
        large.compare(rootward, "uncompressed", inflated.path())?,
    ];
    let header = [
        "Debug file",
        "`rootward symbolize`",
        "`llvm-symbolizer-22 --inlines`",
        "CPU time",
        "Memory",
        "Addresses that differ",
    ];
    Ok(format!(
        "## Names\n\n\
         {ADDRESSES} random addresses of Debian's `ceph-osd`, which has {:.0} MB of DWARF. CPU time and\n\
         peak memory, medians of {ROUNDS} runs. An address differs if any frame's function, file or line does.\n\n\
         {}\n{}\n\n{}",
        dwarf_bytes(&plain)? as f64 / 1e6,
        table(&header, rows),
        large.as_a_service(rootward)?,
        servers::run(rootward)?,
    ))
}

impl Large {
    fn fetch() -> Result<Self> {
        let root = setup::cached("ceph-osd", |folder| {
            ["ceph-osd", "ceph-osd-dbg"]
                .iter()
                .try_for_each(|name| setup::unpack_debian_package(name, folder))
        })?;
        let (program, shell) = (root.join("usr/bin/ceph-osd"), workspace::shell()?);
        let notes = cmd!(shell, "readelf --notes {program}").read()?;
        let id = notes.lines().find_map(|line| line.trim().strip_prefix("Build ID: "));
        let (folder, name) = id.context("ceph-osd has no build id")?.split_at(2);
        let debug_file = format!(".build-id/{folder}/{name}.debug").into();
        Ok(Self { program, debug_dir: root.join("usr/lib/debug"), debug_file })
    }

    fn compare(&self, rootward: &Path, name: &str, debug_dir: &Path) -> Result<Vec<String>> {
        let addresses =
            Addresses::pick(&self.program, &debug_dir.join(&self.debug_file), ADDRESSES);
        let mut ours = Command::new(rootward);
        ours.args(addresses.arguments()).arg("--debug-dir").arg(debug_dir);
        let round = |_| Ok([measure(&ours)?, measure(&addresses.llvm_symbolizer())?]);
        let rounds: Vec<[Cost; 2]> = (0..ROUNDS).map(round).collect::<Result<_>>()?;
        let [time, memory] = [|cost: Cost| cost.cpu_seconds, |cost: Cost| cost.peak_mib]
            .map(|of| [0, 1].map(|tool| median(rounds.iter().map(|round| of(round[tool])))));
        let differences = addresses.disagreements();
        differences.iter().take(10).for_each(|difference| eprintln!("{difference}"));
        let cost = |tool: usize| format!("{:.2} s, {:.0} MiB", time[tool], memory[tool]);
        let ratio = |[ours, theirs]: [f64; 2]| format!("{:.2} ×", ours / theirs);
        Ok(vec![
            name.into(),
            cost(0),
            cost(1),
            ratio(time),
            ratio(memory),
            differences.len().to_string(),
        ])
    }

    fn as_a_service(&self, rootward: &Path) -> Result<String> {
        let deployment =
            Deployment::new(&format!("debug_dirs = [{:?}]\ndebuginfod_urls = []", self.debug_dir));
        let agent = Agent::start(&mut deployment.aim(Command::new(rootward)));
        let folder = scratch();
        let make_store = format!(
            "while mkdir store && {} --no-config-file --no-mon-config --mkfs --id 0 --osd-data store \
             --osd-objectstore memstore --log-file '' --run-dir . \
             --fsid 0b1c2d3e-4f50-6172-8394-a5b6c7d8e9f0; do rm -r store; done",
            self.program.display()
        );
        let mut load = deployment.cgroup.command("unshare");
        let load = load.current_dir(folder.path()).args(["--net", "sh", "-c", &make_store]).start();
        while agent.metrics().get("rootward_windows_total") <= WINDOWS {
            ensure!(load.status().is_none(), "ceph-osd failed: {}", load.stderr());
            thread::sleep(std::time::Duration::from_secs(1));
        }
        let (metrics, status) =
            (agent.metrics(), fs::read_to_string(format!("/proc/{}/status", agent.process.pid()))?);
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
        let peak: f64 = peak.context("the kernel gives no peak")?.trim().parse()?;
        agent.stop();
        let frames =
            deployment.history().flat_map(|window| window.samples).flat_map(|sample| sample.frames);
        let inlined =
            frames.filter(|frame| frame.inlined && frame.binary.ends_with("ceph-osd")).count();
        ensure!(inlined > 0, "the agent's windows have no inlined frame of ceph-osd");
        Ok(format!(
            "Profiling that program with its compressed debug file, the agent peaked at {:.0} MiB with its\n\
             maps (the unit allows 1 GiB), and lost {} of {} windows.",
            (peak * 1024.0 + metrics.exact("rootward_bpf_map_bytes")) / MIB,
            metrics.get("rootward_windows_lost_total"),
            metrics.get("rootward_windows_total"),
        ))
    }
}

fn dwarf_bytes(file: &Path) -> Result<u64> {
    let shell = workspace::shell()?;
    let sections = cmd!(shell, "size -A {file}").read()?;
    let sizes = sections.lines().filter(|line| line.starts_with(".debug_"));
    Ok(sizes.filter_map(|line| line.split_whitespace().nth(1)?.parse::<u64>().ok()).sum())
}
