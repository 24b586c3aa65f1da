//! `rootward diff`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use jiff::Timestamp;

use super::input::{InputArgs, parse_time};
use super::output::{ListArgs, Output, OutputArgs, print};
use crate::profile::Profile;
use crate::profile::ops::Condition;
use crate::profile::ops::compare::{Comparison, Runs, Scale, Side};
use crate::report::{Query, Summary, write_comparison};

const REGRESSED: u8 = 3;

#[derive(clap::Args)]
pub struct Args {
    /// The profile from before, a folder of repeated runs, or the agent's state folder
    base: PathBuf,
    /// The same, from after
    new: PathBuf,
    /// Exit with 3 if the total, or a function's, surely grew by more than this percentage of the base's whole
    #[arg(long, value_name = "PCT", value_parser = parse_percent)]
    fail_above: Option<f64>,
    /// How to make the sides comparable [default: time for the agent's windows, else run]
    #[arg(long, value_enum)]
    scale: Option<Scale>,
    /// Give what one process added between two cumulative profiles, such as Go's allocs or mutex
    #[arg(long, conflicts_with_all = ["fail_above", "scale"])]
    cumulative: bool,
    #[command(flatten)]
    list: ListArgs,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    selection: InputArgs,
    /// With --base-until, takes the place of --since and --until for BASE
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    base_since: Option<Timestamp>,
    /// See --base-since
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    base_until: Option<Timestamp>,
    /// Takes the place of any --where with the same KEY for BASE (repeatable)
    #[arg(long = "base-where", value_name = "KEY=VALUE")]
    base_conditions: Vec<Condition>,
}

fn parse_percent(text: &str) -> Result<f64, &'static str> {
    let number = text.trim().trim_end_matches('%').parse().ok();
    let is_valid = |number: &f64| number.is_finite() && *number >= 0.0;
    number.filter(is_valid).ok_or("expected a percentage, such as 2 or 0.5")
}

pub fn run(args: Args) -> Result<ExitCode> {
    let outputs = args.output.create()?;
    if args.cumulative { subtract(&args, outputs) } else { compare(&args, outputs) }
}

fn compare(args: &Args, outputs: Vec<Output>) -> Result<ExitCode> {
    let asked_type = args.output.sample_type.as_deref();
    let base = read_side(&args.base_selection(), &args.base, asked_type)?;
    let sample_type = base.sample_type.as_ref().map(|(name, _)| name.as_str());
    let new = read_side(&args.selection, &args.new, sample_type.or(asked_type))?;
    let comparison = Comparison::new([&base, &new], args.scale, args.fail_above)?;
    if base.profile.cumulative_columns().next().is_some() && base.files + new.files == 2 {
        eprintln!(
            "rootward: if both profiles are of one process, --cumulative gives what it added"
        );
    }
    if !outputs.is_empty() {
        let mut delta = new.profile.compared_to(base.profile, comparison.base_factor)?;
        delta.default_sample_type = delta.strings.intern(&comparison.sample_type);
        write_all(outputs, &delta)?;
    }
    let (mut comparison, rows) = (comparison, args.list.rows());
    if args.list.json {
        comparison.functions.truncate(rows);
    }
    let printed =
        print(&comparison, args.list.json, |out| write_comparison(&comparison, rows, out));
    // A reader such as `head` that leaves early must not turn the verdict into a pass.
    if comparison.regressed { Ok(REGRESSED.into()) } else { printed.map(|()| ExitCode::SUCCESS) }
}

fn read_side(selection: &InputArgs, input: &Path, sample_type: Option<&str>) -> Result<Side> {
    let mut runs = Runs::new(sample_type);
    selection.each(&[input], |profile| runs.add(profile))?;
    Ok(runs.finish())
}

fn subtract(args: &Args, outputs: Vec<Output>) -> Result<ExitCode> {
    ensure!(!args.base.is_dir() && !args.new.is_dir(), "--cumulative takes two files, not folders");
    let earlier = args.base_selection().read(&args.base)?;
    let delta = args.selection.read(&args.new)?.added_since(earlier)?;
    let query = Query::of_type(args.output.sample_type.clone());
    let summary = Summary::new(&delta, &query, args.list.rows())?;
    write_all(outputs, &delta)?;
    print(&summary, args.list.json, |out| summary.write(out))?;
    Ok(ExitCode::SUCCESS)
}

fn write_all(outputs: Vec<Output>, delta: &Profile) -> Result<()> {
    outputs.into_iter().try_for_each(|output| output.write(delta))
}

impl Args {
    fn base_selection(&self) -> InputArgs {
        let mut selection = self.selection.clone();
        if self.base_since.is_some() || self.base_until.is_some() {
            (selection.since, selection.until) = (self.base_since, self.base_until);
        }
        let own = &self.base_conditions;
        selection.conditions.retain(|shared| own.iter().all(|each| each.key != shared.key));
        selection.conditions.extend_from_slice(own);
        selection
    }
}
