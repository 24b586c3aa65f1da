//! The command line. One file per subcommand: arguments in, library call, text out.

mod agent;
mod annotate;
mod check;
mod convert;
mod destination;
mod diff;
mod input;
mod list;
mod manual;
mod merge;
mod output;
mod preload_path;
mod progress;
mod push;
mod record;
mod repair;
mod report;
mod runtimes;
mod stacks;
mod summary;
mod symbolize;
mod target;
mod top;
mod view;

use std::io;
use std::process::ExitCode;

use clap::Parser;

/// An eBPF profiler for native and interpreted programs: every sample, its whole stack, real names.
#[derive(Parser)]
#[command(
    name = "rootward",
    version,
    after_long_help = "Packages put the manual in /usr/share/doc/rootward."
)]
enum Command {
    /// Profile a command, running processes, a cgroup or the whole host
    Record(record::Args),
    /// Profile for ever, keep a history and push it to collectors
    Agent(agent::Args),
    /// Show the costliest functions, processes and threads, live
    Top(top::Args),
    /// Show where every thread of a process is now, and what it waits on
    Stacks(stacks::Args),
    /// Say whether this host can be profiled, and if not, what to change
    Check(check::Args),
    /// List a profile's top functions, callers and callees
    Report(report::Args),
    /// Show a function's cost by source line or instruction
    Annotate(annotate::Args),
    /// Serve the page of a profile, or of the agent's history, to your browser
    View(view::Args),
    /// Turn pprof, folded text, perf.data or an XRay log into another format
    Convert(convert::Args),
    /// Add profiles together
    Merge(merge::Args),
    /// Compare two profiles, or fail a build that got slower
    Diff(diff::Args),
    /// Complete the stacks that a depth limit cut, in any pprof file
    Repair(repair::Args),
    /// Name the frames of a profile from a stripped host, by build id
    Symbolize(symbolize::Args),
    /// Write out the library for `--events alloc`, and print its path for LD_PRELOAD
    PreloadPath(preload_path::Args),
    /// Print the man page or shell completions
    #[command(hide = true)]
    Manual(manual::Args),
}

/// Runs the `rootward` command with this process's arguments.
pub fn run() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Record(args) => record::run(args),
        Command::Agent(args) => {
            crate::rights::set_agent();
            agent::run(args)
        }
        Command::Top(args) => top::run(args),
        Command::Stacks(args) => stacks::run(args),
        Command::Check(args) => check::run(args),
        Command::Report(args) => report::run(args),
        Command::Annotate(args) => annotate::run(args),
        Command::View(args) => view::run(args),
        Command::Convert(args) => convert::run(args),
        Command::Merge(args) => merge::run(args),
        Command::Diff(args) => diff::run(args),
        Command::Repair(args) => repair::run(args),
        Command::Symbolize(args) => symbolize::run(args),
        Command::PreloadPath(args) => preload_path::run(args),
        Command::Manual(args) => manual::run(args),
    };
    outcome.unwrap_or_else(|error| {
        // A reader such as `head` that has seen enough is no failure.
        if error
            .downcast_ref::<io::Error>()
            .is_some_and(|cause| cause.kind() == io::ErrorKind::BrokenPipe)
        {
            return ExitCode::SUCCESS;
        }
        eprintln!("rootward: {error:#}");
        ExitCode::FAILURE
    })
}
