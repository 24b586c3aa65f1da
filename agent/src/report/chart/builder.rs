//! Making a chart from one profile after another, so that days of history take little memory.

use foldhash::HashMap;
use indexmap::IndexSet;

use super::buckets::Buckets;
use super::{Axis, Chart, Share, Step};
use crate::profile::ops::{AGENT_WINDOW, Frames, Outcome, StackFilter};
use crate::profile::{Id, Profile, Sample, Timed};

const STEPS_IN_LINE: i64 = 72;
const STEPS_IN_TABLE: i64 = 50;

/// What each step names the costliest of. With none, the chart is one line.
#[derive(Clone)]
pub enum Detail {
    None,
    Functions,
    Labels(Vec<String>),
}

pub struct ChartBuilder<'a> {
    sample_type: Option<String>,
    stacks: &'a StackFilter,
    axis: Axis,
    detail: Detail,
    unit: String,
    buckets: Option<Buckets>,
    /// The buckets' keys: whether it is a wait for work, and a name.
    keys: IndexSet<(bool, String)>,
    /// The longest of the windows that have no times. No step may claim to know better.
    shortest_step: i64,
}

impl<'a> ChartBuilder<'a> {
    pub fn new(
        sample_type: Option<String>,
        stacks: &'a StackFilter,
        axis: Axis,
        detail: Detail,
    ) -> Self {
        let (unit, buckets, keys, shortest_step) = Default::default();
        Self { sample_type, stacks, axis, detail, unit, buckets, keys, shortest_step }
    }

    /// Passes over a profile that lacks the sample type, or has no times and is no window of an agent.
    pub fn add(&mut self, profile: &Profile) {
        if profile.times.is_empty() && !profile.has_comment(AGENT_WINDOW) || profile.is_difference()
        {
            return;
        }
        let Ok(profile) = &profile.for_report(self.sample_type.as_deref()) else { return };
        let Ok(column) = profile.choose_column(self.sample_type.as_deref()) else { return };
        let (name, unit) = profile.type_of(column);
        (self.sample_type, self.unit) = (Some(name.into()), unit.into());
        let keys = self.keys_of_rows(profile, column);
        let (start, end) = (profile.time_nanos, profile.end_nanos().max(profile.time_nanos));
        let origin = match self.axis {
            Axis::FromStart(offset) => start.saturating_sub(offset),
            Axis::Clock => 0,
        };
        let new = || Buckets::new(origin, profile.snapshot_columns()[column]);
        let buckets = self.buckets.get_or_insert_with(new);
        let with_key = |timed: Timed| Some((keys[timed.row as usize]?, timed));
        if let Some(times) = profile.times.of(column) {
            return buckets.add(start..end, times.iter().copied().filter_map(with_key));
        }
        let length = if buckets.is_level { 0 } else { end.saturating_sub(start) };
        let whole = |(row, (_, amount))| with_key(Timed { row, start, length, amount });
        buckets.add(start..end, (0..).zip(profile.column_rows(column)).filter_map(whole));
        // A window lasts a little longer than its round interval.
        self.shortest_step = self.shortest_step.max(end.saturating_sub(start) / 10 * 9);
    }

    /// None for a row that is not charted.
    fn keys_of_rows(&mut self, profile: &Profile, column: usize) -> Vec<Option<u32>> {
        let needs_names = !self.stacks.is_empty() || matches!(self.detail, Detail::Functions);
        let frames = needs_names.then(|| Frames::new(profile));
        let outcomes = frames.as_ref().map(|frames| self.stacks.outcomes(profile, frames));
        let is_idle = profile.measures_waits(column).then(|| profile.idle_labels());
        let name = |Sample { stack, labels, .. }| match (&self.detail, &frames) {
            (Detail::Functions, Some(frames)) => {
                let stack = if is_idle.is_some() {
                    profile.user_stack(stack)
                } else {
                    &profile.stacks[stack]
                };
                frames.keys.along(stack).next().map_or("", |id| frames.name(id)).to_owned()
            }
            (Detail::Labels(keys), _) => {
                Vec::from_iter(keys.iter().flat_map(|key| profile.label_values(labels, key)))
                    .join(", ")
            }
            _ => String::new(),
        };
        let mut known = HashMap::default();
        let key = |(sample, _): (Sample, _)| {
            if outcomes.as_ref().is_some_and(|it| it[sample.stack.index()] == Outcome::Dropped) {
                return None;
            }
            let is_idle = is_idle.as_ref().is_some_and(|is_idle| is_idle[sample.labels.index()]);
            let source = match self.detail {
                Detail::None => 0,
                Detail::Functions => sample.stack.0,
                Detail::Labels(_) => sample.labels.0,
            };
            let new = || self.keys.insert_full((is_idle, name(sample))).0 as u32;
            Some(*known.entry((is_idle, source)).or_insert_with(new))
        };
        profile.column_rows(column).map(key).collect()
    }

    /// None if no profile could be charted.
    pub fn finish(self) -> Option<Chart> {
        let Self { axis, detail, unit, buckets, keys, shortest_step, .. } = self;
        let mut buckets = buckets?;
        let is_line = matches!(detail, Detail::None);
        buckets.fit(if is_line { STEPS_IN_LINE } else { STEPS_IN_TABLE }, shortest_step);
        // Threads that wait for work would drown all others.
        let has = |is_idle| {
            let mut costs = buckets.costs.values().flatten();
            costs.any(|(&key, &cost)| cost != 0 && keys[key as usize].0 == is_idle)
        };
        let without_idle = has(true) && has(false);
        let step = |index| {
            let costs = buckets.costs.get(&index).map(|costs| {
                let costs = costs.iter().map(|(&key, &cost)| (cost, &keys[key as usize]));
                Vec::from_iter(
                    costs.filter(|(cost, (is_idle, _))| *cost != 0 && !(without_idle && *is_idle)),
                )
            });
            let most = costs.iter().flatten().max().filter(|(_, (_, name))| !name.is_empty());
            Step {
                from_nanos: buckets.start_of(index),
                most: most.map(|&(total, (_, name))| Share { name: name.clone(), total }),
                total: costs.map(|costs| costs.iter().fold(0, |sum, it| it.0.saturating_add(sum))),
            }
        };
        let (&first, &last) = buckets.costs.keys().next().zip(buckets.costs.keys().next_back())?;
        let origin = matches!(axis, Axis::FromStart(_)).then_some(buckets.origin);
        let steps = (first..=last).map(step).collect();
        Some(Chart { step_nanos: buckets.step, without_idle, steps, unit, origin, detail })
    }
}
