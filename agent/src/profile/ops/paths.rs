//! Call paths: stacks by function name alone, each with its cost on the two sides of a comparison.

use foldhash::HashMap;

use super::frames::NameId;
use crate::profile::{Id, Slices, StackId};

#[derive(Default)]
pub struct Paths {
    /// Root first.
    paths: Slices<StackId, NameId>,
    costs: Vec<[f64; 2]>,
}

/// A path, parted at the place that a search has reached, and its growth.
struct SplitPath<'a> {
    above: &'a [NameId],
    below: &'a [NameId],
    growth: f64,
}

impl Paths {
    pub fn add(&mut self, path: &[NameId], [base, new]: [f64; 2]) {
        let id = self.paths.intern(path);
        self.costs.resize(self.paths.len(), [0.0; 2]);
        let cost = &mut self.costs[id.index()];
        *cost = [cost[0] + base, cost[1] + new];
    }

    /// Each path, root first, with its base and its new cost.
    pub fn iter(&self) -> impl Iterator<Item = (&[NameId], [f64; 2])> {
        self.paths.iter().zip(&self.costs).map(|((_, path), &cost)| (path, cost))
    }

    /// The path that explains the change of a function, or of the whole, and the change along it.
    /// It comes through the callers that hold most, and goes on while one callee holds most of that.
    /// `sign` is 1 for growth and -1 for a gain.
    pub fn explain(&self, function: Option<NameId>, sign: f64) -> (Vec<NameId>, f64) {
        let splits = self.iter().filter_map(|(path, [base, new])| {
            let place = |function| path.iter().position(|&name| name == function).map(|at| at + 1);
            let (above, below) = path.split_at(function.map_or(Some(0), place)?);
            Some(SplitPath { above, below, growth: sign * (new - base) })
        });
        let mut splits: Vec<_> = splits.collect();
        let mut path = Vec::new();
        while let Some((Some(caller), _)) = greatest(&splits, |split| split.above.last()) {
            splits.retain_mut(|split| split.above.split_off_last() == Some(&caller));
            path.push(caller);
        }
        path.reverse();
        let whole: f64 = splits.iter().map(|split| split.growth).sum();
        let mut growth = whole;
        while let Some((Some(callee), part)) = greatest(&splits, |split| split.below.first())
            && part > whole / 2.0
        {
            splits.retain_mut(|split| split.below.split_off_first() == Some(&callee));
            path.push(callee);
            growth = part;
        }
        (path, sign * growth)
    }
}

/// The next name under which the paths grew most. It is `None` for those that end here.
fn greatest<'a>(
    splits: &[SplitPath<'a>],
    next: impl Fn(&SplitPath<'a>) -> Option<&'a NameId>,
) -> Option<(Option<NameId>, f64)> {
    let mut sums = HashMap::<_, f64>::default();
    for split in splits {
        *sums.entry(next(split).copied()).or_default() += split.growth;
    }
    sums.into_iter().max_by(|a, b| a.1.total_cmp(&b.1).then(b.0.cmp(&a.0)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn growth_is_traced_through_the_caller_and_the_callee_that_hold_it() {
        let mut paths = Paths::default();
        paths.add(&[0, 1, 3, 4], [500.0, 502.0]);
        paths.add(&[0, 2, 3, 4], [10.0, 11.0]);
        paths.add(&[0, 2, 3, 5, 6], [10.0, 20.0]);
        paths.add(&[0, 2, 3, 5, 7], [10.0, 20.0]);
        assert_eq!(paths.explain(Some(3), 1.0), (vec![0, 2, 3, 5], 20.0));
        assert_eq!(paths.explain(None, 1.0), (vec![0, 2, 3, 5], 20.0));
        assert_eq!(paths.explain(Some(4), 1.0), (vec![0, 1, 3, 4], 2.0));
        paths.add(&[0, 1, 8], [30.0, 5.0]);
        assert_eq!(paths.explain(None, -1.0), (vec![0, 1, 8], -25.0));
    }
}
