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
        let count = self.keys.iter().max().map_or(0, |&last| last as usize + 1);
        // Beside each cost, the last stack that added to it: recursion then counts once, with no set.
        let mut costs = vec![(Cost::default(), u32::MAX); count];
        for ((id, stack), &weight) in profile.stacks.iter().zip(weights) {
            if weight == 0 || stack.is_empty() {
                continue;
            }
            let leaf = &mut costs[self.of(stack[0])[0] as usize].0;
            leaf.own = leaf.own.saturating_add(weight);
            self.along(stack).for_each(|key| {
                let (cost, last_stack) = &mut costs[key as usize];
                cost.total =
                    cost.total.saturating_add(if *last_stack == id.0 { 0 } else { weight });
                *last_stack = id.0;
            });
        }
        costs.into_iter().map(|(cost, _)| cost).collect()
    }
}
