//! `rootward report`.

use std::path::PathBuf;
use std::process::ExitCode;

use super::input::InputArgs;
use super::list::ListArgs;
use super::output::print;
use crate::profile::label;
use crate::report::{Builds, Query, Summary};

#[derive(clap::Args)]
pub struct Args {
    /// A profile, a folder of them, or the agent's state folder
    #[arg(default_value = "rootward.pb.gz")]
    input: PathBuf,
    #[command(flatten)]
    query: Query,
    #[command(flatten)]
    list: ListArgs,
    #[command(flatten)]
    selection: InputArgs,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let (grouping, mut builds) = (args.list.grouping(), Builds::default());
    let is_by_build = grouping.keys.iter().any(|key| key == label::BUILD_ID);
    let profile = args.selection.read_inspecting(&args.input, |part| {
        if is_by_build {
            builds.add(part);
        }
    })?;
    let summary = Summary::new(&profile, &args.query, args.list.rows(), &grouping, &builds)?;
    print(&summary, args.list.json, |out| summary.write(out))?;
    Ok(ExitCode::SUCCESS)
}
