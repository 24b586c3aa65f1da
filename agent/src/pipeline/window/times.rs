//! From a closed window's log to the times of its profile.

use std::ops::Range;

use foldhash::HashMap;

use super::time_log::Entry;
use crate::clock::MICROSECOND;
use crate::profile::contract::sample_type::{OFF_CPU, WAITS};
use crate::profile::event::Aggregation;
use crate::profile::{Event, Profile, Timed, label};

/// Times are kept to this, which is a third of the room that nanoseconds take in a file.
pub(super) const TICK: i64 = MICROSECOND as i64;

/// `rows` has the profile's row for each of the log's. Time off the CPU is rounded to ticks, in the
/// values too.
pub(super) fn add_times(
    profile: &mut Profile,
    events: &[Event],
    (log, rows): (&[Entry], &[u32]),
    span: &Range<u64>,
) {
    let columns = events.iter().flat_map(|&event| {
        (0..).zip(event.spec().sample_types).map(move |(index, kind)| (Some(event), index, kind.1))
    });
    let counted = (0..).map(|slot| (None, slot, Aggregation::Sum));
    for (column, (event, index, aggregation)) in
        (0..profile.sample_types.len()).zip(columns.chain(counted))
    {
        let is_off_cpu_time =
            event.is_some_and(|it| it.spec().is_off_cpu) && profile.type_of(column).1 == OFF_CPU.1;
        let mut times = Rounding::new(profile, column, span, is_off_cpu_time);
        for entry in log.iter().filter(|entry| (entry.event, entry.index) == (event, index)) {
            times.add(rows[entry.row as usize], entry.start..entry.end, entry.amount);
        }
        // Cost that came with no time lies somewhere in the window. For a level that says nothing.
        let untimed = times.untimed();
        if untimed.is_empty() || aggregation == Aggregation::Sum && !times.rounded.is_empty() {
            untimed.into_iter().for_each(|(row, amount)| times.add(row, span.clone(), amount));
            profile.replace_column(column, times.rounded);
        }
    }
    join_split_waits(profile);
}

struct Rounding {
    span: Range<u64>,
    start_date: i64,
    step: f64,
    /// By row: what the log has yet to give of its value, and the rounding error so far.
    rows: Vec<(f64, f64)>,
    rounded: Vec<Timed>,
}

impl Rounding {
    fn new(profile: &Profile, column: usize, span: &Range<u64>, is_in_ticks: bool) -> Self {
        Self {
            span: span.start..span.end.max(span.start),
            start_date: profile.time_nanos,
            step: if is_in_ticks { TICK as f64 } else { 1.0 },
            rows: profile.column_rows(column).map(|(_, value)| (value as f64, 0.0)).collect(),
            rounded: Vec::new(),
        }
    }

    fn add(&mut self, row: u32, time: Range<u64>, amount: f64) {
        // A record may come a little early or late for its window.
        let since_start = |time: u64| {
            (time.clamp(self.span.start, self.span.end) - self.span.start) as i64 / TICK * TICK
        };
        let last_tick = since_start(self.span.end.saturating_sub(1));
        let (start, end) = (since_start(time.start).min(last_tick), since_start(time.end));
        let length = if time.is_empty() { 0 } else { end - start };
        let is_one_wait = self.step > 1.0 && amount == (time.end - time.start) as f64;
        let (left, error) = &mut self.rows[row as usize];
        *left -= amount;
        let amount = if is_one_wait {
            length
        } else {
            let rounded = ((amount + *error) / self.step).round() * self.step;
            *error += amount - rounded;
            rounded as i64
        };
        self.rounded.push(Timed { row, start: self.start_date + start, length, amount });
    }

    fn untimed(&self) -> Vec<(u32, f64)> {
        let left = (0..).zip(self.rows.iter().map(|&(left, _)| left));
        left.filter(|(_, left)| left.abs() > 0.75).collect()
    }
}

/// Each checkpoint splits the waits that go on, and only the last piece knows its waker.
fn join_split_waits(profile: &mut Profile) {
    let Some((blocked, count)) = profile.column(OFF_CPU.0).zip(profile.column(WAITS.0)) else {
        return;
    };
    let (Some(waits), Some(counts)) = (profile.times.of(blocked), profile.times.of(count)) else {
        return;
    };
    let tid = |(id, _)| profile.label(id, label::TID).map(|tid| tid.number);
    let tids: Vec<_> = profile.labels.iter().map(tid).collect();
    let thread = |timed: &Timed| tids[profile.samples[timed.row as usize].labels.0 as usize];
    let begins_a_wait = |piece: &Timed| {
        let of_row = profile.times.of_row(count, piece.row as usize);
        of_row.binary_search_by_key(&piece.start, |timed| timed.start).is_ok()
    };
    let is_piece = |timed: &Timed| timed.length == timed.amount && thread(timed).is_some();
    if !waits.iter().any(|it| it.start > profile.time_nanos && is_piece(it) && !begins_a_wait(it)) {
        return;
    }

    let (mut pieces, mut joined): (Vec<_>, Vec<_>) = waits.iter().partition(|it| is_piece(it));
    pieces.sort_unstable_by_key(|piece: &Timed| (thread(piece), piece.start));
    let mut moved = HashMap::default();
    let goes_on = |one: &Timed, next: &Timed| {
        (thread(one), one.end()) == (thread(next), next.start) && !begins_a_wait(next)
    };
    for pieces in pieces.chunk_by(goes_on) {
        let (first, last) = (pieces[0], pieces[pieces.len() - 1]);
        let length = last.end() - first.start;
        joined.push(Timed { row: last.row, start: first.start, length, amount: length });
        moved.insert((first.row, first.start), last.row);
    }
    let follow =
        |&it: &Timed| Timed { row: *moved.get(&(it.row, it.start)).unwrap_or(&it.row), ..it };
    let counts = counts.iter().map(follow).collect();
    profile.replace_column(blocked, joined);
    profile.replace_column(count, counts);
    profile.drop_empty_samples();
}
