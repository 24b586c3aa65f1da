//! Putting the function that changed before its callers, which all change with it.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::estimate::Estimate;
use crate::profile::ops::paths::Paths;

/// What a function is ranked by: its own and its total estimate.
pub(super) type Estimates = [Estimate; 2];

/// A key for each function by which the likeliest cause sorts first. Names in `paths` are positions
/// in `functions`; `percent` turns their costs into the estimates' unit.
pub(super) fn sort_keys(
    functions: &[Estimates],
    paths: &Paths,
    percent: impl Fn(f64) -> f64,
) -> Vec<Reverse<[u64; 5]>> {
    let mut calls = HashMap::<_, [f64; 2]>::default();
    for (path, [base, new]) in paths.iter() {
        for call in path.windows(2).filter(|call| call[0] != call[1]) {
            let cost = calls.entry((call[0] as usize, call[1] as usize)).or_default();
            *cost = [cost[0] + base, cost[1] + new];
        }
    }
    let sure: Vec<_> = functions.iter().map(|[_, total]| total.sure_change()).collect();
    let mut by_one_callee = vec![0.0f64; sure.len()];
    let mut parts: Vec<_> = functions.iter().map(|[own, _]| vec![[own.base, own.new]]).collect();
    let mut is_called = vec![false; sure.len()];
    for ((caller, callee), cost) in calls {
        if sure[caller] * sure[callee] > 0.0 {
            by_one_callee[caller] = by_one_callee[caller].max(sure[callee].abs());
        }
        parts[caller].push(cost);
        is_called[callee] = true;
    }
    let key = |(index, &[own, total]): (usize, &Estimates)| {
        let by_caller = sure[index].signum() * percent(change_due_to_caller(&mut parts[index]));
        // A root, such as `runtime.goexit`, decides nothing: it only gathers threads.
        let by_caller = if is_called[index] { by_caller } else { 0.0 };
        let unexplained = by_caller.min(sure[index].abs() - by_one_callee[index]);
        let cause = own.sure_change().abs().max(unexplained);
        // Of two that are no cause, one that has no caller comes last.
        let gathered = if is_called[index] { sure[index] } else { own.sure_change() };
        let sizes = [cause, gathered, own.change_percent, total.change_percent, total.new];
        // The bits of floats that are not negative sort as the floats do.
        Reverse(sizes.map(|size| size.abs().to_bits()))
    };
    functions.iter().enumerate().map(key).collect()
}

/// The part of a change that a function itself may have caused: by making more or fewer of all its
/// calls, which is the median change of its `parts`, or by making other calls.
fn change_due_to_caller(parts: &mut [[f64; 2]]) -> f64 {
    let size = |&[base, new]: &[f64; 2]| base.max(new).max(f64::MIN_POSITIVE);
    let relative = |part: &[f64; 2]| (part[1] - part[0]) / size(part);
    parts.sort_unstable_by(|a, b| relative(a).total_cmp(&relative(b)));
    let (whole, mut passed) = (parts.iter().map(size).sum::<f64>(), 0.0);
    let median = parts.iter().find(|part| {
        passed += size(part);
        passed >= whole / 2.0
    });
    let by_all = median.map_or(0.0, relative) * whole;
    let on_one_side = parts.iter().filter(|part| part.contains(&0.0));
    let by_other_calls: f64 = on_one_side.map(|[base, new]| new - base).sum();
    if by_all.abs() > by_other_calls.abs() { by_all } else { by_other_calls }
}
