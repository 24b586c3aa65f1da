//! Call paths: stacks by function name alone, each with its cost on the two sides of a comparison.

use foldhash::HashMap;

use super::NameId;
use crate::profile::{Id, Slices, StackId};

#[derive(Default)]
pub struct Paths {
    /// Root first.
    paths: Slices<StackId, NameId>,
    costs: Vec<[f64; 2]>,
}

/// A path, parted at the place that a search has reached, and its growth.
struct Trail<'a> {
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

    /// The path that explains the growth of a function, or of the whole, and the growth along it.
    /// It comes through the callers that add most, and goes on while one callee holds most of that.
    pub fn explain(&self, function: Option<NameId>) -> (Vec<NameId>, f64) {
        let trails = self.iter().filter_map(|(path, [base, new])| {
            let place = |function| path.iter().position(|&name| name == function).map(|at| at + 1);
            let (above, below) = path.split_at(function.map_or(Some(0), place)?);
            Some(Trail { above, below, growth: new - base })
        });
        let mut trails: Vec<_> = trails.collect();
        let mut path = Vec::new();
        while let Some((Some(caller), _)) = greatest(&trails, |trail| trail.above.last()) {
            trails.retain_mut(|trail| trail.above.split_off_last() == Some(&caller));
            path.push(caller);
        }
        path.reverse();
        let whole: f64 = trails.iter().map(|trail| trail.growth).sum();
        let mut growth = whole;
        while let Some((Some(callee), part)) = greatest(&trails, |trail| trail.below.first())
            && part > whole / 2.0
        {
            trails.retain_mut(|trail| trail.below.split_off_first() == Some(&callee));
            path.push(callee);
            growth = part;
        }
        (path, growth)
    }
}

/// The next name under which the trails grew most. It is `None` for those that end here.
fn greatest<'a>(
    trails: &[Trail<'a>],
    next: impl Fn(&Trail<'a>) -> Option<&'a NameId>,
) -> Option<(Option<NameId>, f64)> {
    let mut sums = HashMap::<_, f64>::default();
    for trail in trails {
        *sums.entry(next(trail).copied()).or_default() += trail.growth;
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
        assert_eq!(paths.explain(Some(3)), (vec![0, 2, 3, 5], 20.0));
        assert_eq!(paths.explain(None), (vec![0, 2, 3, 5], 20.0));
        assert_eq!(paths.explain(Some(4)), (vec![0, 1, 3, 4], 2.0));
    }
}
