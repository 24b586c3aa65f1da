//! One side of a comparison: what its runs cost, and what they lack.

use std::collections::BTreeMap;

use foldhash::HashMap;

use crate::profile::Profile;
use crate::profile::ops::loss::Gap;

/// What a side's cost is divided by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Scale {
    /// Cost per run; a file is one run
    Run,
    /// Cost per second, which for CPU time is the cores used
    Time,
    /// Shares of each side's whole, for sides that did different amounts of work
    Share,
}

/// A run's number of runs, seconds and whole cost, in the order of [`Scale`].
pub(super) type Extent = [f64; 3];

/// Enough about one cost in every run to give its mean and variance, on each scale.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Moments {
    pub sum: f64,
    /// Of each run's cost, squared and divided by its extent.
    pub squares: Extent,
    /// What chance alone would give, since counts of samples follow Poisson's law.
    pub sampling_variance: f64,
}

impl Moments {
    pub fn add(&mut self, cost: i64, extent: Extent, sample_cost: f64) {
        let cost = cost as f64;
        self.sum += cost;
        self.sampling_variance += cost.abs() * sample_cost;
        for (square, extent) in self.squares.iter_mut().zip(extent) {
            *square += if extent > 0.0 { cost * cost / extent } else { 0.0 };
        }
    }
}

/// Of all selected samples, or of one group of them.
#[derive(Default)]
pub(super) struct Costs {
    pub total: Moments,
    /// Own and total. `[lost: REASON]` is no function.
    pub functions: HashMap<String, [Moments; 2]>,
}

#[derive(Default)]
pub struct Side {
    pub profile: Profile,
    /// The name and unit of the sample type that is compared.
    pub sample_type: Option<(String, String)>,
    /// The starts of the agent's windows in which it has samples.
    pub windows: Vec<i64>,
    pub(super) files: u32,
    pub(super) extent: Extent,
    pub(super) lacks_durations: bool,
    /// Whether some costs are no counts of samples, so that only repeated runs can tell their noise.
    pub(super) lacks_counts: bool,
    pub(super) costs: Costs,
    /// By the values of the labels that were asked for.
    pub(super) groups: BTreeMap<Vec<String>, Costs>,
    /// The cost of lost samples, which may be that of any function.
    pub(super) lost: f64,
    /// The part of `lost` that is in `costs.total`, since it surely belongs there.
    pub(super) lost_in_total: f64,
    /// The part of `lost` that is not in the whole, since it may be another process's.
    pub(super) unattributed: f64,
    pub(super) gaps: Vec<Gap>,
    /// The most that one of its files cost per second.
    pub(super) peak_rate: f64,
}

impl Side {
    /// What percentages are of. `--focus` does not narrow it.
    pub(super) fn whole(&self) -> f64 {
        self.extent[Scale::Share as usize]
    }
}
