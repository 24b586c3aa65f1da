//! Call paths: stacks by function name alone, each with its cost on the two sides of a comparison.

use super::NameId;
use crate::profile::{Id, Slices, StackId};

#[derive(Default)]
pub struct Paths {
    /// Root first.
    paths: Slices<StackId, NameId>,
    costs: Vec<[f64; 2]>,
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
}
