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
    let mut is_fit = true;
    for check in CHECKS {
        is_fit &= tell(check.name, (check.run)(args.allow_unsafe_kernel).map_err(Into::into))?;
    }
    if is_fit {
        is_fit = tell("sampling", try_events(&args, &[Event::Cpu]))?;
        // Without these, CPU profiles can still be taken.
        tell("waits", try_events(&args, &[Event::Wait, Event::Sched]))?;
        tell("memory", try_events(&args, &[Event::Memory, Event::Alloc]))?;
    }
    writeln!(io::stdout(), "This host {} be profiled.", if is_fit { "can" } else { "cannot" })?;
    for (client, outcome) in clients.iter().zip(ship::probe(&clients)?) {
        let name = format!("push to {}", client.destination);
        is_fit &= tell(&name, outcome.map(|()| "it took a profile of one sample".into()))?;
    }
    Ok(if is_fit { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn tell(name: &str, outcome: Result<String>) -> io::Result<bool> {
    match &outcome {
        Ok(found) => writeln!(io::stdout(), "ok      {name}: {found}"),
        Err(error) => writeln!(io::stdout(), "FAILED  {name}: {error:#}"),
    }?;
    Ok(outcome.is_ok())
}

fn try_events(args: &Args, events: &[Event]) -> Result<String> {
    let (mut programs, walks) = pipeline::trial(Options {
        events: events.to_vec(),
        allow_unsafe_kernel: args.allow_unsafe_kernel,
        ..Options::new(Target::Processes(Vec::new()), 19)
    })?;
    let mut text = match walks {
        true => "the kernel walks stacks itself".to_owned(),
        false => "every stack is copied, since this kernel has no bpf_loop".to_owned(),
    };
    text += match walks {
        true => ", and reads interpreters' frames",
        false => ". Interpreters get native frames only",
    };
    programs.sort();
    for (name, count) in programs.iter().filter(|_| args.verbose) {
        text += &format!("\n          {name}: {count} instructions verified");
    }
    Ok(text)
}
