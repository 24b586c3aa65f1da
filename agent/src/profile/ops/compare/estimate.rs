//! How much a cost changed, and how sure that is.

use statrs::distribution::{ContinuousCDF, Normal, StudentsT};

use super::runs::{Moments, Scale, Side};

/// The chance that the interval of any suspect misses, on either side.
const FALSE_ALARMS: f64 = 0.05;

#[derive(Clone, Copy, Debug, Default, serde::Serialize)]
pub struct Estimate {
    pub base: f64,
    pub new: f64,
    /// In percent of the base's whole cost, as the interval is.
    pub change_percent: f64,
    /// None if there is nothing to tell the noise by.
    pub interval_percent: Option<[f64; 2]>,
}

impl Estimate {
    /// The end of the interval that is nearer to zero, or zero if it lies within.
    pub fn sure_change(&self) -> f64 {
        self.interval_percent
            .map_or(self.change_percent, |[low, high]| low.max(0.0) + high.min(0.0))
    }
}

pub struct Estimator {
    scale: Scale,
    extents: [f64; 2],
    base_whole: f64,
    degrees_of_freedom: f64,
    /// How many standard errors make the margin for sampling, if costs are counts of samples.
    sampling_factor: Option<f64>,
    /// The same for the spread between runs, if there are several.
    spread_factor: Option<f64>,
}

impl Estimator {
    /// The chance of a false alarm is shared out among `suspects` costs (Bonferroni's correction).
    pub fn new([base, new]: [&Side; 2], scale: Scale, suspects: usize) -> Self {
        let extents = [base, new].map(|side| side.extent[scale as usize]);
        let degrees_of_freedom = f64::from(base.files + new.files) - 2.0;
        let level = 1.0 - FALSE_ALARMS / 2.0 / suspects.max(1) as f64;
        let has_counts = !base.lacks_counts && !new.lacks_counts;
        let student = StudentsT::new(0.0, 1.0, degrees_of_freedom).ok();
        Self {
            scale,
            extents,
            base_whole: base.whole.sum / extents[0],
            degrees_of_freedom,
            sampling_factor: has_counts.then(|| Normal::standard().inverse_cdf(level)),
            spread_factor: student.map(|student| student.inverse_cdf(level)),
        }
    }

    pub fn percent(&self, cost: f64) -> f64 {
        100.0 * cost / self.base_whole
    }

    pub fn estimate(&self, sides: [Moments; 2]) -> Estimate {
        let both = |term: &dyn Fn(Moments, f64) -> f64| {
            term(sides[0], self.extents[0]) + term(sides[1], self.extents[1])
        };
        let by_sampling = self.sampling_factor.map(|factor| {
            factor * both(&|cost, extent| cost.sampling_variance / (extent * extent)).sqrt()
        });
        let by_spread = self.spread_factor.map(|factor| {
            let scatter =
                both(&|cost, extent| cost.squares[self.scale as usize] - cost.sum.powi(2) / extent);
            let pooled_variance = scatter.max(0.0) / self.degrees_of_freedom;
            factor * (pooled_variance * both(&|_, extent| 1.0 / extent)).sqrt()
        });
        // A few runs can agree by luck, more closely than their samples warrant.
        let margin = by_sampling.into_iter().chain(by_spread).reduce(f64::max);
        let [base, new] = [0, 1].map(|side| sides[side].sum / self.extents[side]);
        let interval = |margin: f64| [-margin, margin].map(|off| self.percent(new - base + off));
        Estimate {
            base,
            new,
            change_percent: self.percent(new - base),
            interval_percent: margin.map(interval),
        }
    }
}
