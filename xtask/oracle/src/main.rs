//! Stops a program at random moments, and compares the stacks that gdb and both walkers find.

mod gdb;

use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use procfs::process::{MMPermissions, MMapPath, MemoryMaps, Process};
use rootward::internals::{Thread, Walk, Walkers};
use rustix::process::{Pid, Signal, kill_process};

use crate::gdb::{Backtrace, Gdb};

/// The program runs for a random time between two states, and for no longer than this if it waits.
const MAX_RUN: Duration = Duration::from_millis(12);
const MAX_WAIT: Duration = Duration::from_millis(500);

#[derive(Parser)]
#[command(bin_name = "cargo xtask oracle")]
struct Args {
    /// How often to stop the program. It is started again whenever it ends
    #[arg(long, default_value_t = 300)]
    states: usize,
    /// Write the states that gdb completes, with the program, which must be small and static
    #[arg(long, value_name = "FILE.json.gz")]
    save: Option<PathBuf>,
    /// Also print the stacks that gdb does not complete, where ours are cut
    #[arg(long)]
    verbose: bool,
    /// One process: its children are not followed
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

/// Of the stacks of all threads in all states.
#[derive(Default, serde::Serialize)]
struct Counts {
    states: usize,
    stacks: usize,
    whole: usize,
    whole_in_kernel: usize,
    completed_by_gdb: usize,
    /// Of those, the ones that are whole and the same.
    agreed: usize,
    /// With a frame or a root that gdb's complete stack lacks, or on which our walkers differ.
    differing: usize,
}

struct Program(Child);

impl Drop for Program {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

fn main() -> Result<()> {
    let args = Args::parse();
    let (mut counts, mut saved, mut walkers) = (Counts::default(), Vec::new(), Walkers::new()?);
    while counts.states < args.states {
        let mut command = Command::new(&args.command[0]);
        command.args(&args.command[1..]).stdin(Stdio::null()).stdout(Stdio::null());
        // Declared first and so dropped last: it cannot be waited for while it is traced.
        let program;
        let mut gdb = Gdb::start()?;
        program = Program(command.spawn().with_context(|| format!("cannot start {command:?}"))?);
        let (pid, before) = (program.0.id(), counts.states);
        let printed = gdb.run(&format!("attach {pid}"))?;
        while counts.states < args.states
            && let Some((backtraces, maps)) = next_state(&mut gdb, pid)?
        {
            counts.states += 1;
            walkers.forget_mappings();
            for mut truth in backtraces {
                let walks = walkers.walk_live(pid, truth.tid, &mut truth.thread)?;
                truth.is_complete &= truth.ips.iter().all(|&ip| place(&maps, ip).is_some());
                let is_odd = counts.add(&truth, &walks);
                if is_odd || args.verbose && walks[0].truncation.is_some() {
                    print_stacks(&truth, &walks, &maps);
                }
                saved.extend(
                    (truth.is_complete && args.save.is_some()).then_some((truth.thread, truth.ips)),
                );
            }
        }
        ensure!(counts.states > before, "the program ended before it could be stopped: {printed}");
    }
    if let Some(path) = &args.save {
        save(&args.command[0], saved, path)?;
    }
    println!("{}", serde_json::to_string(&counts)?);
    Ok(())
}

/// None once the program has ended.
fn next_state(gdb: &mut Gdb, pid: u32) -> Result<Option<(Vec<Backtrace>, MemoryMaps)>> {
    let Ok(process) = Process::new(pid as i32) else { return Ok(None) };
    let cpu_time = || {
        let threads = process.tasks().into_iter().flatten().flatten();
        Duration::from_nanos(
            threads.filter_map(|it| Some(it.schedstat().ok()?.sum_exec_runtime)).sum(),
        )
    };
    let (start, until) = (Instant::now(), cpu_time() + MAX_RUN.mul_f64(0.1 + fastrand::f64()));
    gdb.send("continue")?;
    while cpu_time() < until && start.elapsed() < MAX_WAIT {
        std::thread::sleep(Duration::from_micros(fastrand::u64(500..1500)));
    }
    kill_process(Pid::from_raw(pid as i32).context("a pid is not zero")?, Signal::STOP)?;
    let backtraces = gdb.backtraces()?;
    Ok(process.maps().ok().filter(|_| !backtraces.is_empty()).map(|maps| (backtraces, maps)))
}

impl Counts {
    /// Returns whether the stacks need a look.
    fn add(&mut self, truth: &Backtrace, [agent, kernel]: &[Walk; 2]) -> bool {
        let is_whole = agent.truncation.is_none();
        // Ours lie inside the call, unless the frame was interrupted.
        let is_same = |(ours, theirs): (&u64, &u64)| theirs.wrapping_sub(*ours) <= 1;
        let fits = agent.addresses.len() <= truth.ips.len()
            && agent.addresses.iter().zip(&truth.ips).all(is_same)
            && (!is_whole || agent.addresses.len() == truth.ips.len());
        let walkers_agree = match kernel.truncation {
            None => is_whole && kernel.addresses == agent.addresses,
            // The agent judges the frame at which the kernel hands over.
            Some(_) => agent
                .addresses
                .starts_with(&kernel.addresses[..kernel.addresses.len().saturating_sub(1)]),
        };
        let differs = truth.is_complete && !fits || !walkers_agree;
        self.stacks += 1;
        self.whole += usize::from(is_whole);
        self.whole_in_kernel += usize::from(kernel.truncation.is_none());
        self.completed_by_gdb += usize::from(truth.is_complete);
        self.agreed += usize::from(truth.is_complete && is_whole && fits);
        self.differing += usize::from(differs);
        differs || truth.is_complete && !is_whole
    }
}

/// None outside executable memory.
fn place(maps: &MemoryMaps, address: u64) -> Option<String> {
    let map = maps.iter().find(|map| (map.address.0..map.address.1).contains(&address))?;
    map.perms.contains(MMPermissions::EXECUTE).then(|| match &map.pathname {
        MMapPath::Path(path) => {
            format!(
                "{}+{:#x}",
                path.file_name().unwrap_or_default().display(),
                address - map.address.0 + map.offset
            )
        }
        _ => format!("{address:#x}"),
    })
}

fn print_stacks(truth: &Backtrace, walks: &[Walk; 2], maps: &MemoryMaps) {
    let print = |who: &str, addresses: &[u64], end: Option<&str>| {
        let places: Vec<_> =
            addresses.iter().map(|&it| place(maps, it).unwrap_or_else(|| "?".into())).collect();
        eprintln!("{who:>7}: {} ({})", places.join(" "), end.unwrap_or("whole"));
    };
    eprintln!("Thread {}, leaf first, by offsets in files:", truth.tid);
    print("gdb", &truth.ips, (!truth.is_complete).then_some("incomplete"));
    print("agent", &walks[0].addresses, walks[0].truncation);
    print("kernel", &walks[1].addresses, walks[1].truncation);
}

fn save(program: &OsString, threads: Vec<(Thread, Vec<u64>)>, path: &PathBuf) -> Result<()> {
    let saved =
        serde_json::json!({ "program": hex::encode(fs::read(program)?), "threads": threads });
    let mut file =
        flate2::write::GzEncoder::new(fs::File::create(path)?, flate2::Compression::best());
    std::io::Write::write_all(&mut file, &serde_json::to_vec(&saved)?)?;
    Ok(file.try_finish()?)
}
