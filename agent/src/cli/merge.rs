//! `rootward merge`.

use std::path::PathBuf;
use std::process::ExitCode;

use super::input::{InputArgs, report_loss};
use super::output::OutputArgs;

#[derive(clap::Args)]
#[command(mut_arg("paths", |output| output.required(true)))]
pub struct Args {
    /// Profiles, folders of them, or state folders of agents
    #[arg(required = true, value_name = "INPUT")]
    inputs: Vec<PathBuf>,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    selection: InputArgs,
}

pub fn run(mut args: Args) -> anyhow::Result<ExitCode> {
    let outputs = args.output.create()?;
    args.selection.outputs = args.output.paths.clone();
    let sum = args.selection.merge(&args.inputs, |_| ())?;
    report_loss(&sum, args.output.sample_type.as_deref());
    outputs.into_iter().try_for_each(|output| output.write(&sum))?;
    Ok(ExitCode::SUCCESS)
}
