//! Comparing two builds function by function, with the noise of their runs taken into account.

mod estimate;
mod runs;
#[cfg(test)]
mod tests;

use anyhow::{Context, Result, ensure};
use foldhash::HashSet;
use foldhash::fast::RandomState;
use indexmap::IndexSet;
use serde::Serialize;

pub use self::estimate::Estimate;
use self::estimate::Estimator;
pub use self::runs::{Runs, Scale, Side};
use super::{Frames, NameId, Paths};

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
    pub total: Growth,
    /// Those that changed most surely, and not just through one callee, come first.
    pub functions: Vec<Change>,
    /// What the base must be multiplied by to be on the scale of the new side.
    #[serde(skip)]
    pub base_factor: f64,
}

#[derive(Serialize)]
pub struct Size {
    pub files: u32,
    pub runs: u64,
    pub seconds: f64,
}

#[derive(Serialize)]
pub struct Change {
    pub name: String,
    #[serde(rename = "self")]
    pub own: Estimate,
    pub total: Growth,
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
        let has_windows = base.has_windows || new.has_windows;
        let scale = scale.unwrap_or(if has_windows { Scale::Time } else { Scale::Run });
        let (sample_type, unit) = check_comparable(sides, scale)?;
        let suspects = count_suspects(sides, scale, fail_above.unwrap_or(NOTABLE_PERCENT));
        let estimator = Estimator::new(sides, scale, suspects);
        let judge = |estimate: Estimate| {
            let regressed = fail_above.is_some_and(|limit| estimate.sure_change() > limit);
            Growth { estimate, regressed, path: None }
        };
        let mut total = judge(estimator.estimate([base.whole, new.whole]));
        ensure!(
            fail_above.is_none() || total.estimate.interval_percent.is_some(),
            "one file a side cannot tell a change in {sample_type:?} from noise: \
             give --fail-above folders of repeated runs"
        );

        let mut names: Names =
            sides.iter().flat_map(|side| side.functions.keys()).map(String::as_str).collect();
        names.sort_unstable();
        let change = |&name: &&str| {
            let [base, new] =
                sides.map(|side| side.functions.get(name).copied().unwrap_or_default());
            let [own, total] = [0, 1].map(|part| estimator.estimate([base[part], new[part]]));
            Change { name: name.into(), own, total: judge(total) }
        };
        let changes = names.iter().map(change).collect();
        let paths = paths_of(sides, &sample_type, scale, &names)?;
        let mut functions = rank(changes, &paths);

        let explain = |function: Option<&str>| {
            let function = function.and_then(|name| names.get_index_of(name));
            let (path, growth) = paths.explain(function.map(|index| index as NameId));
            let functions = path.iter().map(|&name| names[name as usize].into()).collect();
            Some(Explanation { functions, change_percent: estimator.percent(growth) })
        };
        if total.estimate.sure_change() > 0.0 {
            total.path = explain(None).filter(|path| !path.functions.is_empty());
        }
        let mut grown: Vec<_> =
            functions.iter_mut().filter(|each| each.total.estimate.sure_change() > 0.0).collect();
        grown.sort_by_key(|each| !each.total.regressed);
        for change in grown.into_iter().take(EXPLAINED) {
            change.total.path = explain(Some(&change.name));
        }

        let size = |side: &Side| Size {
            files: side.files,
            runs: side.extent[Scale::Run as usize] as u64,
            seconds: side.extent[Scale::Time as usize],
        };
        Ok(Self {
            sample_type,
            unit,
            scale,
            base: size(base),
            new: size(new),
            fail_above_percent: fail_above,
            regressed: total.regressed || functions.iter().any(|each| each.total.regressed),
            total,
            functions,
            base_factor: new.extent[scale as usize] / base.extent[scale as usize],
        })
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
        ensure!(side.whole.sum > 0.0, "{title} has no cost of type {name:?} to compare");
        ensure!(
            scale != Scale::Time || !side.lacks_durations,
            "a profile of {title} does not say how long it took: use --scale run or --scale share"
        );
    }
    Ok(kind)
}

/// How many distinct costs are large enough to have grown by `percent` of the base's whole.
fn count_suspects([base, new]: [&Side; 2], scale: Scale, percent: f64) -> usize {
    let factor = new.extent[scale as usize] / base.extent[scale as usize];
    let least = base.whole.sum * factor * percent / 100.0;
    let in_base = |name| base.functions.get(name).map_or(0.0, |[_, total]| total.sum);
    let large = new.functions.iter().filter(|(_, [_, total])| total.sum > least);
    // A function and its only callee are one cost.
    let costs = large.map(|(name, [_, total])| [in_base(name), total.sum]);
    let costs = costs.chain([[base.whole.sum, new.whole.sum]]);
    costs.map(|sums| sums.map(f64::to_bits)).collect::<HashSet<_>>().len()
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

/// All callers of a slower function are slower too, so each is ranked by the part of its change
/// that no single callee accounts for.
fn rank(changes: Vec<Change>, paths: &Paths) -> Vec<Change> {
    let sure: Vec<_> = changes.iter().map(|each| each.total.estimate.sure_change()).collect();
    let mut by_callee = vec![0.0f64; sure.len()];
    for call in paths.iter().flat_map(|(path, _)| path.windows(2)) {
        let (caller, callee) = (call[0] as usize, call[1] as usize);
        if caller != callee && sure[caller] * sure[callee] > 0.0 {
            by_callee[caller] = by_callee[caller].max(sure[callee].abs());
        }
    }
    let keyed = changes.into_iter().enumerate().map(|(index, change)| {
        let (own, total) = (change.own, change.total.estimate);
        let unexplained = own.sure_change().abs().max(sure[index].abs() - by_callee[index]);
        let sizes = [unexplained, sure[index], own.change_percent, total.change_percent, total.new];
        // The bits of floats that are not negative sort as the floats do.
        (std::cmp::Reverse(sizes.map(|size| size.abs().to_bits())), change)
    });
    let mut keyed: Vec<_> = keyed.collect();
    keyed.sort_by_key(|&(key, _)| key);
    keyed.into_iter().map(|(_, change)| change).collect()
}
