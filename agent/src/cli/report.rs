//! `rootward report`.

use std::path::PathBuf;
use std::process::ExitCode;

use super::input::InputArgs;
use super::output::{ListArgs, print};
use crate::report::{Query, Summary};

#[derive(clap::Args)]
pub struct Args {
    /// A profile, a folder of them, or the agent's state folder
    input: PathBuf,
    #[command(flatten)]
    query: Query,
    #[command(flatten)]
    list: ListArgs,
    #[command(flatten)]
    selection: InputArgs,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let profile = args.selection.read(&args.input)?;
    let summary = Summary::new(&profile, &args.query, args.list.rows())?;
    print(&summary, args.list.json, |out| summary.write(out))?;
    Ok(ExitCode::SUCCESS)
}
