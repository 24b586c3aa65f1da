//! `rootward agent`.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::ValueHint::{CommandWithArguments, DirPath, FilePath};
use clap::builder::BoolishValueParser;

use super::push::{LabelArgs, PushArgs, or_usage_error};
use super::symbolize::SymbolArgs;
use super::target::TargetArgs;
use crate::limits::sampling::{MAX_DEPTH, MAX_FREQUENCY};
use crate::pipeline::{Overhead, Target, UnsupportedHost};
use crate::profile::counted::{EventChoice, EventParser};
use crate::runtime::Selection;
use crate::service;
use crate::service::config::{Count, Interval, Listen, Sources};

#[derive(clap::Args)]
#[command(
    after_help = "Flags win over variables, and variables over the file. Without a target the whole \
    host is profiled. SIGHUP reloads the file; SIGTERM stores the open window and stops."
)]
#[command(mut_arg("debuginfod_timeout", |flag| {
    flag.default_value("30m").help("Give up a download from a debuginfod server after this long")
}))]
pub struct Args {
    /// Read settings from this TOML file
    #[arg(long, value_name = "FILE", value_hint = FilePath, env = "ROOTWARD_CONFIG")]
    config: Option<PathBuf>,
    /// Only check the settings, and the files that they name
    #[arg(long)]
    check_config: bool,
    /// Samples per second of CPU time [default: 19]
    #[arg(short = 'F', long, value_name = "HZ", env = "ROOTWARD_FREQUENCY")]
    frequency: Option<Count<MAX_FREQUENCY>>,
    /// The length of a window [default: 10s]
    #[arg(long, value_name = "DURATION", env = "ROOTWARD_INTERVAL")]
    interval: Option<Interval>,
    /// What to measure [default: cpu]
    #[arg(short = 'e', long, value_delimiter = ',', value_parser = EventParser, env = "ROOTWARD_EVENTS")]
    events: Option<Vec<EventChoice>>,
    /// Detach uprobes once they take more than this percentage of one CPU [default: 5]
    #[arg(long, value_name = "PCT", env = "ROOTWARD_MAX_OVERHEAD")]
    max_overhead: Option<Overhead>,
    /// Cut stacks after this many frames [default: 4096]
    #[arg(long, value_name = "N", env = "ROOTWARD_MAX_DEPTH")]
    max_depth: Option<Count<MAX_DEPTH>>,
    /// Whose frames to show among the native ones: all, none, or a list such as `python` [default: all]
    #[arg(long, value_name = "LIST", env = "ROOTWARD_RUNTIMES")]
    runtimes: Option<Selection>,
    /// Keep the interpreter's own dispatch and call frames too
    #[arg(long, env = "ROOTWARD_INTERPRETER_FRAMES", value_parser = BoolishValueParser::new())]
    #[arg(value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    interpreter_frames: Option<bool>,
    /// Where the history and the spool are kept [default: /var/lib/rootward]
    #[arg(long, value_name = "DIR", value_hint = DirPath, env = "ROOTWARD_STATE_DIR")]
    state_dir: Option<PathBuf>,
    /// Serve health, metrics and profiles here, or `off` [default: 127.0.0.1:7411]
    #[arg(long, value_name = "ADDR", env = "ROOTWARD_LISTEN")]
    listen: Option<Listen>,
    /// Ask HTTP clients for the token in this file
    #[arg(long, value_name = "FILE", value_hint = FilePath, env = "ROOTWARD_TOKEN_FILE")]
    token_file: Option<PathBuf>,
    /// Serve everything to anyone who can connect, without a token
    #[arg(long, env = "ROOTWARD_ALLOW_ANONYMOUS", value_parser = BoolishValueParser::new())]
    #[arg(value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    allow_anonymous: Option<bool>,
    /// Run even on a kernel whose version is known to be unsafe
    #[arg(long, env = "ROOTWARD_ALLOW_UNSAFE_KERNEL", value_parser = BoolishValueParser::new())]
    #[arg(value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    allow_unsafe_kernel: Option<bool>,
    /// Label samples with their process's arguments, which may hold secrets
    #[arg(long, env = "ROOTWARD_COMMAND_LINES", value_parser = BoolishValueParser::new())]
    #[arg(value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    command_lines: Option<bool>,
    /// Name the pods of this Kubernetes node, as its API server tells
    #[arg(long, value_name = "NAME", env = "ROOTWARD_KUBERNETES_NODE")]
    kubernetes_node: Option<String>,
    /// A program to run and profile, with its arguments; the agent ends with it
    #[arg(last = true, conflicts_with = "target", value_hint = CommandWithArguments)]
    command: Vec<OsString>,
    #[command(flatten)]
    target: TargetArgs,
    #[command(flatten)]
    symbols: SymbolArgs,
    #[command(flatten)]
    push: PushArgs,
    #[command(flatten)]
    labels: LabelArgs,
}

impl Args {
    fn sources(self) -> Result<Sources> {
        let command = (!self.command.is_empty()).then_some(Target::Command(self.command));
        Ok(Sources {
            file: self.config,
            frequency: self.frequency,
            interval: self.interval,
            events: self.events,
            max_overhead: self.max_overhead,
            max_depth: self.max_depth,
            runtimes: self.runtimes,
            interpreter_frames: self.interpreter_frames,
            target: self.target.target()?.or(command),
            state_dir: self.state_dir,
            symbols: self.symbols.options(),
            allow_unsafe_kernel: self.allow_unsafe_kernel,
            command_lines: self.command_lines,
            labels: self.labels.fixed()?,
            push_labels: self.labels.push_labels,
            destinations: self.push.destinations()?,
            listen: self.listen,
            token_file: self.token_file,
            allow_anonymous: self.allow_anonymous,
            kubernetes_node: self.kubernetes_node,
            pods: Default::default(),
        })
    }
}

/// A failure that another start would repeat exits with 2, on which systemd gives up.
pub fn run(args: Args) -> Result<ExitCode> {
    let only_check = args.check_config;
    let sources = or_usage_error(args.sources());
    let config = or_usage_error(sources.load());
    or_usage_error(config.check_target());
    if only_check {
        eprintln!("The configuration is valid.");
        return Ok(ExitCode::SUCCESS);
    }
    start_log();
    match service::run(&sources, config) {
        Err(error) if error.is::<UnsupportedHost>() => or_usage_error(Err(error)),
        outcome => outcome.map(|()| ExitCode::SUCCESS),
    }
}

fn start_log() {
    let log = tracing_subscriber::fmt()
        .with_writer(io::stderr)
        .with_target(false)
        .log_internal_errors(false);
    // The journal keeps the time itself.
    if service::is_supervising() { log.without_time().init() } else { log.init() }
}
