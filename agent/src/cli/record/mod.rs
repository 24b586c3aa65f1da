//! `rootward record`: one window of the pipeline, written to files.

mod files;

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Child, ExitCode};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};
use rustix::process::{Pid, Signal};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};

use self::files::Files;
use super::output::OutputArgs;
use super::push::{LabelArgs, PushArgs, or_usage_error};
use super::summary;
use super::symbolize::SymbolArgs;
use super::target::TargetArgs;
use crate::limits::sampling::{MAX_DEPTH, MAX_FREQUENCY};
use crate::pipeline::{Options, Pipeline, Target, Tuning};
use crate::profile::Event;
use crate::profile::Profile;
use crate::profile::ops::COMMAND_RUN;
use crate::report::printable;
use crate::ship::{self, Client, Labeling};
use crate::symbolize::Symbolizer;

#[derive(clap::Args)]
#[command(
    override_usage = "rootward record [OPTIONS] <-- COMMAND... | -p PID | --cgroup PATH | -a>"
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
    #[arg(long, value_delimiter = ',', default_value = "cpu", ignore_case = true)]
    events: Vec<Event>,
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
    /// Run even on a kernel whose version is known to be unsafe
    #[arg(long)]
    allow_unsafe_kernel: bool,
    /// Write the summary's counts to a file, as JSON
    #[arg(long, value_name = "FILE", value_hint = clap::ValueHint::FilePath)]
    summary_json: Option<PathBuf>,
    #[command(flatten)]
    target: TargetArgs,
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
    /// The program to run and profile, with its arguments
    #[arg(trailing_var_arg = true, required_unless_present = "target", conflicts_with = "target",
          value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
    #[command(flatten)]
    push: PushArgs,
    #[command(flatten)]
    labels: LabelArgs,
}

fn duration(text: &str) -> Result<Duration> {
    let duration = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds)?,
        Err(_) => humantime::parse_duration(text)?,
    };
    anyhow::ensure!(!duration.is_zero(), "it must be more than zero");
    Ok(duration)
}

impl Args {
    fn options(&self) -> Options {
        let target = self.target.target().unwrap_or_else(|| Target::Command(self.command.clone()));
        Options {
            events: self.events.clone(),
            max_depth: self.max_depth,
            repair: !self.no_repair,
            threads: self.threads.clone(),
            debug_dirs: self.symbols.options().folders(),
            allow_unsafe_kernel: self.allow_unsafe_kernel,
            max_window_frames: usize::MAX,
            has_priority: true,
            tuning: Tuning {
                rule_blocks: self.rule_blocks,
                ring_bytes: self.ring_size,
                no_kernel_walk: self.no_kernel_walk,
            },
            ..Options::new(target, self.frequency)
        }
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    let options = args.options();
    options.require_sample_type(args.output.sample_type.as_deref())?;
    let (clients, labeling) =
        (or_usage_error(args.push.clients()), or_usage_error(args.labels.labeling()));
    // Past `ulimit -f`, a write must fail rather than end us.
    signal_hook::flag::register(SIGXFSZ, Arc::default())?;
    let files = Files::create(&args.output, args.summary_json.as_deref())?;
    let is_interrupted = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM].into_iter().chain((!is_under_nohup()).then_some(SIGHUP)) {
        signal_hook::flag::register(signal, is_interrupted.clone())?;
    }

    let mut pipeline = Pipeline::start(options.clone())?;
    let child = pipeline.take_child();
    note(&format!(
        "Recording {} at {} Hz. Ctrl-C stops.",
        describe(&options.target),
        args.frequency
    ));
    // A command has the terminal to itself.
    let progress = if child.is_some() { ProgressBar::hidden() } else { bar("{spinner} {elapsed}") };
    let has_ended = wait(&pipeline, args.duration, &is_interrupted, &progress);
    let raw = pipeline.stop()?;
    if let Some(child) = child.as_ref().filter(|_| !has_ended) {
        let _ = rustix::process::kill_process(Pid::from_child(child), Signal::TERM);
    }

    let progress = bar("Naming frames {bar:30} {pos}/{len}");
    let mut window = raw.finish(&mut Symbolizer::new(args.symbols.options()), &|done, all| {
        progress.set_length(all as u64);
        progress.set_position(done as u64);
    });
    progress.finish_and_clear();
    if child.is_some() && has_ended {
        window.profile.add_comment(COMMAND_RUN);
    }
    labeling.stamp(&mut window.profile);
    let outcome = files.write(&window)?;
    let summary =
        summary::of(&window, &options, args.output.sample_type.as_deref(), &outcome.written);
    note(&summary.unwrap_or_else(|error| format!("rootward: {error:#}")));
    outcome.failures.iter().for_each(|failure| note(&format!("rootward: {failure}")));
    let code = child.map_or(Ok(ExitCode::SUCCESS), |child| exit_code(child, has_ended))?;
    let is_pushed = clients.is_empty() || push(&clients, &window.profile, &labeling)?;
    if !outcome.failures.is_empty() {
        return Ok(ExitCode::FAILURE);
    }
    Ok(if is_pushed || code != ExitCode::SUCCESS { code } else { ExitCode::FAILURE })
}

/// A handler would undo `nohup`, for the command too.
fn is_under_nohup() -> bool {
    let status = procfs::process::Process::myself().and_then(|process| process.status());
    status.is_ok_and(|status| status.sigign & 1 << (SIGHUP - 1) != 0)
}

/// Returns whether every collector took the profile.
fn push(clients: &[Arc<Client>], profile: &Profile, labeling: &Labeling) -> Result<bool> {
    // The files are safe now, so Ctrl-C need not wait for a collector that hangs.
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register_conditional_default(signal, Arc::new(true.into()))?;
    }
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

fn bar(template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the template is valid");
    ProgressBar::no_length().with_style(style)
}

fn describe(target: &Target) -> String {
    let text = match target {
        Target::Command(words) => words[0].display().to_string(),
        Target::Processes(pids) => {
            format!("pid {}", pids.iter().map(u32::to_string).collect::<Vec<_>>().join(", "))
        }
        Target::Cgroup(path) => path.display().to_string(),
        Target::Host => "the whole host".to_owned(),
    };
    printable(&text).into_owned()
}

/// Returns whether the target ended by itself.
fn wait(
    pipeline: &Pipeline,
    limit: Option<Duration>,
    is_interrupted: &AtomicBool,
    progress: &ProgressBar,
) -> bool {
    const TICK: Duration = Duration::from_millis(200);
    let start = Instant::now();
    let has_ended = loop {
        let left = limit.map_or(TICK, |limit| limit.saturating_sub(start.elapsed()));
        let has_ended = pipeline.wait_for_target(left.min(TICK));
        // Ctrl-C reaches the command too, and that end is none of its own.
        if is_interrupted.load(Ordering::Relaxed) {
            break false;
        }
        if has_ended || left.is_zero() {
            break has_ended;
        }
        progress.tick();
    };
    progress.finish_and_clear();
    has_ended
}

/// A command's own status is passed on. One that we ended has none.
fn exit_code(mut child: Child, has_ended: bool) -> Result<ExitCode> {
    const GRACE: Duration = Duration::from_secs(2);
    if has_ended {
        let status = child.wait()?;
        return Ok(ExitCode::from(
            status.code().or(status.signal().map(|n| 128 + n)).unwrap_or(1) as u8
        ));
    }
    let start = Instant::now();
    while child.try_wait()?.is_none() {
        if start.elapsed() > GRACE {
            note(&format!(
                "The command has not ended on SIGTERM, and runs on as pid {}.",
                child.id()
            ));
            break;
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(ExitCode::SUCCESS)
}
