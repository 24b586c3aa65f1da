//! Costs in equal steps of time, which widen as the time that they cover grows.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};

use foldhash::HashMap;

use crate::profile::Timed;

const MILLISECOND: i64 = 1_000_000;

/// In milliseconds: 1 ms to 30 s, 1 to 30 minutes, 1 to 12 hours, and days.
const ROUND_STEPS: [i64; 28] = [
    1,
    2,
    5,
    10,
    20,
    50,
    100,
    200,
    500,
    1_000,
    2_000,
    5_000,
    10_000,
    20_000,
    30_000,
    60_000,
    120_000,
    300_000,
    600_000,
    1_200_000,
    1_800_000,
    3_600_000,
    7_200_000,
    10_800_000,
    21_600_000,
    43_200_000,
    86_400_000,
    172_800_000,
];

/// Enough for any round step of a chart to be made of whole buckets.
const MAX_BUCKETS: i64 = 1000;

#[derive(Default)]
pub struct Buckets {
    /// Each bucket starts a whole number of steps from here.
    pub origin: i64,
    pub step: i64,
    /// Whether a bucket holds the level at its end, and not a sum.
    pub is_level: bool,
    /// Each key's cost. A bucket in which nothing was recorded is absent.
    pub costs: BTreeMap<i64, HashMap<u32, i64>>,
}

impl Buckets {
    pub fn new(origin: i64, is_level: bool) -> Self {
        Self { origin, step: MILLISECOND, is_level, costs: BTreeMap::new() }
    }

    pub fn start_of(&self, index: i64) -> i64 {
        self.origin.saturating_add(index.saturating_mul(self.step))
    }

    fn indexes(&self, time: &Range<i64>) -> RangeInclusive<i64> {
        let index = |time: i64| time.saturating_sub(self.origin).div_euclid(self.step);
        index(time.start)..=index(time.end.saturating_sub(1).max(time.start))
    }

    /// Adds a profile that covers `span`. What lies outside of that counts at its edges.
    pub fn add(&mut self, span: Range<i64>, times: impl Iterator<Item = (u32, Timed)>) {
        let known = self.costs.keys().next().zip(self.costs.keys().next_back());
        let [first, last] =
            known.map_or([span.start; 2], |(&a, &b)| [a, b].map(|it| self.start_of(it)));
        let length = last.max(span.end).saturating_sub(first.min(span.start));
        self.widen(length / MAX_BUCKETS);

        let (first, last) = self.indexes(&span).into_inner();
        let mut added = vec![HashMap::<u32, i64>::default(); (last - first + 1) as usize];
        for (key, timed) in times {
            let (from, to) = self.indexes(&(timed.start..timed.end())).into_inner();
            let (from, to, mut before) = (from.clamp(first, last), to.clamp(first, last), 0);
            for index in from..=to {
                let until = if index == to {
                    timed.amount
                } else {
                    timed.amount_before(self.start_of(index + 1))
                };
                let cost = added[(index - first) as usize].entry(key).or_default();
                *cost = cost.saturating_add(until - std::mem::replace(&mut before, until));
            }
        }
        let mut levels = HashMap::default();
        for (index, costs) in (first..).zip(added) {
            if self.is_level {
                add_costs(&mut levels, costs);
                self.costs.insert(index, levels.clone());
            } else {
                add_costs(self.costs.entry(index).or_default(), costs);
            }
        }
    }

    /// Widens the steps until there are at most `count`, and none is shorter than `shortest`.
    pub fn fit(&mut self, count: i64, shortest: i64) {
        let Some((first, last)) = self.costs.keys().next().zip(self.costs.keys().next_back())
        else {
            return;
        };
        let length = (last - first + 1).saturating_mul(self.step);
        self.widen(shortest.max(length / count));
    }

    fn widen(&mut self, least: i64) {
        let days = std::iter::successors(Some(432_000_000), |millis: &i64| millis.checked_mul(2));
        let steps = ROUND_STEPS.into_iter().chain(days).map_while(|it| it.checked_mul(MILLISECOND));
        let mut steps = steps.filter(|step| step % self.step == 0);
        let step = steps.find(|&step| step >= least).unwrap_or(self.step * (least / self.step + 1));
        let factor = step / std::mem::replace(&mut self.step, step);
        if factor == 1 {
            return;
        }
        for (index, costs) in std::mem::take(&mut self.costs) {
            let wider = self.costs.entry(index.div_euclid(factor)).or_default();
            if self.is_level { *wider = costs } else { add_costs(wider, costs) }
        }
    }
}

fn add_costs(sums: &mut HashMap<u32, i64>, costs: HashMap<u32, i64>) {
    for (key, cost) in costs {
        let sum = sums.entry(key).or_default();
        *sum = sum.saturating_add(cost);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: i64 = 1_000_000_000;

    /// Its start, and the start, length and amount of each time. It lasts 10 s.
    type Window<'a> = (i64, &'a [(i64, i64, i64)]);

    fn totals(is_level: bool, windows: &[Window], count: i64) -> Vec<(i64, i64)> {
        let mut buckets = Buckets::new(0, is_level);
        for &(start, times) in windows {
            let timed = |&(start, length, amount): &(i64, i64, i64)| {
                (0, Timed { row: 0, start: start * SECOND, length: length * SECOND, amount })
            };
            buckets.add(start * SECOND..(start + 10) * SECOND, times.iter().map(timed));
        }
        buckets.fit(count, 0);
        let total = |(&at, costs): (_, &HashMap<_, _>)| {
            (buckets.start_of(at) / SECOND, costs.values().sum())
        };
        buckets.costs.iter().map(total).collect()
    }

    #[test]
    fn a_wait_is_spread_over_its_steps_and_a_gap_has_none() {
        let windows: [(_, &[_]); 2] = [(0, &[(3, 4, 40), (9, 0, 1)]), (20, &[(99, 0, 7)])];
        assert_eq!(totals(false, &windows, 6), [(0, 20), (5, 21), (20, 0), (25, 7)]);
    }

    #[test]
    fn a_level_is_that_at_the_end_of_its_step() {
        let windows: [(_, &[_]); 2] =
            [(0, &[(0, 0, 5), (7, 0, 3)]), (10, &[(10, 0, 8), (16, 0, -6)])];
        assert_eq!(totals(true, &windows, 4), [(0, 5), (5, 8), (10, 8), (15, 2)]);
        assert_eq!(totals(true, &windows, 1), [(0, 2)]);
    }

    #[test]
    fn any_span_takes_few_buckets() {
        let mut buckets = Buckets::new(0, false);
        buckets.add(0..SECOND, [].into_iter());
        buckets.add(i64::MIN..i64::MAX, [].into_iter());
        assert!(buckets.costs.len() < 3000, "{}", buckets.costs.len());
    }
}
