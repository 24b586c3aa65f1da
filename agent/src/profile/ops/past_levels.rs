//! What is kept of a snapshot that gives way to a later one: its process's total over time.

use std::collections::BTreeMap;

use crate::profile::contract::memory_frame;
use crate::profile::{Profile, Sample, Timed, label};

/// Of each snapshot. A history has thousands of them.
const POINTS: i64 = 8;

struct Levels {
    /// One sample with no value, and the process's labels.
    profile: Profile,
    /// By column and time.
    changes: BTreeMap<(usize, i64), i64>,
}

/// By the kind and program of the snapshots.
#[derive(Default)]
pub(super) struct PastLevels(BTreeMap<(String, String), Levels>);

impl PastLevels {
    /// The snapshot's levels hold until `end`.
    pub fn add(&mut self, key: (String, String), snapshot: &Profile, end: i64) {
        if snapshot.times.is_empty() || snapshot.samples.is_empty() {
            return;
        }
        let levels = self.0.entry(key).or_insert_with(|| Levels::of(snapshot));
        let start = snapshot.time_nanos;
        let step = (end.saturating_sub(start) / POINTS).max(1);
        for (column, times) in snapshot.times.columns() {
            let Some(column) = levels.profile.column(snapshot.type_of(column).0) else { continue };
            for timed in times {
                let time = start
                    + timed.start.saturating_sub(start).clamp(0, step * (POINTS - 1)) / step * step;
                levels.change(column, time, timed.amount);
                levels.change(column, end, timed.amount.wrapping_neg());
            }
        }
    }

    pub fn into_profiles(self) -> impl Iterator<Item = Profile> {
        self.0.into_values().map(|Levels { mut profile, changes }| {
            for column in 0..profile.sample_types.len() {
                let of_column = changes.range((column, i64::MIN)..=(column, i64::MAX));
                let timed = |(&(_, start), &amount)| Timed { row: 0, start, length: 0, amount };
                let times: Vec<_> = of_column.map(timed).collect();
                if !times.is_empty() {
                    profile.times.set(column, times);
                }
            }
            profile
        })
    }
}

impl Levels {
    fn of(snapshot: &Profile) -> Self {
        let mut profile = snapshot.select([0]);
        let mut labels = profile.labels[profile.samples[0].labels].to_vec();
        let is_of_thread =
            |key| label::find(key).is_some_and(|it| it.source == label::Source::Sample);
        labels.retain(|it| !is_of_thread(&profile.strings[it.key]));
        let frame = profile.named_location(memory_frame::EARLIER);
        let (stack, labels) = (profile.stacks.intern(&[frame]), profile.labels.intern(&labels));
        profile.samples[0] = Sample { stack, labels, ..Sample::default() };
        profile.values.fill(0);
        profile.times.clear();
        Self { profile, changes: BTreeMap::new() }
    }

    /// The end of one window and the start of the next cancel out.
    fn change(&mut self, column: usize, time: i64, amount: i64) {
        let sum = self.changes.entry((column, time)).or_default();
        *sum = sum.wrapping_add(amount);
        if *sum == 0 {
            self.changes.remove(&(column, time));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::ops::{AGENT_WINDOW, Merger};

    const SECOND: i64 = 1_000_000_000;

    /// The window of the eight seconds from `start`. Each process has a pid, a level, and growth half-way.
    fn window(start: i64, processes: &[(i64, i64, i64)]) -> Profile {
        let mut profile = Profile {
            time_nanos: start * SECOND,
            duration_nanos: 8 * SECOND,
            ..Profile::default()
        };
        profile.add_comment(AGENT_WINDOW);
        profile.sample_types = vec![profile.value_type("resident", "bytes")];
        let (frame, mut times) = (profile.named_location("main"), Vec::new());
        for (row, &(pid, level, growth)) in (0..).zip(processes) {
            let pid = profile.number_label(label::PID, pid);
            let (stack, labels) = (profile.stacks.intern(&[frame]), profile.labels.intern(&[pid]));
            profile.push_sample(Sample { stack, labels, ..Sample::default() }, &[level + growth]);
            times.extend([(start, level), (start + 4, growth)].map(|(at, amount)| Timed {
                row,
                start: at * SECOND,
                length: 0,
                amount,
            }));
        }
        profile.times.set(0, times);
        profile
    }

    #[test]
    fn a_history_has_the_level_of_each_moment_in_whatever_order_it_is_read() {
        let windows = [
            window(8, &[(1, 10, 5), (2, 100, 0)]),
            window(16, &[(1, 15, 5)]),
            window(24, &[(1, 20, -3)]),
        ];
        for order in [[0, 1, 2], [2, 1, 0]] {
            let mut merger = Merger::default();
            order.into_iter().for_each(|at| merger.add(&windows[at]).unwrap());
            let merged = merger.finish();
            let times = merged.times.of(0).unwrap();
            let level = |at: i64| times.iter().map(|it| it.amount_before(at * SECOND)).sum::<i64>();
            assert_eq!([9, 13, 17, 21, 25, 29].map(level), [110, 115, 15, 20, 20, 17]);
            assert_eq!(merged.total(0), 17);
        }
    }
}
