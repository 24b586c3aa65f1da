//! `rootward diff`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use jiff::Timestamp;

use super::input::{InputArgs, TimeRange, parse_time};
use super::list::ListArgs;
use super::output::{Output, OutputArgs, print};
use crate::profile::Profile;
use crate::profile::ops::compare::{Comparison, Runs, Scale, Side, Subject, Verdict};
use crate::profile::ops::{
    AGENT_WINDOW, COMMAND_RUN, Condition, StackFilter, check_labels_exist, timestamp,
};
use crate::report::{Builds, ComparisonReport, Query, Summary};

const REGRESSED: u8 = 3;
const INCONCLUSIVE: u8 = 4;

#[derive(clap::Args)]
pub struct Args {
    /// The profile from before, a folder of repeated runs, or the agent's state folder
    base: PathBuf,
    /// The same, from after
    new: PathBuf,
    /// Exit with 3 if the total, or a function's, surely grew by more than this percentage of the base's whole
    #[arg(long, value_name = "PCT", value_parser = parse_percent)]
    fail_above: Option<f64>,
    /// Exit with 4 if noise, lost samples or gaps leave open whether anything grew that much
    #[arg(long, requires = "fail_above")]
    fail_inconclusive: bool,
    /// How to make the sides comparable [default: time for the agent's windows, else run]
    #[arg(long, value_enum)]
    scale: Option<Scale>,
    /// Give what one process added between two cumulative profiles, such as Go's allocs or mutex
    #[arg(long, conflicts_with_all = ["fail_above", "scale"])]
    cumulative: bool,
    #[command(flatten)]
    stacks: StackFilter,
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
    /// Takes the place of --range for BASE
    #[arg(long, value_name = "FROM..TO", conflicts_with_all = ["base_since", "base_until"])]
    base_range: Option<TimeRange>,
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
    let mut sides = read_sides(args, None)?;
    if let Some(start) = boundary_window(args, &sides) {
        let time = timestamp(start);
        eprintln!(
            "rootward: leaving out the window from {time:.0}, which is partly BASE and partly NEW"
        );
        sides = read_sides(args, Some(start))?;
    }
    let [base, new] = sides;
    let grouping = args.list.grouping();
    check_labels_exist(&grouping.keys, &[&base.profile, &new.profile])?;
    // Two stretches of time need not be equally long.
    let times = [&args.base_selection(), &args.selection].map(|it| (it.since, it.until, it.range));
    let is_cut_apart =
        times[0] != times[1] && base.profile.snapshot_columns().iter().all(|&it| !it);
    let scale = args.scale.or(is_cut_apart.then_some(Scale::Time));
    let comparison = Comparison::new([&base, &new], scale, args.fail_above)?;
    let lengths =
        [&comparison.base, &comparison.new].map(|side| side.seconds / f64::from(side.files));
    let are_commands = [&base, &new].iter().any(|side| side.profile.has_comment(COMMAND_RUN));
    if scale.is_none()
        && comparison.scale == Scale::Run
        && !are_commands
        && (lengths[0] - lengths[1]).abs() > lengths[0] / 10.0
    {
        let [base, new] = lengths;
        eprintln!(
            "rootward: a run of BASE lasts {base:.1} s, and one of NEW {new:.1} s. `--scale time` compares per second"
        );
    }
    if base.profile.running_total_columns().next().is_some()
        && comparison.base.files + comparison.new.files == 2
    {
        eprintln!(
            "rootward: if both profiles are of one process, --cumulative gives what it added"
        );
    }
    if !outputs.is_empty() {
        let mut delta = new.profile.compared_to(base.profile, comparison.base_factor)?;
        delta.default_sample_type = delta.strings.intern(&comparison.sample_type);
        write_all(outputs, &delta)?;
    }
    let failure = match comparison.verdict {
        Some(Verdict::Regressed) => Some(REGRESSED),
        Some(Verdict::Inconclusive) if args.fail_inconclusive => Some(INCONCLUSIVE),
        _ => None,
    };
    let mut report = ComparisonReport::new(comparison, args.list.rows(), &grouping);
    if args.list.json {
        report.drop_unlisted();
    }
    let printed = print(&report, args.list.json, |out| report.write(out));
    // A reader such as `head` that leaves early must not turn the verdict into a pass.
    failure.map_or_else(|| printed.map(|()| ExitCode::SUCCESS), |status| Ok(status.into()))
}

/// Without the window that starts at `left_out`.
fn read_sides(args: &Args, left_out: Option<i64>) -> Result<[Side; 2]> {
    let read = |mut selection: InputArgs, input: &Path, sample_type: Option<&String>| {
        let mut runs = Runs::new(Subject {
            sample_type: sample_type.cloned(),
            stacks: args.stacks.clone(),
            by: args.list.grouping().keys,
            snapshots_of: selection.snapshots_of,
        });
        selection.conditions =
            selection.conditions.into_iter().map(Condition::sparing_loss).collect();
        selection.each(&[input], |mut profile| {
            profile.times.clear();
            let is_left_out =
                Some(profile.time_nanos) == left_out && profile.has_comment(AGENT_WINDOW);
            if is_left_out { Ok(()) } else { runs.add(profile) }
        })?;
        runs.finish()
    };
    let asked_type = args.output.sample_type.as_ref();
    let base = read(args.base_selection(), &args.base, asked_type)?;
    let sample_type = base.sample_type.as_ref().map(|(name, _)| name);
    let new = read(args.selection.clone(), &args.new, sample_type.or(asked_type))?;
    Ok([base, new])
}

/// The start of the one window of a history in which one side gives way to the other. By time it
/// would count whole for both, and by label it would count as a full window of each.
fn boundary_window(args: &Args, [base, new]: &[Side; 2]) -> Option<i64> {
    let shared = |[first, second]: [&Side; 2]| {
        first.windows.last().filter(|&last| second.windows.first() == Some(last)).copied()
    };
    let start = shared([base, new]).or(shared([new, base]))?;
    let is_before = |[first, second]: [&InputArgs; 2]| {
        first.until.zip(second.since).is_some_and(|(end, start)| end <= start)
    };
    let times = [&args.base_selection(), &args.selection];
    let is_parted_by_time = is_before(times) || is_before([times[1], times[0]]);
    let have_others = base.windows.len() > 1 && new.windows.len() > 1;
    let is_one_history = args.base.canonicalize().ok()? == args.new.canonicalize().ok()?;
    (is_one_history && (is_parted_by_time || have_others)).then_some(start)
}

fn subtract(args: &Args, outputs: Vec<Output>) -> Result<ExitCode> {
    ensure!(!args.base.is_dir() && !args.new.is_dir(), "--cumulative takes two files, not folders");
    let earlier = args.base_selection().read(&args.base)?;
    let delta =
        args.selection.read(&args.new)?.added_since(earlier, args.selection.snapshots_of)?;
    let query = Query::new(args.output.sample_type.clone(), args.stacks.clone());
    let summary =
        Summary::new(&delta, &query, args.list.rows(), &args.list.grouping(), &Builds::default())?;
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
        if self.base_since.is_some() || self.base_until.is_some() || self.base_range.is_some() {
            selection.range = self.base_range;
            (selection.since, selection.until) = (self.base_since, self.base_until);
        }
        let own = &self.base_conditions;
        selection.conditions.retain(|shared| own.iter().all(|each| each.key != shared.key));
        selection.conditions.extend_from_slice(own);
        selection
    }
}
