//! `rootward record`: one window of the pipeline, written to files.

pub(super) mod command;
mod files;
pub(super) mod signals;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use indicatif::ProgressBar;

use self::command::{RecordedCommand, Stop};
use self::files::Files;
use self::signals::StopSignals;
use super::output::OutputArgs;
use super::progress::{bar, while_naming};
use super::push::{LabelArgs, PushArgs, or_usage_error};
use super::runtimes::RuntimeArgs;
use super::summary;
use super::symbolize::SymbolArgs;
use super::target::{TargetArgs, processes_of_threads};
use crate::limits::sampling::{MAX_DEPTH, MAX_FREQUENCY, MAX_RECORDING_TIMES};
use crate::pipeline::{Options, Overhead, Pipeline, Target, Tuning};
use crate::profile::counted::{EventChoice, EventParser};
use crate::profile::ops::COMMAND_RUN;
use crate::profile::{Event, Profile};
use crate::ship::{self, Client, Labeling};
use crate::symbolize::Symbolizer;

#[derive(clap::Args)]
#[command(
    override_usage = "rootward record [OPTIONS] <-- COMMAND... | -p PID | -t TID | --cgroup PATH | -a>"
)]
pub struct Args {
    /// Samples per second of CPU time
    #[arg(short = 'F', long, value_name = "HZ", default_value_t = 999,
          value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_FREQUENCY)))]
    frequency: u32,
    /// Stop after this long, such as 30s or 2m; a bare number is seconds
    #[arg(short = 'd', long, value_parser = duration)]
    duration: Option<Duration>,
    /// What to measure
    #[arg(short = 'e', long, value_delimiter = ',', default_value = "cpu", value_parser = EventParser)]
    events: Vec<EventChoice>,
    /// Detach uprobes once they take more than this percentage of one CPU
    #[arg(long, value_name = "PCT", default_value_t = Overhead::DEFAULT)]
    max_overhead: Overhead,
    /// Keep only threads whose name matches; `*` and `?` are wildcards (repeatable)
    #[arg(long = "thread", value_name = "PATTERN")]
    threads: Vec<String>,
    /// Cut stacks after this many frames
    #[arg(long, value_name = "N", default_value_t = Options::DEFAULT_MAX_DEPTH,
          value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_DEPTH)))]
    max_depth: u32,
    /// Leave cut stacks as they are, rather than complete them from the thread's other stacks
    #[arg(long)]
    no_repair: bool,
    #[command(flatten)]
    runtimes: RuntimeArgs,
    /// Run even on a kernel whose version is known to be unsafe
    #[arg(long)]
    allow_unsafe_kernel: bool,
    /// Write the summary's counts to a file, as JSON
    #[arg(long, value_name = "FILE", value_hint = clap::ValueHint::FilePath)]
    summary_json: Option<PathBuf>,
    #[command(flatten)]
    target: TargetArgs,
    /// Profile only these running threads
    #[arg(short = 't', long = "tid", value_name = "TID", value_delimiter = ',', group = "target")]
    tids: Vec<u32>,
    /// Label samples with their process's arguments, which may hold secrets
    #[arg(long)]
    command_lines: bool,
    /// As in perf. It changes nothing, since stacks are always recorded
    #[arg(short = 'g', overrides_with = "asks_for_stacks")]
    asks_for_stacks: bool,
    /// As in perf. It changes nothing, since each frame is unwound in the way that suits it
    #[arg(long, value_name = "MODE")]
    call_graph: Option<String>,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    symbols: SymbolArgs,
    #[arg(long, hide = true)]
    rule_blocks: Option<u32>,
    #[arg(long, hide = true, value_parser = clap::value_parser!(u32).range(4096..=1 << 30))]
    ring_size: Option<u32>,
    #[arg(long, hide = true)]
    no_kernel_walk: bool,
    #[arg(long, hide = true)]
    no_times: bool,
    /// The program to run and profile, with its arguments
    #[arg(trailing_var_arg = true, required_unless_present = "target", conflicts_with = "target",
          value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
    #[command(flatten)]
    push: PushArgs,
    #[command(flatten)]
    labels: LabelArgs,
}

pub(super) fn duration(text: &str) -> Result<Duration> {
    let duration = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds)?,
        Err(_) => humantime::parse_duration(text)?,
    };
    anyhow::ensure!(!duration.is_zero(), "it must be more than zero");
    Ok(duration)
}

impl Args {
    fn options(&self) -> Result<Options> {
        let target = match self.target.target()? {
            Some(target) => target,
            None if self.tids.is_empty() => Target::Command(self.command.clone()),
            None => processes_of_threads(&self.tids)?,
        };
        Ok(Options {
            max_overhead: self.max_overhead,
            keeps_exited: true,
            max_depth: self.max_depth,
            repair: !self.no_repair,
            runtimes: self.runtimes.options(),
            threads: self.threads.clone(),
            tids: self.tids.clone(),
            command_lines: self.command_lines,
            debug_dirs: self.symbols.options().folders(),
            allow_unsafe_kernel: self.allow_unsafe_kernel,
            max_window_frames: usize::MAX,
            max_window_times: if self.no_times { 0 } else { MAX_RECORDING_TIMES },
            has_priority: true,
            tuning: Tuning {
                rule_blocks: self.rule_blocks,
                ring_bytes: self.ring_size,
                no_kernel_walk: self.no_kernel_walk,
            },
            ..Options::new(target, self.frequency).with_events(&self.events)?
        })
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    let options = args.options()?;
    options.require_sample_type(args.output.sample_type.as_deref())?;
    let (clients, labeling) =
        (or_usage_error(args.push.clients()), or_usage_error(args.labels.labeling()));
    let mut signals = StopSignals::catch()?;
    let files = Files::create(&args.output, args.summary_json.as_deref())?;
    if args.asks_for_stacks || args.call_graph.is_some() {
        note("Stacks are always recorded, so -g and --call-graph are not needed.");
    }

    let mut pipeline = Pipeline::start(options.clone())?;
    let child = pipeline.take_child();
    let is_timed = options.has(Event::Cpu) || options.has_off_cpu();
    let rate = if is_timed { format!(" at {} Hz", args.frequency) } else { String::new() };
    note(&format!("Recording {}{rate}. Ctrl-C stops.", describe(&options.target, &options.tids)));
    // A command has the terminal to itself.
    let progress = if child.is_some() { ProgressBar::hidden() } else { bar("{spinner} {elapsed}") };
    let stop = wait(&pipeline, &options.tids, args.duration, &mut signals, &progress);
    let offspring = pipeline.processes_of_command();
    let raw = pipeline.stop()?;
    let mut command = child.map(|child| RecordedCommand::stop(child, stop));

    let mut window =
        while_naming(|progress| raw.finish(&mut Symbolizer::new(args.symbols.options()), progress));
    if command.is_some() && matches!(stop, Stop::TargetEnded) {
        window.profile.add_comment(COMMAND_RUN);
    }
    labeling.stamp(&mut window.profile);
    let outcome = files.write(&window)?;
    if matches!(stop, Stop::Signal(signal) if !signal.is_from_keyboard) {
        // A sender such as `timeout` signals us and then our group, which is one request.
        signals.take();
    }
    let waited = command.as_mut().map_or(Ok(()), RecordedCommand::wait_briefly);
    let summary =
        summary::of(&window, &options, args.output.sample_type.as_deref(), &outcome.written);
    note(&summary.unwrap_or_else(|error| format!("rootward: {error:#}")));
    let others =
        offspring.into_iter().filter(|&pid| command.as_ref().map(|it| it.pid()) != Some(pid));
    if let Some(text) = summary::left_running(others) {
        note(&text);
    }
    outcome.failures.iter().for_each(|failure| note(&format!("rootward: {failure}")));
    waited?;

    // The files are safe now, so Ctrl-C need not wait for a collector that hangs.
    let is_pushed = clients.is_empty()
        || signals.fatal_during(|| push(&clients, &window.profile, &labeling))?;
    let status = command.map(|command| command.wait(&mut signals)).transpose()?.flatten();
    Ok(match status.filter(|status| !status.success()) {
        _ if !outcome.failures.is_empty() => ExitCode::FAILURE,
        Some(status) => command::pass_on(status, stop),
        None if is_pushed => ExitCode::SUCCESS,
        None => ExitCode::FAILURE,
    })
}

/// Returns whether every collector took the profile.
fn push(clients: &[Arc<Client>], profile: &Profile, labeling: &Labeling) -> Result<bool> {
    let outcomes = ship::push(clients, profile, labeling)?;
    for (client, outcome) in clients.iter().zip(&outcomes) {
        let destination = &client.destination;
        note(&match outcome {
            Ok(()) => format!("Pushed to {destination}."),
            Err(cause) => format!("rootward: cannot push to {destination}: {cause}"),
        });
    }
    Ok(outcomes.iter().all(Result::is_ok))
}

/// The terminal may have hung up, and the profile must be written all the same.
fn note(text: &str) {
    let _ = std::io::Write::write_all(&mut std::io::stderr(), format!("{text}\n").as_bytes());
}

fn describe(target: &Target, tids: &[u32]) -> String {
    match Vec::from_iter(tids.iter().map(u32::to_string)) {
        tids if tids.is_empty() || !matches!(target, Target::Processes(_)) => target.to_string(),
        tids => format!("thread {}", tids.join(", ")),
    }
}

fn wait(
    pipeline: &Pipeline,
    tids: &[u32],
    limit: Option<Duration>,
    signals: &mut StopSignals,
    progress: &ProgressBar,
) -> Stop {
    const TICK: Duration = Duration::from_millis(200);
    let start = Instant::now();
    let stop = loop {
        let left = limit.map_or(TICK, |limit| limit.saturating_sub(start.elapsed()));
        let has_ended = pipeline.wait_for_target(left.min(TICK))
            || !tids.is_empty()
                && tids.iter().all(|tid| !Path::new(&format!("/proc/{tid}")).exists());
        // Ctrl-C reaches the command too, and then this was no whole run of it.
        match signals.take() {
            Some(signal) => break Stop::Signal(signal),
            None if has_ended => break Stop::TargetEnded,
            None if left.is_zero() => break Stop::TimeUp,
            None => progress.tick(),
        }
    };
    progress.finish_and_clear();
    stop
}
