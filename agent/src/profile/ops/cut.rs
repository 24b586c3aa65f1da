//! The part of a profile that lies between two times.

use std::ops::Range;

use super::origin::END;
use crate::profile::{Profile, Timed};

impl Profile {
    /// Keeps what lies in `range`, on the clock of `time_nanos`. A wait that crosses an edge is split
    /// there, so the parts of adjoining ranges add up to the whole. A gauge gets its level at the
    /// range's end. The tables keep their rows.
    ///
    /// Returns the columns that were kept whole although the range cuts them: they have no times.
    pub fn cut(&mut self, range: Range<i64>) -> Vec<usize> {
        let (start, end) = (self.time_nanos, self.end_nanos());
        self.clip_gaps(range.start, range.end);
        if range.start <= start && end <= range.end {
            return Vec::new();
        }
        let (width, is_gauge) = (self.sample_types.len(), self.snapshot_columns());
        let is_whole = |&column: &usize| {
            self.times.of(column).is_none() && self.column_rows(column).any(|(_, it)| it != 0)
        };
        let whole: Vec<_> = (0..width).filter(is_whole).collect();
        if self.times.is_empty() && !whole.is_empty() {
            return whole;
        }

        for (column, is_gauge) in is_gauge.into_iter().enumerate() {
            let Some(times) = self.times.take(column) else { continue };
            let times = if is_gauge { levels(&times, &range) } else { parts(times, &range) };
            self.replace_column(column, times);
        }
        self.drop_empty_samples();
        let from = range.start.clamp(start, end.max(start));
        self.narrow_to(from..range.end.clamp(from, end.max(from)));
        whole
    }

    fn narrow_to(&mut self, range: Range<i64>) {
        (self.time_nanos, self.duration_nanos) = (range.start, self.duration_in(&range));
        self.remove_comments(END);
        if self.end_nanos() != range.end {
            self.add_comment(&format!("{END}{}", range.end));
        }
    }
}

fn part(timed: &Timed, range: &Range<i64>) -> Timed {
    let start = timed.start.max(range.start);
    let length = timed.end().min(range.end).saturating_sub(start).max(0);
    Timed { row: timed.row, start, length, amount: timed.amount_in(range) }
}

fn parts(mut times: Vec<Timed>, range: &Range<i64>) -> Vec<Timed> {
    times.iter_mut().for_each(|timed| *timed = part(timed, range));
    times
}

/// All changes before the range become one at its start.
fn levels(times: &[Timed], range: &Range<i64>) -> Vec<Timed> {
    let mut kept = Vec::new();
    for of_row in times.chunk_by(|one, next| one.row == next.row) {
        let before = of_row.iter().map(|timed| timed.amount_before(range.start));
        let amount = before.fold(0, i64::wrapping_add);
        kept.push(Timed { row: of_row[0].row, start: range.start, length: 0, amount });
        kept.extend(of_row.iter().map(|timed| part(timed, range)));
    }
    kept
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::format::pprof;
    use crate::profile::ops::{AGENT_WINDOW, Merger};
    use crate::profile::{Sample, Waker};

    const START: i64 = 1_800_000_000_000_000_000;

    /// Lasts 1000 ns. Each time is a column, a row, a start, a length and an amount.
    fn profile(types: &[&str], times: &[(usize, u32, i64, i64, i64)]) -> Profile {
        let mut profile = Profile { time_nanos: START, duration_nanos: 1000, ..Profile::default() };
        profile.add_comment(AGENT_WINDOW);
        profile.sample_types = types.iter().map(|name| profile.value_type(name, "count")).collect();
        let mut waker = None;
        for name in ["a", "b", "c"] {
            let location = profile.named_location(name);
            let stack = profile.stacks.intern(&[location]);
            profile
                .push_sample(Sample { stack, waker, ..Sample::default() }, &vec![0; types.len()]);
            let label = profile.text_label("thread", name);
            waker = Some(Waker { stack, labels: profile.labels.intern(&[label]) });
        }
        let mut columns = vec![Vec::new(); types.len()];
        for &(column, row, start, length, amount) in times {
            profile.values[row as usize * types.len() + column] += amount;
            columns[column].push(Timed { row, start: START + start, length, amount });
        }
        columns.into_iter().enumerate().for_each(|(at, times)| profile.times.set(at, times));
        profile
    }

    fn cut(whole: &Profile, range: Range<i64>) -> Profile {
        let mut part = whole.clone();
        assert_eq!(part.cut(START + range.start..START + range.end), [0; 0]);
        part
    }

    /// Each value that is not zero, with its column, its function and its waker's.
    fn costs(profile: &Profile) -> Vec<(usize, &str, Option<&str>, i64)> {
        let name = |stack| {
            let line = profile.lines_of(profile.stacks[stack][0])[0];
            &profile.strings[profile.functions[line.function].name]
        };
        let mut costs = Vec::new();
        for (Sample { stack, waker, .. }, values) in profile.rows() {
            let waker = waker.map(|waker| name(waker.stack));
            let values = values.iter().enumerate().filter(|(_, value)| **value != 0);
            costs.extend(values.map(|(column, &value)| (column, name(stack), waker, value)));
        }
        costs.sort_unstable();
        costs
    }

    #[test]
    fn a_wait_is_split_at_the_edge_and_an_instant_belongs_to_what_follows() {
        let whole = profile(&["off_cpu"], &[(0, 0, 100, 300, 300), (0, 1, 200, 0, 7)]);
        assert_eq!(costs(&cut(&whole, 0..200)), [(0, "a", None, 100)]);
        let late = cut(&whole, 200..5000);
        assert_eq!(costs(&late), [(0, "a", None, 200), (0, "b", Some("a"), 7)]);
        assert_eq!((late.time_nanos, late.duration_nanos), (START + 200, 800));
    }

    #[test]
    fn a_gauge_has_its_level_at_the_end_of_the_range() {
        let whole =
            profile(&["inuse_space"], &[(0, 0, 0, 0, 5), (0, 0, 300, 0, 4), (0, 0, 600, 0, -9)]);
        assert_eq!(costs(&cut(&whole, 200..500)), [(0, "a", None, 9)]);
        let freed = cut(&whole, 500..1000);
        assert_eq!((freed.total(0), freed.times.count()), (0, 2));
    }

    #[test]
    fn a_profile_without_times_stays_whole_and_takes_those_of_a_sum_away() {
        let timed = profile(&["cpu"], &[(0, 0, 100, 0, 1)]);
        let mut untimed = Profile { times: Default::default(), ..timed.clone() };
        assert_eq!(untimed.cut(START + 500..START + 600), [0]);
        assert_eq!((untimed.total(0), untimed.duration_nanos), (1, 1000));
        for parts in [[&timed, &untimed], [&untimed, &timed]] {
            let mut merger = Merger::default();
            parts.into_iter().for_each(|part| merger.add(part).unwrap());
            assert!(merger.finish().times.is_empty());
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn stored_parts_add_up_to_the_whole(
            times in prop::collection::vec((0..3usize, 0..3u32, 0..10i64, 0..10i64, -3..12i64), 0..40),
            edge in 1..1000i64,
        ) {
            let scale = |&(column, row, start, length, amount)| (column, row, start * 50, length * 50, amount * 50);
            let times: Vec<_> = times.iter().map(scale).collect();
            let whole = profile(&["off_cpu", "waits", "sched_delay"], &times);
            let mut merger = Merger::default();
            for part in [cut(&whole, edge..1000), cut(&whole, 0..edge)] {
                let stored = pprof::decode(&pprof::encode(&part)).unwrap();
                prop_assert_eq!(&stored.times, &part.times);
                merger.add(&stored.select((0..stored.samples.len()).rev())).unwrap();
            }
            let sum = merger.finish();
            prop_assert_eq!(costs(&sum), costs(&whole));
            prop_assert_eq!(sum.duration_nanos, 1000);
            prop_assert!((0..3).all(|at| sum.adds_up(at, sum.times.of(at).unwrap())));
        }
    }
}
