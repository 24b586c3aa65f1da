//! `rootward repair`.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use super::input::{read_file, report_loss};
use super::output::OutputArgs;
use crate::repair::{Repairs, repair};

#[derive(clap::Args)]
#[command(mut_arg("paths", |output| output.required(true)))]
pub struct Args {
    /// A profile from any profiler, as pprof or folded text
    #[arg(value_hint = clap::ValueHint::FilePath)]
    file: PathBuf,
    /// The depth at which the profiler cut its stacks [default: 32, 64, 127 or 128, if the profile shows it]
    #[arg(long, value_name = "N")]
    cut_at: Option<NonZeroUsize>,
    #[command(flatten)]
    output: OutputArgs,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let outputs = args.output.create()?;
    let mut profile = read_file(&args.file, None)?;
    let Repairs { limit, cut, to_root, without_middle, extended } =
        repair(&mut profile, args.cut_at.map(NonZeroUsize::get))?;
    outputs.into_iter().try_for_each(|output| output.write(&profile))?;
    report_loss(&profile, args.output.sample_type.as_deref());

    let at_limit = limit.map(|limit| format!(" at {limit} frames")).unwrap_or_default();
    if cut == 0 {
        let deepest = profile.stacks.iter().map(|(_, stack)| stack.len()).max().unwrap_or(0);
        eprintln!(
            "No stack is cut{at_limit}, so the profile is unchanged. The deepest has {deepest} \
             frames; --cut-at names another limit."
        );
        return Ok(ExitCode::SUCCESS);
    }
    eprintln!("{cut} of {} samples were cut{at_limit}:", profile.samples.len());
    let unchanged = cut - to_root - without_middle - extended;
    for (count, outcome) in [
        (to_root, "repaired to the root"),
        (without_middle, "given their root, and still truncated in the middle"),
        (extended, "extended, and still truncated"),
        (unchanged, "left as they were: no other stacks agree on their callers"),
    ] {
        eprintln!("{count:>9} {:>5.1}%  {outcome}", 100.0 * count as f64 / cut as f64);
    }
    Ok(ExitCode::SUCCESS)
}
