//! One process's live samples of one kind, by address.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::history::{Amount, Changes, History, Holder, Levels};
use super::owner::Owner;

#[derive(Clone)]
struct LiveSample {
    owner: Arc<Owner>,
    bytes: f32,
    objects: f32,
}

impl LiveSample {
    fn amount(&self) -> Amount {
        Amount { bytes: self.bytes.into(), objects: self.objects.into() }
    }
}

pub struct LiveSamples {
    /// Shared after a fork, until one side changes them.
    samples: Arc<BTreeMap<u64, LiveSample>>,
    bytes: f64,
    pub history: History,
}

impl LiveSamples {
    pub fn new(time: u64) -> Self {
        Self { samples: Arc::default(), bytes: 0.0, history: History::new(time, Levels::default()) }
    }

    pub fn fork(&self, time: u64) -> Self {
        let history = History::new(time, self.levels(1.0));
        Self { samples: self.samples.clone(), bytes: self.bytes, history }
    }

    pub fn bytes(&self) -> f64 {
        self.bytes
    }

    /// Those that are shared count in part.
    pub fn own_samples(&self) -> usize {
        self.samples.len() / Arc::strong_count(&self.samples)
    }

    pub fn addresses(&self) -> impl Iterator<Item = u64> {
        self.samples.keys().copied()
    }

    pub fn owners(&self) -> impl Iterator<Item = &Arc<Owner>> {
        self.samples.values().map(|held| &held.owner)
    }

    /// It replaces a sample at that address.
    pub fn insert(&mut self, address: u64, owner: &Arc<Owner>, amount: Amount, time: u64) {
        let (bytes, objects) = (amount.bytes as f32, amount.objects as f32);
        let held = LiveSample { owner: owner.clone(), bytes, objects };
        self.note(&held, 1.0, time);
        if let Some(old) = Arc::make_mut(&mut self.samples).insert(address, held) {
            self.note(&old, -1.0, time);
        }
    }

    pub fn remove(&mut self, range: Range<u64>, time: u64) {
        self.take(range).into_iter().for_each(|(_, held)| self.note(&held, -1.0, time));
    }

    pub fn keep_only_those_of(&mut self, pid: u32, time: u64) {
        let others =
            Arc::make_mut(&mut self.samples).extract_if(.., |_, held| held.owner.pid != pid);
        Vec::from_iter(others).into_iter().for_each(|(_, held)| self.note(&held, -1.0, time));
    }

    pub fn move_to(&mut self, range: Range<u64>, destination: u64, time: u64) {
        let moved = self.take(range.clone());
        self.remove(destination..destination.saturating_add(range.end - range.start), time);
        for (address, held) in moved {
            let address = destination.wrapping_add(address - range.start);
            Arc::make_mut(&mut self.samples).insert(address, held);
        }
    }

    fn take(&mut self, range: Range<u64>) -> Vec<(u64, LiveSample)> {
        if range.is_empty() || self.samples.range(range.clone()).next().is_none() {
            return Vec::new();
        }
        Arc::make_mut(&mut self.samples).extract_if(range, |_, _| true).collect()
    }

    fn note(&mut self, held: &LiveSample, sign: f64, time: u64) {
        self.bytes += sign * f64::from(held.bytes);
        self.history.add(Holder::Stack(held.owner.clone()), time, held.amount() * sign);
    }

    /// Joins neighbours until each sample stands for `least` bytes. Of two, one is kept with a chance
    /// in proportion to its bytes, so no stack gains or loses on average.
    pub fn thin(&mut self, least: f32) {
        let mut kept = Vec::<(u64, LiveSample)>::new();
        for (&address, held) in self.samples.iter() {
            match kept.last_mut() {
                Some(last) if last.1.bytes + held.bytes <= least => {
                    let sum = last.1.bytes + held.bytes;
                    if fastrand::f32() * sum < held.bytes {
                        *last = (address, held.clone());
                    }
                    last.1.objects *= sum / last.1.bytes.max(1.0);
                    last.1.bytes = sum;
                }
                _ => kept.push((address, held.clone())),
            }
        }
        if kept.len() < self.samples.len() {
            self.samples = Arc::new(kept.into_iter().collect());
            self.bytes = self.samples.values().map(|held| f64::from(held.bytes)).sum();
        }
    }

    fn levels(&self, scale: f64) -> Levels {
        let mut levels = Levels::default();
        for held in self.samples.values() {
            *levels.entry(Holder::Stack(held.owner.clone())).or_default() += held.amount() * scale;
        }
        levels
    }

    /// With a `total` of bytes, the gauge ends at exactly that.
    pub fn close_window(&mut self, end: u64, total: Option<f64>) -> Changes {
        let total = total.unwrap_or(self.bytes);
        let mut levels = self.levels(if total < self.bytes { total / self.bytes } else { 1.0 });
        levels.insert(Holder::Unknown, Amount::of_bytes((total - self.bytes).max(0.0)));
        self.history.close(end, levels)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn held_by(changes: &Changes, owner: &Arc<Owner>) -> f64 {
        let changes = changes.get(&Holder::Stack(owner.clone())).into_iter().flatten();
        changes.map(|(_, amount)| amount.bytes).sum()
    }

    #[test]
    fn thinning_keeps_the_total_and_each_share() {
        fastrand::seed(1);
        let (mut live, owners) = (LiveSamples::new(0), [Owner::for_test(1), Owner::for_test(2)]);
        // In step with the thinning, which must not favour either.
        for address in 0..40_000 {
            let (owner, bytes) = [(&owners[0], 1000.0), (&owners[1], 3000.0)][address % 2];
            live.insert(address as u64, owner, Amount::of_bytes(bytes), 0);
        }
        live.thin(8000.0);
        assert_eq!((live.own_samples(), live.bytes()), (10_000, 80e6));
        let share = held_by(&live.close_window(1, None), &owners[0]) / 80e6;
        assert!((share - 0.25).abs() < 0.015, "{share}");
    }

    #[test]
    fn a_long_history_is_bounded_and_still_adds_up() {
        let (mut live, keeper) = (LiveSamples::new(0), Owner::for_test(0));
        for step in 0..100_000 {
            let time = step * 1_000_000;
            live.remove(0..1, time);
            live.insert(0, &Owner::for_test(1), Amount::of_bytes(100.0), time);
            live.insert(1 + step, &keeper, Amount::of_bytes(8.0), time);
        }
        let changes = live.close_window(100_000_000_000, None);
        assert!(changes.values().map(Vec::len).sum::<usize>() < 40_000);
        let total: f64 = changes.values().flatten().map(|(_, amount)| amount.bytes).sum();
        assert_eq!((held_by(&changes, &keeper), total), (800_000.0, 800_100.0));
    }
}
