//! Self and total cost by function, line or instruction, in one pass that allocates nothing per stack.

use crate::profile::{Id, LocationId, Profile};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct Cost {
    /// Of the samples taken in the thing itself.
    #[serde(rename = "self")]
    pub own: i64,
    /// Of the samples that have it anywhere on their stack, each counted once.
    pub total: i64,
}

/// For each location, what its frames are credited to, innermost first. Keys are small numbers.
pub struct Keys {
    keys: Vec<u32>,
    bounds: Vec<u32>,
}

impl Keys {
    /// `fill` appends at least one key for the location that it is given.
    pub fn new(profile: &Profile, mut fill: impl FnMut(LocationId, &mut Vec<u32>)) -> Self {
        let (mut keys, mut bounds) = (Vec::new(), vec![0]);
        for (location, _) in profile.locations.iter() {
            fill(location, &mut keys);
            bounds.push(keys.len() as u32);
        }
        Self { keys, bounds }
    }

    #[inline]
    pub fn of(&self, location: LocationId) -> &[u32] {
        &self.keys
            [self.bounds[location.index()] as usize..self.bounds[location.index() + 1] as usize]
    }

    /// The keys of all a stack's frames, leaf first.
    pub fn along<'a>(&'a self, stack: &'a [LocationId]) -> impl DoubleEndedIterator<Item = u32> {
        stack.iter().flat_map(|&location| self.of(location)).copied()
    }

    /// Each key's cost, given each stack's weight.
    pub fn costs(&self, profile: &Profile, weights: &[i64]) -> Vec<Cost> {
        let mut accumulator = self.accumulator();
        for (stack, weight) in profile.weighted_stacks(weights) {
            accumulator.add(self.along(stack), weight);
        }
        accumulator.into_costs()
    }

    pub fn accumulator(&self) -> CostAccumulator {
        let count = self.keys.iter().max().map_or(0, |&last| last as usize + 1);
        CostAccumulator { cells: vec![Default::default(); count], stacks: 0 }
    }
}

/// Costs that are being added up.
pub struct CostAccumulator {
    /// Beside each cost, the last stack that added to it: recursion then counts once, with no set.
    cells: Vec<(Cost, u64)>,
    stacks: u64,
}

impl CostAccumulator {
    /// Adds one stack, leaf first.
    #[inline]
    pub fn add(&mut self, mut keys: impl Iterator<Item = u32>, weight: i64) {
        let Some(leaf) = keys.next() else { return };
        self.stacks += 1;
        let (cells, stack) = (&mut self.cells[..], self.stacks);
        let own = &mut cells[leaf as usize].0.own;
        *own = own.saturating_add(weight);
        std::iter::once(leaf).chain(keys).for_each(|key| {
            let (cost, last_stack) = &mut cells[key as usize];
            cost.total = cost.total.saturating_add(if *last_stack == stack { 0 } else { weight });
            *last_stack = stack;
        });
    }

    /// Removes a key's cost, so that one accumulator can serve many groups of samples.
    pub fn take(&mut self, key: u32) -> Cost {
        std::mem::take(&mut self.cells[key as usize].0)
    }

    pub fn into_costs(self) -> Vec<Cost> {
        self.cells.into_iter().map(|(cost, _)| cost).collect()
    }
}
