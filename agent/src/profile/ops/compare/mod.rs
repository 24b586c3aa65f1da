//! Comparing two builds function by function, with the noise of their runs taken into account.

mod estimate;
mod gate;
mod rank;
mod runs;
mod side;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use foldhash::HashSet;
use foldhash::fast::RandomState;
use indexmap::IndexSet;
use serde::Serialize;

pub use self::estimate::Estimate;
use self::estimate::{Estimator, Of};
use self::gate::Gate;
pub use self::gate::{MOST_RUNS_PROPOSED, Verdict};
pub use self::runs::{Runs, Subject};
use self::side::{Costs, Moments};
pub use self::side::{Scale, Side};
use super::frames::{Frames, NameId};
use super::loss::Gap;
use super::paths::Paths;

/// Each explanation takes a pass over all stacks, and the first few tell the story.
const EXPLAINED: usize = 10;

/// Without a gate, the intervals hold for all functions of at least this percentage together.
const NOTABLE_PERCENT: f64 = 1.0;

#[derive(Serialize)]
pub struct Comparison {
    #[serde(rename = "type")]
    pub sample_type: String,
    pub unit: String,
    pub scale: Scale,
    pub base: Size,
    pub new: Size,
    pub fail_above_percent: Option<f64>,
    pub regressed: bool,
    pub verdict: Option<Verdict>,
    /// If the verdict is open, how many files a side would settle it.
    pub runs_needed: Option<u32>,
    pub total: Growth,
    /// Those that changed most surely, and not just through their callees, come first.
    pub functions: Vec<Change>,
    /// Those that changed most come first.
    #[serde(skip)]
    pub groups: Vec<GroupChange>,
    /// How much a function that is only in the lost samples or the gaps may have grown.
    #[serde(skip)]
    pub unseen_percent: f64,
    /// What the base must be multiplied by to be on the scale of the new side.
    #[serde(skip)]
    pub base_factor: f64,
}

#[derive(Serialize)]
pub struct Size {
    pub files: u32,
    pub runs: u64,
    pub seconds: f64,
    /// In all its files, as `lost` is.
    pub cost: f64,
    pub lost: f64,
    pub gaps: Vec<Gap>,
}

#[derive(Serialize)]
pub struct Change {
    pub name: String,
    #[serde(rename = "self")]
    pub own: Estimate,
    pub total: Growth,
}

pub struct GroupChange {
    pub values: Vec<String>,
    pub total: Estimate,
    pub functions: Vec<Change>,
}

#[derive(Serialize)]
pub struct Growth {
    #[serde(flatten)]
    pub estimate: Estimate,
    /// Whether it fails the gate.
    pub regressed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<Explanation>,
}

#[derive(Serialize)]
pub struct Explanation {
    /// Root first.
    pub functions: Vec<String>,
    pub change_percent: f64,
}

type Names<'a> = IndexSet<&'a str, RandomState>;

impl Comparison {
    pub fn new(sides: [&Side; 2], scale: Option<Scale>, fail_above: Option<f64>) -> Result<Self> {
        let [base, new] = sides;
        let has_windows = sides.iter().any(|side| !side.windows.is_empty());
        let scale = scale.unwrap_or(if has_windows { Scale::Time } else { Scale::Run });
        let (sample_type, unit) = check_comparable(sides, scale)?;
        let suspects = count_suspects(sides, scale, fail_above.unwrap_or(NOTABLE_PERCENT));
        let estimator = Estimator::new(sides, scale, suspects, 0);
        let costs = sides.map(|side| &side.costs);
        let totals = costs.map(|costs| costs.total);
        let mut total = Growth::new(estimator.estimate(totals, Of::Total), fail_above);
        ensure!(
            fail_above.is_none() || total.estimate.interval_percent.is_some(),
            "one file a side cannot tell a change in {sample_type:?} from noise: \
             give --fail-above folders of repeated runs"
        );

        let names = names_in(costs);
        let paths = paths_of(sides, &sample_type, scale, &names)?;
        let mut functions = ranked_changes(costs, &names, &paths, &estimator, fail_above);
        explain(&mut total, &mut functions, &names, &paths, &estimator);

        let gate = fail_above.map(|limit_percent| {
            let functions = names.iter().map(|name| (moments_of(costs, name)[1], Of::Part));
            let costs = functions.chain([(totals, Of::Total)]).collect();
            Gate { sides, scale, suspects, limit_percent, costs }
        });
        let verdict = gate.as_ref().map(|gate| gate.verdict(0));
        let open_gate = gate.filter(|_| verdict == Some(Verdict::Inconclusive));
        Ok(Self {
            sample_type,
            unit,
            scale,
            base: Size::of(base),
            new: Size::of(new),
            fail_above_percent: fail_above,
            regressed: verdict == Some(Verdict::Regressed),
            verdict,
            runs_needed: open_gate.and_then(|gate| gate.files_needed()),
            total,
            functions,
            groups: group_changes(sides, &estimator),
            unseen_percent: estimator.estimate(Default::default(), Of::Part).bounds_percent[1],
            base_factor: new.extent[scale as usize] / base.extent[scale as usize],
        })
    }
}

impl Size {
    fn of(side: &Side) -> Self {
        Self {
            files: side.files,
            runs: side.extent[Scale::Run as usize] as u64,
            seconds: side.extent[Scale::Time as usize],
            cost: side.whole() + side.unattributed,
            lost: side.lost,
            gaps: side.gaps.clone(),
        }
    }

    pub fn lacks_data(&self) -> bool {
        self.lost > 0.0 || !self.gaps.is_empty()
    }
}

impl Growth {
    fn new(estimate: Estimate, fail_above: Option<f64>) -> Self {
        let regressed = fail_above.is_some_and(|limit| estimate.sure_change() > limit);
        Self { estimate, regressed, path: None }
    }
}

fn check_comparable(sides: [&Side; 2], scale: Scale) -> Result<(String, String)> {
    let [base, new] = sides;
    let kind = base.sample_type.clone().context("BASE has no samples")?;
    let (name, unit) = &kind;
    let (_, new_unit) = new.sample_type.as_ref().context("NEW has no samples")?;
    ensure!(unit == new_unit, "{name:?} is in {unit:?} in BASE, and in {new_unit:?} in NEW");
    for (side, title) in sides.into_iter().zip(["BASE", "NEW"]) {
        // A gate must not pass because a recording went wrong.
        ensure!(side.whole() > 0.0, "{title} has no cost of type {name:?} to compare");
        ensure!(
            scale != Scale::Time || !side.lacks_durations,
            "a profile of {title} does not say how long it took: use --scale run or --scale share"
        );
    }
    ensure!(
        sides.iter().any(|side| side.costs.total.sum != 0.0),
        "--focus and --ignore leave no stack on either side"
    );
    Ok(kind)
}

/// How many distinct costs are large enough to have grown by `percent` of the base's whole.
fn count_suspects([base, new]: [&Side; 2], scale: Scale, percent: f64) -> usize {
    let factor = new.extent[scale as usize] / base.extent[scale as usize];
    let least = base.whole() * factor * percent / 100.0;
    let (base, new) = (&base.costs, &new.costs);
    let in_base = |name| base.functions.get(name).map_or(0.0, |[_, total]| total.sum);
    let large = new.functions.iter().filter(|(_, [_, total])| total.sum > least);
    // A function and its only callee are one cost.
    let costs = large.map(|(name, [_, total])| [in_base(name), total.sum]);
    let costs = costs.chain([[base.total.sum, new.total.sum]]);
    costs.map(|sums| sums.map(f64::to_bits)).collect::<HashSet<_>>().len()
}

fn names_in(costs: [&Costs; 2]) -> Names<'_> {
    let names = costs.iter().flat_map(|costs| costs.functions.keys());
    let mut names: Names = names.map(String::as_str).collect();
    names.sort_unstable();
    names
}

/// A function's own cost on both sides, and its total on both.
fn moments_of(costs: [&Costs; 2], name: &str) -> [[Moments; 2]; 2] {
    let [base, new] = costs.map(|costs| costs.functions.get(name).copied().unwrap_or_default());
    [0, 1].map(|part| [base[part], new[part]])
}

fn ranked_changes(
    costs: [&Costs; 2],
    names: &Names,
    paths: &Paths,
    estimator: &Estimator,
    fail_above: Option<f64>,
) -> Vec<Change> {
    let estimates =
        |name: &&str| moments_of(costs, name).map(|part| estimator.estimate(part, Of::Part));
    let estimates: Vec<_> = names.iter().map(estimates).collect();
    let keys = rank::sort_keys(&estimates, paths, |cost| estimator.percent(cost));
    let mut order: Vec<_> = (0..names.len()).collect();
    order.sort_by_key(|&index| keys[index]);
    let change = |index: usize| {
        let [own, total] = estimates[index];
        Change { name: names[index].into(), own, total: Growth::new(total, fail_above) }
    };
    order.into_iter().map(change).collect()
}

/// Gives a path to the total and to the first functions, if they surely grew or shrank.
fn explain(
    total: &mut Growth,
    functions: &mut [Change],
    names: &Names,
    paths: &Paths,
    estimator: &Estimator,
) {
    for sign in [1.0, -1.0] {
        let path_of = |function: Option<&str>| {
            let function = function.and_then(|name| names.get_index_of(name));
            let (path, change) = paths.explain(function.map(|index| index as NameId), sign);
            let functions = path.iter().map(|&name| names[name as usize].into()).collect();
            Some(Explanation { functions, change_percent: estimator.percent(change) })
        };
        let has_changed = |growth: &Growth| sign * growth.estimate.sure_change() > 0.0;
        if has_changed(total) {
            total.path = path_of(None).filter(|path| !path.functions.is_empty());
        }
        let mut changed: Vec<_> =
            functions.iter_mut().filter(|each| has_changed(&each.total)).collect();
        changed.sort_by_key(|each| !each.total.regressed);
        for change in changed.into_iter().take(EXPLAINED) {
            change.total.path = path_of(Some(&change.name));
        }
    }
}

fn group_changes(sides: [&Side; 2], estimator: &Estimator) -> Vec<GroupChange> {
    let all: BTreeSet<_> = sides.iter().flat_map(|side| side.groups.keys()).collect();
    let (absent, no_paths) = Default::default();
    let change = |values: &Vec<String>| {
        let costs = sides.map(|side| side.groups.get(values).unwrap_or(&absent));
        GroupChange {
            values: values.clone(),
            total: estimator.estimate(costs.map(|costs| costs.total), Of::Part),
            functions: ranked_changes(costs, &names_in(costs), &no_paths, estimator, None),
        }
    };
    let mut groups: Vec<_> = all.into_iter().map(change).collect();
    let sizes = |it: &Estimate| {
        [it.sure_change(), it.change_percent, it.new].map(|size| size.abs().to_bits())
    };
    groups.sort_by_key(|group| Reverse(sizes(&group.total)));
    groups
}

fn paths_of(sides: [&Side; 2], sample_type: &str, scale: Scale, names: &Names) -> Result<Paths> {
    let (mut paths, mut path) = (Paths::default(), Vec::new());
    for (index, side) in sides.into_iter().enumerate() {
        let (profile, frames) = (&side.profile, Frames::new(&side.profile));
        let ids: Vec<_> = frames.names().map(|name| names.get_index_of(name)).collect();
        let weights = profile.stack_weights(profile.choose_column(Some(sample_type))?);
        for (stack, weight) in profile.weighted_stacks(&weights) {
            let known = frames.keys.along(stack).rev().filter_map(|name| ids[name as usize]);
            path.clear();
            path.extend(known.map(|id| id as NameId));
            let mut cost = [0.0; 2];
            cost[index] = weight as f64 / side.extent[scale as usize];
            paths.add(&path, cost);
        }
    }
    Ok(paths)
}
