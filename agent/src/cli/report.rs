//! `rootward report`.

use std::path::PathBuf;
use std::process::ExitCode;

use super::input::{InputArgs, name_of};
use super::list::ListArgs;
use super::output::print;
use crate::profile::label;
use crate::report::{Axis, Builds, Detail, Query, Summary};

#[derive(clap::Args)]
pub struct Args {
    /// A profile, perf.data, a URL, - for standard input, a folder of profiles, or the agent's state folder
    #[arg(default_value = "rootward.pb.gz")]
    input: PathBuf,
    #[command(flatten)]
    query: Query,
    /// Chart the cost over time, with each step's costliest function, or value of --by
    #[arg(long, conflicts_with_all = ["callers", "callees"])]
    timeline: bool,
    #[command(flatten)]
    list: ListArgs,
    #[command(flatten)]
    selection: InputArgs,
}

pub fn run(mut args: Args) -> anyhow::Result<ExitCode> {
    let (grouping, mut builds) = (args.list.grouping(), Builds::default());
    let is_by_build = grouping.keys.iter().any(|key| key == label::BUILD_ID);
    let detail = match &grouping.keys[..] {
        _ if !args.timeline => Detail::None,
        [] => Detail::Functions,
        keys => Detail::Labels(keys.to_vec()),
    };
    let InputArgs { since, until, range, .. } = args.selection;
    let axis = match args.input.is_dir() || since.or(until).is_some() {
        true => Axis::Clock,
        false => Axis::FromStart(range.map_or(0, |range| range.from)),
    };
    let mut chart = (args.timeline || !args.list.json).then(|| args.query.chart(axis, detail));
    args.selection.sums_without_times = true;
    let profile = args.selection.read_inspecting(&args.input, |part| {
        chart.iter_mut().for_each(|chart| chart.add(part));
        if is_by_build {
            builds.add(part);
        }
    })?;
    let mut summary = Summary::new(&profile, &args.query, args.list.rows(), &grouping, &builds)?;
    summary.timeline = chart.and_then(|chart| chart.finish());
    anyhow::ensure!(
        !args.timeline || summary.timeline.is_some(),
        "--timeline needs times, and {} has none",
        name_of(&args.input)
    );
    print(&summary, args.list.json, |out| summary.write(out))?;
    Ok(ExitCode::SUCCESS)
}
