//! What donors say of the caller above a run of frames, and how far their agreement can be trusted.

use crate::profile::LocationId;

/// A location, or nobody where a stack ends by itself.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Caller(u32);

impl Caller {
    pub fn new(location: Option<&LocationId>) -> Self {
        Self(location.map_or(u32::MAX, |location| location.0))
    }

    pub fn location(self) -> Option<LocationId> {
        (self.0 != u32::MAX).then_some(LocationId(self.0))
    }
}

#[derive(Clone, Copy)]
pub struct CallerCounts {
    callers: [Caller; 2],
    /// For each of them, and for all others.
    counts: [u32; 3],
}

impl Default for CallerCounts {
    fn default() -> Self {
        Self { callers: [Caller::new(None); 2], counts: [0; 3] }
    }
}

impl CallerCounts {
    #[inline]
    pub fn add(&mut self, caller: Caller) {
        let is_free_for = |slot: usize| self.counts[slot] == 0 || self.callers[slot] == caller;
        match (0..2).find(|&slot| is_free_for(slot)) {
            Some(slot) => (self.callers[slot], self.counts[slot]) = (caller, self.counts[slot] + 1),
            None => self.counts[2] += 1,
        }
    }

    pub fn is_disputed(&self) -> bool {
        self.counts[1] > 0
    }

    /// The caller that all donors name, and how many they are.
    pub fn agreed(&self) -> Option<(Caller, u32)> {
        (!self.is_disputed()).then_some((self.callers[0], self.counts[0]))
    }
}

/// How often so many donors that agree are wrong, found by holding out each donor of the profile in
/// turn and asking the others. Counts of donors are grouped by powers of two.
#[derive(Default)]
pub struct ErrorRates([Predictions; 7]);

#[derive(Clone, Copy, Default)]
struct Predictions {
    all: u32,
    wrong: u32,
}

impl ErrorRates {
    pub fn add(&mut self, callers: &CallerCounts) {
        let (donors, all, wrong) = match callers.counts {
            [count @ (2..), 0, 0] => (count - 1, count, 0),
            [1, 1, 0] => (1, 2, 2),
            [1, others @ (2..), 0] | [others @ (2..), 1, 0] => (others, 1, 1),
            _ => return,
        };
        let predictions = &mut self.0[self.group(donors)];
        *predictions = Predictions { all: predictions.all + all, wrong: predictions.wrong + wrong };
    }

    pub fn error_rate(&self, donors: u32) -> f32 {
        let Predictions { all, wrong } = self.0[self.group(donors)];
        wrong as f32 / all.max(1) as f32
    }

    fn group(&self, donors: u32) -> usize {
        (donors.ilog2() as usize).min(self.0.len() - 1)
    }
}
