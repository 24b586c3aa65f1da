//! How much a cost changed, and how sure that is.

use statrs::distribution::{ContinuousCDF, Normal, StudentsT};

use super::side::{Moments, Scale, Side};

/// The chance that the interval of any suspect misses, on either side.
const FALSE_ALARMS: f64 = 0.05;
/// A cost that spreads more than this is mostly absent, and so is not log-normal.
const MAX_LOG_MARGIN: f64 = 1.5;

#[derive(Clone, Copy, Debug, Default, serde::Serialize)]
pub struct Estimate {
    pub base: f64,
    pub new: f64,
    /// In percent of the base's whole cost, as the interval is.
    pub change_percent: f64,
    /// None if there is nothing to tell the noise by.
    pub interval_percent: Option<[f64; 2]>,
    /// The interval; without one, what lost samples and gaps leave open.
    #[serde(skip)]
    pub(super) bounds_percent: [f64; 2],
}

impl Estimate {
    /// The end of the interval that is nearer to zero, or zero if it lies within.
    pub fn sure_change(&self) -> f64 {
        let [low, high] = self.bounds_percent;
        low.max(0.0) + high.min(0.0)
    }
}

/// What a cost is of, which decides how much of the lost cost it holds already.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Of {
    Total,
    Part,
}

pub(super) struct Estimator<'a> {
    sides: [&'a Side; 2],
    scale: Scale,
    /// How many times its files each side is taken to have.
    multiples: [f64; 2],
    /// Each side's cost in its gaps, at the most, and how much longer they make its extent.
    unseen: [(f64, f64); 2],
    /// How many standard errors make the margin for sampling, if costs are counts of samples.
    sampling_factor: Option<f64>,
    /// The same for the spread between runs, if there are several.
    spread_factor: Option<f64>,
}

impl<'a> Estimator<'a> {
    /// The chance of a false alarm is shared out among `suspects` costs (Bonferroni's correction).
    /// A side with fewer than `files` files is taken to have that many, like those that it has.
    pub fn new(sides: [&'a Side; 2], scale: Scale, suspects: usize, files: u32) -> Self {
        let [base, new] = sides;
        let planned = sides.map(|side| f64::from(side.files.max(files)));
        let level = 1.0 - FALSE_ALARMS / 2.0 / suspects.max(1) as f64;
        let has_counts = !base.lacks_counts && !new.lacks_counts;
        let student = StudentsT::new(0.0, 1.0, planned[0] + planned[1] - 2.0).ok();
        let student = student.filter(|_| base.files + new.files > 2);
        let peak_rate = base.peak_rate.max(new.peak_rate);
        Self {
            sides,
            scale,
            multiples: [0, 1].map(|side| planned[side] / f64::from(sides[side].files)),
            unseen: sides.map(|side| unseen(side, scale, peak_rate)),
            sampling_factor: has_counts.then(|| Normal::standard().inverse_cdf(level)),
            spread_factor: student.map(|student| student.inverse_cdf(level)),
        }
    }

    fn extent(&self, side: usize) -> f64 {
        self.sides[side].extent[self.scale as usize]
    }

    pub fn percent(&self, cost: f64) -> f64 {
        100.0 * cost / (self.sides[0].whole() / self.extent(0))
    }

    pub fn estimate(&self, costs: [Moments; 2], of: Of) -> Estimate {
        let [base, new] = [0, 1].map(|side| costs[side].sum / self.extent(side));
        let by_noise = [self.by_sampling(costs, new - base), self.by_spread(costs, [base, new])];
        // A few runs can agree by luck, more closely than their samples warrant.
        let widest = |[a, b]: [f64; 2], [c, d]: [f64; 2]| [a.min(c), b.max(d)];
        let by_noise = by_noise.into_iter().flatten().reduce(widest);
        let [low, high] = by_noise.unwrap_or([new - base; 2]);

        let [[least_base, most_base], [least_new, most_new]] =
            [0, 1].map(|side| self.range_with_loss(side, costs[side].sum, of));
        let low = low - (most_base - base) - (new - least_new);
        let high = high + (most_new - new) + (base - least_base);
        // Nothing can shrink by more than it cost.
        let low = self.percent(low.max(-most_base.max(base - new)));
        let bounds_percent = [low.max(self.percent(new - base).min(-100.0)), self.percent(high)];
        Estimate {
            base,
            new,
            change_percent: self.percent(new - base),
            interval_percent: by_noise.map(|_| bounds_percent),
            bounds_percent,
        }
    }

    fn by_sampling(&self, costs: [Moments; 2], change: f64) -> Option<[f64; 2]> {
        let variance = |side: usize| {
            costs[side].sampling_variance / self.extent(side).powi(2) / self.multiples[side]
        };
        let margin = self.sampling_factor? * (variance(0) + variance(1)).sqrt();
        Some([change - margin, change + margin])
    }

    /// Student's interval. Slower runs tend to spread more, which hides a large slowdown on a linear
    /// scale, so each end is the higher of that and the one on a logarithmic scale.
    fn by_spread(&self, costs: [Moments; 2], [base, new]: [f64; 2]) -> Option<[f64; 2]> {
        let factor = self.spread_factor?;
        let degrees_of_freedom = f64::from(self.sides[0].files + self.sides[1].files) - 2.0;
        let [base_scatter, new_scatter] = [0, 1].map(|side| {
            let Moments { sum, squares, .. } = costs[side];
            (squares[self.scale as usize] - sum * sum / self.extent(side)).max(0.0)
        });
        let weight: f64 = (0..2).map(|side| 1.0 / self.extent(side) / self.multiples[side]).sum();
        let margin = |scatter: f64| factor * (scatter / degrees_of_freedom * weight).sqrt();
        let linear = margin(base_scatter + new_scatter);
        let (mut low, mut high) = (new - base - linear, new - base + linear);
        if base > 0.0 && new > 0.0 {
            let relative = margin(base_scatter / (base * base) + new_scatter / (new * new));
            low = low.max(new * (-relative).exp() - base);
            high = high.max(new * relative.min(MAX_LOG_MARGIN).exp() - base);
        }
        Some([low, high])
    }

    /// The least and the most that a cost would be, on the scale, if the side lacked nothing.
    fn range_with_loss(&self, index: usize, cost: f64, of: Of) -> [f64; 2] {
        let (side, extent) = (self.sides[index], self.extent(index));
        let (in_gaps, more_extent) = self.unseen[index];
        let lost = side.lost - if of == Of::Total { side.lost_in_total } else { 0.0 };
        let most = match in_gaps.is_finite() {
            true => ((cost + lost) / extent).max((cost + lost + in_gaps) / (extent + more_extent)),
            false => f64::INFINITY,
        };
        [cost / (extent + more_extent), most]
    }
}

/// A gap may have been idle, or as busy as the busiest file of either side.
fn unseen(side: &Side, scale: Scale, peak_rate: f64) -> (f64, f64) {
    let seconds: f64 = side.gaps.iter().map(|gap| gap.nanos() as f64 / 1e9).sum();
    let cost = match (side.gaps.is_empty(), peak_rate > 0.0) {
        (true, _) => 0.0,
        (false, true) => seconds * peak_rate,
        (false, false) => f64::INFINITY,
    };
    match scale {
        Scale::Run => (cost, 0.0),
        Scale::Time => (cost, seconds),
        Scale::Share => (cost, cost + side.unattributed),
    }
}
