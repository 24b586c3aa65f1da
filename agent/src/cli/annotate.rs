//! `rootward annotate`.

use std::path::PathBuf;
use std::process::ExitCode;

use super::input::InputArgs;
use super::output::print;
use crate::report::{Annotation, Request};

#[derive(clap::Args)]
pub struct Args {
    /// A profile, a folder of them, or the agent's state folder
    input: PathBuf,
    #[command(flatten)]
    request: Request,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    selection: InputArgs,
}

pub fn run(mut args: Args) -> anyhow::Result<ExitCode> {
    args.selection.sums_without_times = true;
    let annotation = Annotation::new(&args.selection.read(&args.input)?, &args.request)?;
    print(&annotation, args.json, |out| annotation.write(out))?;
    Ok(ExitCode::SUCCESS)
}
