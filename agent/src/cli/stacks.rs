//! `rootward stacks`: where every thread is now, without stopping the process.

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};
use indexmap::IndexMap;

use super::runtimes::RuntimeArgs;
use super::symbolize::SymbolArgs;
use super::target::{Children, pids_of};
use crate::arch::syscall::Syscall;
use crate::pipeline::{Options, Pipeline, RawWindow, Target, ThreadState};
use crate::process::live_threads;
use crate::profile::{Event, FrameKind, Profile, StackId};
use crate::symbolize::Symbolizer;
use crate::text::printable;

#[derive(clap::Args)]
pub struct Args {
    /// The processes to look at, by pid or by name
    #[arg(
        short = 'p',
        long = "pid",
        value_name = "PID|NAME",
        value_delimiter = ',',
        required = true
    )]
    processes: Vec<String>,
    /// Show the kernel's frames too
    #[arg(long)]
    kernel: bool,
    #[command(flatten)]
    runtimes: RuntimeArgs,
    /// Run even on a kernel whose version is known to be unsafe
    #[arg(long)]
    allow_unsafe_kernel: bool,
    #[command(flatten)]
    symbols: SymbolArgs,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let pids = pids_of(&args.processes, Children::Listed)?;
    let pipeline = Pipeline::start(Options {
        events: vec![Event::Cpu, Event::Wait, Event::Sched],
        repair: false,
        runtimes: args.runtimes.options(),
        tracks_threads: true,
        debug_dirs: args.symbols.options().folders(),
        allow_unsafe_kernel: args.allow_unsafe_kernel,
        ..Options::new(Target::Processes(pids.clone()), 999)
    })?;
    let (raw, unseen) = look(&pipeline, &pids)?;
    drop(pipeline);
    let mut window = raw.finish(&mut Symbolizer::new(args.symbols.options()), &|_, _| {});
    window.threads.retain(|thread| pids.contains(&thread.pid));
    ensure!(!window.threads.is_empty(), "no thread was found: the process may have exited");
    window.threads.sort_by_key(|thread| (thread.pid, thread.tid));

    let mut groups: IndexMap<_, Vec<&ThreadState>> = IndexMap::new();
    for thread in &window.threads {
        let frames = frames(&window.profile, thread.stack, args.kernel);
        groups.entry((thread.pid, doing(thread), frames)).or_default().push(thread);
    }
    let mut out = io::stdout().lock();
    for ((pid, doing, frames), threads) in groups {
        let names =
            threads.iter().map(|thread| format!("{} ({})", thread.tid, printable(&thread.name)));
        let (names, count) = (names.collect::<Vec<_>>().join(", "), threads.len());
        let plural = if count == 1 { "" } else { "s" };
        writeln!(out, "{count} thread{plural} of pid {pid}, {doing}: {names}\n{frames}")?;
    }
    if unseen > 0 {
        writeln!(out, "{unseen} more could not be caught.")?;
    }
    Ok(ExitCode::SUCCESS)
}

/// A blocked thread is read where it lies, but a running one must meet the timer. Also returns the
/// number of threads that never did.
fn look(pipeline: &Pipeline, pids: &[u32]) -> Result<(RawWindow, usize)> {
    const LONGEST: Duration = Duration::from_millis(300);
    let mut pause = Duration::from_millis(10);
    loop {
        let before: Vec<u32> = pids.iter().flat_map(|&pid| live_threads(pid)).collect();
        std::thread::sleep(pause);
        let window = pipeline.close_window()?;
        let unseen = before.into_iter().filter(|&tid| !window.has_seen_thread(tid)).count();
        if unseen == 0 || pause > LONGEST {
            return Ok((window, unseen));
        }
        pause *= 4;
    }
}

fn doing(thread: &ThreadState) -> String {
    match thread.syscall {
        Some(call @ (Syscall::futex | Syscall::futex_wait)) => {
            format!("{} in {} on {:#x}", thread.state, call.name(), thread.syscall_argument)
        }
        Some(call) => format!("{} in {}", thread.state, call.name()),
        None => thread.state.to_owned(),
    }
}

fn frames(profile: &Profile, stack: StackId, with_kernel: bool) -> String {
    let mut text = String::new();
    for &location in &profile.stacks[stack] {
        let file = profile.locations[location]
            .mapping
            .map(|id| &profile.strings[profile.mappings[id].file]);
        if profile.frame_kind(location) == FrameKind::Kernel && !with_kernel {
            continue;
        }
        for line in profile.lines_of(location) {
            let function = &profile.functions[line.function];
            let place = match &profile.strings[function.file] {
                "" => file.unwrap_or_default().to_owned(),
                source => format!("{source}:{}", line.line),
            };
            text +=
                printable(&format!("    {}  {place}", &profile.strings[function.name])).trim_end();
            text += "\n";
        }
    }
    text
}
