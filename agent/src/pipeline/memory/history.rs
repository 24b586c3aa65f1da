//! How one process's gauge has changed in the open window, by whose memory it is.

use std::hash::{Hash, Hasher};
use std::ops::{AddAssign, Mul, Neg};
use std::sync::Arc;

use foldhash::HashMap;

use super::owner::Owner;
use crate::clock::MILLISECOND;
use crate::limits::memory::MAX_GAUGE_CHANGES;

#[derive(Clone)]
pub enum Holder {
    Stack(Arc<Owner>),
    /// What the kernel counts, and no sample stands for.
    Unknown,
    /// Stacks that held little, and nothing any more, when the history was too long.
    Freed,
}

impl Holder {
    fn key(&self) -> usize {
        match self {
            Self::Stack(owner) => Arc::as_ptr(owner).addr(),
            Self::Unknown => 0,
            Self::Freed => 1,
        }
    }
}

impl Hash for Holder {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.key().hash(state);
    }
}

impl PartialEq for Holder {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for Holder {}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Amount {
    pub bytes: f64,
    pub objects: f64,
}

impl Amount {
    pub fn of_bytes(bytes: f64) -> Self {
        Self { bytes, objects: 0.0 }
    }

    pub fn is_nothing(self) -> bool {
        self.bytes.abs() < 0.5 && self.objects.abs() < 0.01
    }
}

impl AddAssign for Amount {
    fn add_assign(&mut self, other: Self) {
        *self = Self { bytes: self.bytes + other.bytes, objects: self.objects + other.objects };
    }
}

impl Mul<f64> for Amount {
    type Output = Self;

    fn mul(self, factor: f64) -> Self {
        Self { bytes: self.bytes * factor, objects: self.objects * factor }
    }
}

impl Neg for Amount {
    type Output = Self;

    fn neg(self) -> Self {
        self * -1.0
    }
}

pub type Levels = HashMap<Holder, Amount>;

/// A holder's changes, with their times. They add up to what it holds at the end.
pub type Changes = HashMap<Holder, Vec<(u64, Amount)>>;

pub struct History {
    start: u64,
    /// Changes within so many nanoseconds are one.
    step: u64,
    changes: HashMap<(Holder, u64), Amount>,
    limit: usize,
}

impl History {
    pub fn new(start: u64, levels: Levels) -> Self {
        let changes: HashMap<_, _> =
            levels.into_iter().map(|(holder, amount)| ((holder, 0), amount)).collect();
        Self { start, step: MILLISECOND, limit: changes.len() + MAX_GAUGE_CHANGES, changes }
    }

    pub fn add(&mut self, holder: Holder, time: u64, amount: Amount) {
        let step = time.saturating_sub(self.start) / self.step;
        *self.changes.entry((holder, step)).or_default() += amount;
        if self.changes.len() > self.limit {
            self.shorten(step);
        }
    }

    fn shorten(&mut self, mut last_step: u64) {
        const LEAST_STEPS: u64 = 128;
        self.changes.retain(|_, amount| !amount.is_nothing());
        while self.changes.len() > self.limit / 2 && last_step >= 2 * LEAST_STEPS {
            (self.step, last_step) = (self.step * 2, last_step / 2);
            self.regroup(|holder, step| (holder, step / 2));
        }
        if self.changes.len() > self.limit / 2 {
            let mut sums = HashMap::<usize, (Amount, f64)>::default();
            for ((holder, _), &amount) in &self.changes {
                let (net, gained) = sums.entry(holder.key()).or_default();
                *net += amount;
                *gained += amount.bytes.max(0.0);
            }
            let little = sums.values().map(|(_, gained)| gained).sum::<f64>() / LEAST_STEPS as f64;
            self.regroup(|holder, step| match sums[&holder.key()] {
                (net, gained) if net.is_nothing() && gained < little => (Holder::Freed, step),
                _ => (holder, step),
            });
        }
        self.limit = self.limit.max(2 * self.changes.len());
    }

    fn regroup(&mut self, group: impl Fn(Holder, u64) -> (Holder, u64)) {
        for ((holder, step), amount) in std::mem::take(&mut self.changes) {
            *self.changes.entry(group(holder, step)).or_default() += amount;
        }
    }

    /// Ends at `levels`, and begins anew from them.
    pub fn close(&mut self, end: u64, levels: Levels) -> Changes {
        let Self { start, step, changes, .. } =
            std::mem::replace(self, Self::new(end, levels.clone()));
        let (mut by_holder, mut missing) = (Changes::default(), levels);
        for ((holder, at), amount) in changes.into_iter().filter(|(_, it)| !it.is_nothing()) {
            *missing.entry(holder.clone()).or_default() += -amount;
            by_holder.entry(holder).or_default().push((start + at * step, amount));
        }
        for (holder, amount) in missing.into_iter().filter(|(_, it)| !it.is_nothing()) {
            by_holder.entry(holder).or_default().push((end, amount));
        }
        by_holder.values_mut().for_each(|changes| changes.sort_by_key(|&(time, _)| time));
        by_holder
    }
}
