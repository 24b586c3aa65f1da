//! The functions that cost most.

use std::cmp::Reverse;

use crate::profile::Profile;
use crate::profile::ops::Frames;

#[derive(Debug, PartialEq, Eq, serde::Serialize)]
pub struct FunctionCost {
    pub name: String,
    #[serde(rename = "self")]
    pub own: i64,
    pub total: i64,
}

/// Every function that has a cost, by its own cost, the greatest first.
pub fn top_functions(profile: &Profile, column: usize) -> Vec<FunctionCost> {
    let frames = Frames::new(profile);
    let costs = frames.keys.costs(profile, &profile.stack_weights(column));
    let mut functions: Vec<_> = (frames.names().zip(costs))
        .filter(|(_, cost)| cost.own != 0 || cost.total != 0)
        .map(|(name, cost)| FunctionCost {
            name: name.to_owned(),
            own: cost.own,
            total: cost.total,
        })
        .collect();
    let size = |function: &FunctionCost| {
        Reverse((function.own.unsigned_abs(), function.total.unsigned_abs()))
    };
    functions.sort_unstable_by(|a, b| (size(a), &a.name).cmp(&(size(b), &b.name)));
    functions
}
