//! `rootward check`: whether this host can be profiled.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;

use super::push::{PushArgs, or_usage_error};
use crate::pipeline::{self, Options, Target};
use crate::profile::Event;
use crate::sampler::CHECKS;
use crate::ship;

#[derive(clap::Args)]
pub struct Args {
    /// Accept a kernel whose version is known to be unsafe
    #[arg(long)]
    allow_unsafe_kernel: bool,
    /// Also give the number of instructions that the verifier went through for each program
    #[arg(short, long)]
    verbose: bool,
    #[command(flatten)]
    push: PushArgs,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let clients = or_usage_error(args.push.clients());
    let mut has_passed = true;
    for check in CHECKS {
        has_passed &= tell(check.name, (check.run)(args.allow_unsafe_kernel).map_err(Into::into))?;
    }
    if has_passed {
        has_passed = tell("sampling", try_events(&args, &[Event::Cpu]))?;
        // Without these, CPU profiles can still be taken.
        tell("waits", try_events(&args, &[Event::Wait, Event::Sched]))?;
        tell("memory", try_events(&args, &[Event::Memory, Event::Alloc]))?;
    }
    writeln!(io::stdout(), "This host {} be profiled.", if has_passed { "can" } else { "cannot" })?;
    for (client, outcome) in clients.iter().zip(ship::probe(&clients)?) {
        let name = format!("push to {}", client.destination);
        has_passed &= tell(&name, outcome.map(|()| "it took a profile of one sample".into()))?;
    }
    Ok(if has_passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn tell(name: &str, outcome: Result<String>) -> io::Result<bool> {
    match &outcome {
        Ok(found) => writeln!(io::stdout(), "ok      {name}: {found}"),
        Err(error) => writeln!(io::stdout(), "FAILED  {name}: {error:#}"),
    }?;
    Ok(outcome.is_ok())
}

fn try_events(args: &Args, events: &[Event]) -> Result<String> {
    let (mut programs, has_bpf_loop) = pipeline::trial(Options {
        events: events.to_vec(),
        allow_unsafe_kernel: args.allow_unsafe_kernel,
        ..Options::new(Target::Processes(Vec::new()), 19)
    })?;
    let mut text = String::from(match has_bpf_loop {
        _ if events != [Event::Cpu] => "the kernel takes the programs",
        true => "the kernel walks stacks itself, and reads interpreters' frames",
        false => {
            "every stack is copied, since this kernel has no bpf_loop. Interpreters get native \
             frames only"
        }
    });
    programs.sort();
    for (name, count) in programs.iter().filter(|_| args.verbose) {
        text += &format!("\n          {name}: {count} instructions verified");
    }
    Ok(text)
}
