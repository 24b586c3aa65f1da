//! Adding repeated runs up into one side of a comparison, one at a time.

use std::borrow::Cow;

use anyhow::{Result, ensure};

use super::side::{Costs, Extent, Scale, Side};
use crate::profile::contract::sample_type::{CPU, SAMPLES};
use crate::profile::ops::costs::Cost;
use crate::profile::ops::focus::StackFilter;
use crate::profile::ops::frames::{Frames, NameId};
use crate::profile::ops::groups::costs_by_group;
use crate::profile::ops::loss::{Gap, Outcome, is_lost_frame};
use crate::profile::ops::merge::Merger;
use crate::profile::ops::origin::{AGENT_WINDOW, COMMAND_RUN};
use crate::profile::ops::snapshots::SnapshotsOf;
use crate::profile::{Id, Profile};

/// Folded text has no unit. More than this in one file are nanoseconds, cycles or bytes; or else so
/// many samples that their noise is nothing beside that between runs.
const MOST_SAMPLES_IN_FOLDED_TEXT: i64 = 100_000_000;

/// What is compared.
#[derive(Clone, Default)]
pub struct Subject {
    pub sample_type: Option<String>,
    pub stacks: StackFilter,
    /// Labels whose values are also compared one by one.
    pub by: Vec<String>,
    pub snapshots_of: Option<SnapshotsOf>,
}

/// Windows of the agent in which the side has no samples.
#[derive(Default)]
struct Pause {
    windows: u32,
    seconds: f64,
    unattributed: f64,
    gaps: Vec<Gap>,
}

pub struct Runs {
    subject: Subject,
    side: Side,
    merger: Merger,
    /// Since the last window with samples.
    pause: Pause,
    /// Whether the runs are the merger's snapshots, which are known only at the end.
    is_of_snapshots: bool,
}

impl Runs {
    pub fn new(subject: Subject) -> Self {
        let (side, pause) = Default::default();
        Self {
            merger: Merger::new(subject.snapshots_of),
            subject,
            side,
            pause,
            is_of_snapshots: false,
        }
    }

    pub fn add(&mut self, mut profile: Profile) -> Result<()> {
        if profile.has_comment(AGENT_WINDOW) {
            let is_unattributed = profile.unattributed_stacks();
            if profile.samples.iter().all(|sample| is_unattributed[sample.stack.index()]) {
                self.add_idle_window(&profile);
                return Ok(());
            }
            self.side.windows.push(profile.time_nanos);
        }
        let asked_type = self.subject.sample_type.as_deref();
        if let Cow::Owned(changed) = profile.for_report(asked_type)? {
            profile = changed;
        }
        let column = profile.choose_column(asked_type)?;
        let (name, unit) = profile.type_of(column);
        let known = self.side.sample_type.get_or_insert_with(|| (name.into(), unit.into()));
        ensure!(known.1 == unit, "its {name:?} is in {unit:?}, and in {:?} before it", known.1);
        self.subject.sample_type = Some(name.into());
        profile.use_stable_names();
        self.merger.add(&profile)?;
        if profile.snapshot_columns()[column] && !profile.has_comment(COMMAND_RUN) {
            self.is_of_snapshots = true;
            return Ok(());
        }
        self.end_pause();
        self.side.add_run(&profile, &self.subject)
    }

    fn add_idle_window(&mut self, window: &Profile) {
        let Self { side, pause, subject, .. } = self;
        // The side may have gone on through a gap that follows its last window.
        let follows_run = side.files > 0 && pause.windows == 0;
        if follows_run { &mut side.gaps } else { &mut pause.gaps }.extend(window.gaps());
        pause.windows += 1;
        pause.seconds += window.duration_nanos as f64 / 1e9;
        if let Ok(column) = window.choose_column(subject.sample_type.as_deref()) {
            pause.unattributed += window.total(column) as f64;
        }
    }

    /// The time before a build started and after it ended must not dilute its cost.
    fn end_pause(&mut self) {
        let (side, pause) = (&mut self.side, std::mem::take(&mut self.pause));
        if side.files > 0 {
            side.files += pause.windows;
            side.extent[Scale::Run as usize] += f64::from(pause.windows);
            side.extent[Scale::Time as usize] += pause.seconds;
            side.lost += pause.unattributed;
            side.unattributed += pause.unattributed;
            side.gaps.extend(pause.gaps);
        }
    }

    pub fn finish(self) -> Result<Side> {
        let Self { subject, mut side, merger, is_of_snapshots, .. } = self;
        if is_of_snapshots {
            side.windows.clear();
            merger.snapshots().each_run(|run| side.add_run(run, &subject))?;
        }
        let mut profile = merger.finish();
        if !subject.stacks.is_empty() {
            let outcomes = subject.stacks.outcomes(&profile, &Frames::new(&profile));
            profile.retain_samples(|sample, _| outcomes[sample.stack.index()] != Outcome::Dropped);
        }
        Ok(Side { profile, gaps: Gap::union(side.gaps), ..side })
    }
}

impl Side {
    fn add_run(&mut self, profile: &Profile, subject: &Subject) -> Result<()> {
        let column = profile.choose_column(subject.sample_type.as_deref())?;
        let (frames, mut weights) = (Frames::new(profile), profile.stack_weights(column));
        let is_unattributed = profile.unattributed_stacks();
        let outcomes = subject.stacks.outcomes(profile, &frames).into_iter().zip(&is_unattributed);
        let is_kept: Vec<_> =
            outcomes.map(|(outcome, &doubtful)| outcome == Outcome::Kept && !doubtful).collect();
        let unattributed = sum_where(&weights, &is_unattributed);
        let whole = profile.total(column).saturating_sub(unattributed) as f64;
        let is_lost = profile.lost_stacks();
        self.lost += sum_where(&weights, &is_lost) as f64;
        self.unattributed += unattributed as f64;
        self.gaps.extend(profile.gaps());
        weights.iter_mut().zip(&is_kept).for_each(|(weight, &kept)| *weight *= i64::from(kept));
        self.lost_in_total += sum_where(&weights, &is_lost) as f64;

        let seconds = profile.duration_nanos as f64 / 1e9;
        let extent = [f64::from(profile.runs()), seconds, whole];
        let sample_cost = cost_of_one_sample(profile, column);
        self.files += 1;
        self.extent.iter_mut().zip(extent).for_each(|(sum, part)| *sum += part);
        self.lacks_durations |= seconds <= 0.0;
        self.lacks_counts |= sample_cost.is_none();
        self.peak_rate = self.peak_rate.max(if seconds > 0.0 { whole / seconds } else { 0.0 });

        let run = Run { frames: &frames, extent, sample_cost: sample_cost.unwrap_or(0.0) };
        let costs = (0..).zip(frames.keys.costs(profile, &weights));
        run.add_to(&mut self.costs, sum_where(&weights, &is_kept), costs);
        if !subject.by.is_empty() {
            let groups = profile.groups(&subject.by, column, &is_kept);
            for (group, costs) in costs_by_group(profile, &frames, &groups) {
                run.add_to(
                    self.groups.entry(group.values.clone()).or_default(),
                    group.total,
                    costs,
                );
            }
        }
        Ok(())
    }
}

struct Run<'a> {
    frames: &'a Frames<'a>,
    extent: Extent,
    sample_cost: f64,
}

impl Run<'_> {
    fn add_to(
        &self,
        sums: &mut Costs,
        total: i64,
        costs: impl IntoIterator<Item = (NameId, Cost)>,
    ) {
        sums.total.add(total, self.extent, self.sample_cost);
        for (name, cost) in costs {
            let name = self.frames.name(name);
            if cost.total != 0 && !is_lost_frame(name) {
                let [own, total] = sums.functions.entry(name.into()).or_default();
                own.add(cost.own, self.extent, self.sample_cost);
                total.add(cost.total, self.extent, self.sample_cost);
            }
        }
    }
}

fn sum_where(weights: &[i64], counts: &[bool]) -> i64 {
    let counted = weights.iter().zip(counts).filter(|(_, counts)| **counts);
    counted.fold(0, |sum, (weight, _)| weight.saturating_add(sum))
}

/// Known only for what a timer samples: a wait or an allocation may be of any size.
fn cost_of_one_sample(profile: &Profile, column: usize) -> Option<f64> {
    let counts = profile.column(SAMPLES.0).filter(|&counts| profile.type_of(counts) == SAMPLES);
    let is_cpu = profile.type_of(column).0 == CPU.0;
    let has_period =
        profile.period > 0 && profile.period_type == Some(profile.sample_types[column]);
    match counts {
        Some(0)
            if profile.sample_types.len() == 1
                && profile.total(0) > MOST_SAMPLES_IN_FOLDED_TEXT =>
        {
            None
        }
        Some(counts) if is_cpu || counts == column => {
            Some(profile.total(column) as f64 / profile.total(counts).max(1) as f64)
        }
        _ => (is_cpu && has_period).then_some(profile.period as f64),
    }
}
