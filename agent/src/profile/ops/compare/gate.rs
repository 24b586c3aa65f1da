//! The verdict of `--fail-above`.

use serde::Serialize;

use super::estimate::{Estimator, Of};
use super::side::{Moments, Scale, Side};

/// Nobody repeats a benchmark more often to get an answer.
pub const MOST_RUNS_PROPOSED: u32 = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// Every interval lies below the limit.
    Passed,
    /// None lies above the limit, but one holds it.
    Inconclusive,
    /// An interval lies above the limit.
    Regressed,
}

pub(super) struct Gate<'a> {
    pub sides: [&'a Side; 2],
    pub scale: Scale,
    pub suspects: usize,
    pub limit_percent: f64,
    /// Of the total and of every function.
    pub costs: Vec<([Moments; 2], Of)>,
}

impl Gate<'_> {
    /// With at least this many files a side, if the further ones are like those that there are.
    pub fn verdict(&self, files: u32) -> Verdict {
        let estimator = Estimator::new(self.sides, self.scale, self.suspects, files);
        let verdict = |&(costs, of): &_| match estimator.estimate(costs, of).bounds_percent {
            [low, _] if low > self.limit_percent => Verdict::Regressed,
            [_, high] if high <= self.limit_percent => Verdict::Passed,
            _ => Verdict::Inconclusive,
        };
        // Lost samples may all be of a function that neither side shows.
        let unseen = (Default::default(), Of::Part);
        self.costs.iter().map(verdict).fold(verdict(&unseen), Verdict::max)
    }

    /// The fewest files a side that would decide.
    pub fn files_needed(&self) -> Option<u32> {
        let counts: Vec<_> = (2..=MOST_RUNS_PROPOSED).collect();
        let first = counts.partition_point(|&files| self.verdict(files) == Verdict::Inconclusive);
        counts.get(first).copied()
    }
}
