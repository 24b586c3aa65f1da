//! `rootward top`: the last few seconds, live in the terminal.

mod screen;
mod table;
mod terminal;

use std::collections::VecDeque;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::process::ExitCode;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use self::screen::{Request, Screen};
use self::table::List;
use self::terminal::Terminal;
use super::destination::STDOUT;
use super::output::{Output, OutputArgs};
use super::record::command::{RecordedCommand, Stop};
use super::record::duration;
use super::record::signals::StopSignals;
use super::runtimes::RuntimeArgs;
use super::symbolize::SymbolArgs;
use super::target::TargetArgs;
use crate::limits::sampling::MAX_FREQUENCY;
use crate::pipeline::{Options, Pipeline, Target};
use crate::profile::Profile;
use crate::profile::counted::{EventChoice, EventParser};
use crate::profile::ops::Merger;
use crate::symbolize::Symbolizer;

const REFRESH: Duration = Duration::from_secs(1);
const TICK: Duration = Duration::from_millis(100);
const SHOWN_LIVE: Duration = Duration::from_secs(10);
const SHOWN_ONCE: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
#[command(override_usage = "rootward top [OPTIONS] [-- COMMAND... | -p PID | --cgroup PATH | -a]")]
pub struct Args {
    /// Samples per second of CPU time
    #[arg(short = 'F', long, value_name = "HZ", default_value_t = 199,
          value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_FREQUENCY)))]
    frequency: u32,
    /// How much time to show [default: the last 10s; 3s with --once]
    #[arg(short = 'd', long, value_parser = duration)]
    duration: Option<Duration>,
    /// What to measure
    #[arg(short = 'e', long, value_delimiter = ',', default_value = "cpu", value_parser = EventParser)]
    events: Vec<EventChoice>,
    #[command(flatten)]
    runtimes: RuntimeArgs,
    /// What to list first
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    list: List,
    /// Print one table after -d, and exit
    #[arg(long)]
    once: bool,
    /// The most rows that --once prints, or 0 for all
    #[arg(short = 'n', long, value_name = "ROWS", default_value_t = 20)]
    limit: usize,
    /// Run even on a kernel whose version is known to be unsafe
    #[arg(long)]
    allow_unsafe_kernel: bool,
    #[command(flatten)]
    target: TargetArgs,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    symbols: SymbolArgs,
    /// A program to run and watch. With no target at all, the whole host is watched
    #[arg(last = true, conflicts_with = "target", value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    ensure!(
        args.once || io::stdin().is_terminal() && io::stdout().is_terminal(),
        "top needs a terminal; --once prints one table"
    );
    let command = (!args.command.is_empty()).then(|| Target::Command(args.command.clone()));
    let options = Options {
        runtimes: args.runtimes.options(),
        debug_dirs: args.symbols.options().folders(),
        allow_unsafe_kernel: args.allow_unsafe_kernel,
        has_priority: true,
        ..Options::new(args.target.target()?.or(command).unwrap_or(Target::Host), args.frequency)
            .with_events(&args.events)?
    };
    options.require_sample_type(args.output.sample_type.as_deref())?;
    // A file that cannot be written is refused now, and not when there is something to lose.
    let outputs = args.output.create()?;
    let is_to_stdout = args.output.paths.iter().any(|path| path == STDOUT);
    anyhow::ensure!(
        args.once || !is_to_stdout,
        "`-o -` needs --once, since the screen takes standard output"
    );
    let mut signals = StopSignals::catch()?;
    let start = || Pipeline::start(options);
    let mut pipeline = if args.once { start() } else { away_from_terminal(start)? }?;
    let child = pipeline.take_child();
    let screen = Screen::new(args.list.clone(), args.output.sample_type.clone());
    let outcome = match args.once {
        true => print_once(&args, &pipeline, (screen, outputs), &mut signals),
        false => watch(&args, &pipeline, screen, &mut signals),
    };
    drop(pipeline);
    if let Some(child) = child {
        let mut command = RecordedCommand::stop(child, Stop::TimeUp);
        command.wait_briefly()?;
        command.wait(&mut signals)?;
    }
    outcome.map(|()| ExitCode::SUCCESS)
}

/// A command that is started meanwhile neither takes our keys nor writes on our screen.
fn away_from_terminal<T>(start: impl FnOnce() -> T) -> io::Result<T> {
    let replace = |with: [BorrowedFd; 3]| {
        for (number, with) in (0..).zip(with) {
            // SAFETY: both descriptors are open, and the standard one stays so.
            unsafe { libc::dup2(with.as_raw_fd(), number) };
        }
    };
    let null = File::options().read(true).write(true).open("/dev/null")?;
    let input = io::stdin().as_fd().try_clone_to_owned()?;
    let output = io::stdout().as_fd().try_clone_to_owned()?;
    let errors = io::stderr().as_fd().try_clone_to_owned()?;
    replace([null.as_fd(); 3]);
    let started = start();
    replace([input.as_fd(), output.as_fd(), errors.as_fd()]);
    Ok(started)
}

fn print_once(
    args: &Args,
    pipeline: &Pipeline,
    (mut screen, outputs): (Screen, Vec<Output>),
    signals: &mut StopSignals,
) -> Result<()> {
    let start = Instant::now();
    while let Some(left) = args.duration.unwrap_or(SHOWN_ONCE).checked_sub(start.elapsed())
        && !pipeline.wait_for_target(left.min(TICK))
        && signals.take().is_none()
    {}
    let mut symbolizer = Symbolizer::new(args.symbols.options());
    screen.show(pipeline.close_window()?.finish(&mut symbolizer, &|_, _| {}).profile);
    if !outputs.is_empty() {
        let Some(profile) = screen.selection() else { anyhow::bail!("there are no samples") };
        outputs.into_iter().try_for_each(|output| output.write(&profile))?;
    }
    let lines = screen.text(if args.limit == 0 { usize::MAX } else { args.limit });
    Ok(writeln!(io::stdout(), "{}", lines.join("\n"))?)
}

fn watch(
    args: &Args,
    pipeline: &Pipeline,
    mut screen: Screen,
    signals: &mut StopSignals,
) -> Result<()> {
    let mut notes = Vec::new();
    let outcome = std::thread::scope(|scope| {
        let (_keep_sampling, stop) = mpsc::channel();
        let (sender, profiles) = mpsc::sync_channel(1);
        scope.spawn(move || {
            if let Err(error) = sample(args, pipeline, &stop, &sender) {
                let _ = sender.send(Err(error));
            }
        });
        let (terminal, mut drawn_for, mut latest) = (Terminal::open()?, None, None);
        while signals.take().is_none() {
            latest = profiles.try_iter().last().transpose()?.or(latest);
            if let Some((profile, has_ended)) = latest.take_if(|_| !screen.is_paused) {
                screen.show(profile);
                screen.message = has_ended
                    .then(|| "The target has ended. q quits.".into())
                    .or(screen.message.take());
                drawn_for = None;
            }
            let size = terminal.size();
            if drawn_for.replace(size) != Some(size) {
                terminal.draw(&screen.lines(size.1))?;
            }
            for key in terminal.keys(TICK) {
                drawn_for = None;
                match screen.press(key) {
                    Some(Request::Quit) => return Ok(()),
                    Some(Request::Save) => {
                        let note = save(&screen, &args.output)
                            .unwrap_or_else(|it| format!("Not saved: {it:#}"));
                        notes.push(screen.message.insert(note).clone());
                    }
                    None => {}
                }
            }
        }
        Ok(())
    });
    notes.iter().for_each(|note| drop(writeln!(io::stderr(), "{note}")));
    outcome
}

/// Sends the sum of the latest windows at each refresh, and whether the target has ended, until it
/// has or `stop` closes. Names can take seconds, which keys must not wait for.
fn sample(
    args: &Args,
    pipeline: &Pipeline,
    stop: &mpsc::Receiver<()>,
    profiles: &mpsc::SyncSender<Result<(Profile, bool)>>,
) -> Result<()> {
    let shown = args.duration.unwrap_or(SHOWN_LIVE);
    let (mut symbolizer, mut windows) = (Symbolizer::new(args.symbols.options()), VecDeque::new());
    while stop.recv_timeout(REFRESH) == Err(RecvTimeoutError::Timeout) {
        let has_ended = pipeline.has_target_ended();
        let window = pipeline.close_window()?.finish(&mut symbolizer, &|_, _| {}).profile;
        let since =
            window.end_nanos().saturating_sub(shown.as_nanos().try_into().unwrap_or(i64::MAX));
        windows.push_back(window);
        windows.retain(|window: &Profile| window.end_nanos() > since);
        let mut merger = Merger::default();
        windows.iter().try_for_each(|window| merger.add(window))?;
        let mut sum = merger.finish();
        sum.cut(since..i64::MAX);
        if profiles.send(Ok((sum, has_ended))).is_err() || has_ended {
            break;
        }
    }
    Ok(())
}

/// Returns a line that says where.
fn save(screen: &Screen, asked: &OutputArgs) -> Result<String> {
    let profile = screen.selection();
    let Some(profile) = profile else { anyhow::bail!("there are no samples yet") };
    let mut output = asked.clone();
    output.sample_type = None;
    if output.paths.is_empty() {
        let now = jiff::ZonedDateTime::now().strftime("%Y%m%d-%H%M%S");
        output.paths.push(format!("rootward-top-{now}.pb.gz").into());
    }
    output.create()?.into_iter().try_for_each(|file| file.write(&profile))?;
    let paths = Vec::from_iter(output.paths.iter().map(|path| path.display().to_string()));
    Ok(format!("Saved {}", paths.join(", ")))
}
