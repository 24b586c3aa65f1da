//! When the cost of each sample arose.
//!
//! A [`Sample`](super::Sample) is a sum: one stack and one set of labels, with all that they cost.
//! Its times take one of those values apart again. Each sample type has times or has none:
//!
//! | Sample type | One [`Timed`] is |
//! |---|---|
//! | `samples`, `cpu` | a tick of the timer: an instant, whose `amount` accrued just before it |
//! | `off_cpu`, `sched_delay` | one wait, with `amount == length`; or a short one that was sampled, and whose `amount` stands for many like it |
//! | `waits` | the instant at which a wait began |
//! | a gauge | a change of the level, up or down. The level at a time is the sum of the amounts until then, so what was there already is an amount at the profile's start |
//!
//! In any of them, cost that is only known to lie in a stretch of time has that stretch as its
//! `start` and `length`. That is so for lost samples, and past the limit on times.
//! The thread is in the sample's labels.

use std::ops::Range;

use super::Profile;

/// A part of one sample's value, spread evenly from `start` for `length` nanoseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timed {
    /// A position in [`Profile::samples`].
    pub row: u32,
    /// On the clock of [`Profile::time_nanos`]. Whole microseconds take least room in a file.
    pub start: i64,
    /// Not negative.
    pub length: i64,
    /// In the sample type's unit.
    pub amount: i64,
}

impl Timed {
    pub fn end(&self) -> i64 {
        self.start.saturating_add(self.length)
    }

    /// The part of `amount` that lies in `range`. Those of adjoining ranges add up exactly.
    pub fn amount_in(&self, range: &Range<i64>) -> i64 {
        self.amount_before(range.end).wrapping_sub(self.amount_before(range.start))
    }

    pub fn amount_before(&self, time: i64) -> i64 {
        if time <= self.start {
            0
        } else if time >= self.end() {
            self.amount
        } else {
            let passed = i128::from(time) - i128::from(self.start);
            (i128::from(self.amount) * passed / i128::from(self.length)) as i64
        }
    }
}

/// By column. In a column that has times, each row's amounts add up to its value exactly. Code that
/// moves rows or changes values by hand must [`set`](Self::set) or [`clear`](Self::clear) them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Times(Vec<Option<Vec<Timed>>>);

impl Times {
    /// In the order of rows, and of time within a row. None if the column has no times.
    pub fn of(&self, column: usize) -> Option<&[Timed]> {
        self.0.get(column)?.as_deref()
    }

    /// In the order of time. Empty if the column has no times.
    pub fn of_row(&self, column: usize, row: usize) -> &[Timed] {
        let all = self.of(column).unwrap_or_default();
        let rest = &all[all.partition_point(|timed| (timed.row as usize) < row)..];
        &rest[..rest.partition_point(|timed| timed.row as usize == row)]
    }

    /// The columns that have times.
    pub fn columns(&self) -> impl Iterator<Item = (usize, &[Timed])> {
        self.0.iter().enumerate().filter_map(|(column, times)| Some((column, times.as_deref()?)))
    }

    /// Takes them in any order.
    pub fn set(&mut self, column: usize, mut times: Vec<Timed>) {
        times.retain(|timed| timed.amount != 0);
        times.sort_unstable();
        self.0.resize(self.0.len().max(column + 1), None);
        self.0[column] = Some(times);
    }

    pub fn take(&mut self, column: usize) -> Option<Vec<Timed>> {
        let taken = self.0.get_mut(column)?.take();
        while self.0.pop_if(|last| last.is_none()).is_some() {}
        taken
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// Whether no column has times.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// How many there are in all columns.
    pub fn count(&self) -> usize {
        self.columns().map(|(_, times)| times.len()).sum()
    }

    /// Follows rows that moved, were joined or were dropped.
    pub fn move_rows(&mut self, new_row: impl Fn(usize) -> Option<u32>) {
        for times in self.0.iter_mut().flatten() {
            times
                .retain_mut(|timed| new_row(timed.row as usize).map(|to| timed.row = to).is_some());
            times.sort_unstable();
        }
    }

    /// Those of a profile that has just these rows, in this order.
    pub fn select(&self, rows: &[usize]) -> Self {
        let select = |column| {
            let copy = |(&old, row)| {
                self.of_row(column, old).iter().map(move |&timed| Timed { row, ..timed })
            };
            self.of(column).map(|_| rows.iter().zip(0..).flat_map(copy).collect())
        };
        Self((0..self.0.len()).map(select).collect())
    }
}

impl Profile {
    /// Gives a column these times, and as its values their sums.
    pub fn replace_column(&mut self, column: usize, times: Vec<Timed>) {
        let width = self.sample_types.len();
        self.values.iter_mut().skip(column).step_by(width).for_each(|value| *value = 0);
        for timed in &times {
            let value = &mut self.values[timed.row as usize * width + column];
            *value = value.wrapping_add(timed.amount);
        }
        self.times.set(column, times);
    }

    /// Whether these could be the times of `column`: each row's amounts add up to its value.
    pub fn adds_up(&self, column: usize, times: &[Timed]) -> bool {
        let mut sums = vec![0i64; self.samples.len()];
        let mut add = |timed: &Timed| {
            let sum = sums.get_mut(timed.row as usize).filter(|_| timed.length >= 0)?;
            sum.checked_add(timed.amount).map(|new| *sum = new)
        };
        column < self.sample_types.len()
            && times.iter().all(|timed| add(timed).is_some())
            && self.column_rows(column).map(|(_, value)| value).eq(sums)
    }
}
