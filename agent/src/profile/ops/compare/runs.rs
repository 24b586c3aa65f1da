//! One side of a comparison: repeated runs, added up one at a time.

use anyhow::{Result, ensure};
use foldhash::HashMap;

use crate::profile::Profile;
use crate::profile::contract::sample_type::{CPU, SAMPLES};
use crate::profile::ops::{AGENT_WINDOW, Frames, Merger};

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
type Extent = [f64; 3];

/// Enough about one cost in every run to give its mean and variance, on each scale.
#[derive(Clone, Copy, Debug, Default)]
pub struct Moments {
    pub sum: f64,
    /// Of each run's cost, squared and divided by its extent.
    pub squares: Extent,
    /// What chance alone would give, since counts of samples follow Poisson's law.
    pub sampling_variance: f64,
}

impl Moments {
    fn add(&mut self, cost: i64, extent: Extent, sample_cost: f64) {
        let cost = cost as f64;
        self.sum += cost;
        self.sampling_variance += cost.abs() * sample_cost;
        for (square, extent) in self.squares.iter_mut().zip(extent) {
            *square += if extent > 0.0 { cost * cost / extent } else { 0.0 };
        }
    }
}

#[derive(Default)]
pub struct Side {
    pub profile: Profile,
    /// The name and unit of the sample type that is compared.
    pub sample_type: Option<(String, String)>,
    pub files: u32,
    pub extent: Extent,
    pub has_windows: bool,
    pub lacks_durations: bool,
    /// Whether some costs are no counts of samples, so that only repeated runs can tell their noise.
    pub lacks_counts: bool,
    pub whole: Moments,
    /// Own and total.
    pub functions: HashMap<String, [Moments; 2]>,
}

pub struct Runs {
    asked_type: Option<String>,
    side: Side,
    merger: Merger,
    /// The number and seconds of the empty windows since the last one with samples.
    pause: (u32, f64),
}

impl Runs {
    pub fn new(asked_type: Option<&str>) -> Self {
        let (side, merger, pause) = Default::default();
        Self { asked_type: asked_type.map(String::from), side, merger, pause }
    }

    pub fn add(&mut self, mut profile: Profile) -> Result<()> {
        let side = &mut self.side;
        let seconds = profile.duration_nanos as f64 / 1e9;
        let is_window = profile.has_comment(AGENT_WINDOW);
        // The time before a build started and after it ended must not dilute its cost.
        if is_window && profile.samples.is_empty() {
            self.pause = (self.pause.0 + 1, self.pause.1 + seconds);
            return Ok(());
        }
        let (idle_windows, idle_seconds) = std::mem::take(&mut self.pause);
        if side.files > 0 {
            side.files += idle_windows;
            side.extent[Scale::Run as usize] += f64::from(idle_windows);
            side.extent[Scale::Time as usize] += idle_seconds;
        }

        let column = profile.choose_column(self.asked_type.as_deref())?;
        let (name, unit) = profile.type_of(column);
        let known = side.sample_type.get_or_insert_with(|| (name.into(), unit.into()));
        ensure!(known.1 == unit, "its {name:?} is in {unit:?}, and in {:?} before it", known.1);
        self.asked_type = Some(name.into());
        profile.use_stable_names();
        self.merger.add(&profile)?;

        let whole = profile.total(column);
        let extent = [f64::from(profile.runs()), seconds, whole as f64];
        let sample_cost = cost_of_one_sample(&profile, column);
        side.files += 1;
        side.extent.iter_mut().zip(extent).for_each(|(sum, part)| *sum += part);
        side.has_windows |= is_window;
        side.lacks_durations |= seconds <= 0.0;
        side.lacks_counts |= sample_cost.is_none();
        let sample_cost = sample_cost.unwrap_or(0.0);
        side.whole.add(whole, extent, sample_cost);
        let frames = Frames::new(&profile);
        let costs = frames.keys.costs(&profile, &profile.stack_weights(column));
        for (name, cost) in frames.names().zip(costs).filter(|(_, cost)| cost.total != 0) {
            let [own, total] = side.functions.entry(name.into()).or_default();
            own.add(cost.own, extent, sample_cost);
            total.add(cost.total, extent, sample_cost);
        }
        Ok(())
    }

    pub fn finish(self) -> Side {
        Side { profile: self.merger.finish(), ..self.side }
    }
}

/// Known only for what a timer samples: a wait or an allocation may be of any size.
fn cost_of_one_sample(profile: &Profile, column: usize) -> Option<f64> {
    let counts = profile.column(SAMPLES.0).filter(|&counts| profile.type_of(counts) == SAMPLES);
    let is_cpu = profile.type_of(column).0 == CPU.0;
    let has_period =
        profile.period > 0 && profile.period_type == Some(profile.sample_types[column]);
    match counts {
        Some(counts) if is_cpu || counts == column => {
            Some(profile.total(column) as f64 / profile.total(counts).max(1) as f64)
        }
        _ => (is_cpu && has_period).then_some(profile.period as f64),
    }
}
