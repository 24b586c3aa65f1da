//! The functions that cost most.

use std::cmp::Reverse;

use crate::profile::Profile;
use crate::profile::ops::{Cost, Frames, NameId};

#[derive(Debug, PartialEq, Eq, serde::Serialize)]
pub struct FunctionCost {
    pub name: String,
    #[serde(rename = "self")]
    pub own: i64,
    pub total: i64,
}

#[derive(Clone, Copy, Debug, Default, clap::ValueEnum)]
pub enum Order {
    /// By the cost of the function's own code
    #[default]
    #[value(name = "self")]
    Own,
    /// By its cost with all that it calls
    Total,
}

/// Every function that has a cost, by its own cost, the greatest first.
pub fn top_functions(profile: &Profile, column: usize) -> Vec<FunctionCost> {
    let frames = Frames::new(profile);
    let costs = frames.keys.costs(profile, &profile.stack_weights(column));
    ranked(&frames, (0..).zip(costs), Order::Own)
}

pub(super) fn ranked(
    frames: &Frames,
    costs: impl Iterator<Item = (NameId, Cost)>,
    order: Order,
) -> Vec<FunctionCost> {
    let named =
        |(id, Cost { own, total })| FunctionCost { name: frames.name(id).into(), own, total };
    let mut functions: Vec<_> =
        costs.filter(|&(_, cost)| cost != Cost::default()).map(named).collect();
    let size = |function: &FunctionCost| {
        let (own, total) = (function.own.unsigned_abs(), function.total.unsigned_abs());
        Reverse(match order {
            Order::Own => (own, total),
            Order::Total => (total, own),
        })
    };
    functions.sort_unstable_by(|a, b| (size(a), &a.name).cmp(&(size(b), &b.name)));
    functions
}
