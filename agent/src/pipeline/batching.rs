//! Each fork, exec, mapping and exit on the host wakes the sampling thread, which must open a new
//! file while its process lives. Where many programs start that it knows already, the wake-ups cost
//! more than the work, so it then reads those reports in batches.

use std::time::{Duration, Instant};

use crate::budget::TimeBudget;

/// A sample that lacks tables still wakes the thread at once.
const BATCH: Duration = Duration::from_millis(5);
/// So many wake-ups may come in a row, and then one for each [`BATCH`].
const BURST: u32 = 200;

pub struct Batching {
    wakeups: TimeBudget,
    open_binaries: usize,
}

impl Batching {
    pub fn new() -> Self {
        Self { wakeups: TimeBudget::refilling(BURST * BATCH, 1), open_binaries: 0 }
    }

    /// To be called before each sleep. Gives for how long reports may wait, if at all.
    pub fn delay(&mut self, open_binaries: usize, now: Instant) -> Option<Duration> {
        if open_binaries > self.open_binaries {
            *self = Self::new();
        }
        self.open_binaries = open_binaries;
        if self.wakeups.is_exhausted(now) {
            return Some(BATCH);
        }
        self.wakeups.charge(BATCH, now);
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reports_wait_only_while_many_come_and_no_binary_is_new() {
        let (mut batching, start) = (Batching::new(), Instant::now() + Duration::from_secs(60));
        let mut delayed = |binaries, at: Instant, wakeups| {
            (0..wakeups).filter_map(|_| batching.delay(binaries, at)).count()
        };
        assert_eq!(delayed(0, start, BURST), 0);
        assert_eq!(delayed(0, start, 1001), 1000);
        assert_eq!(delayed(0, start + 10 * BATCH, 10), 0);
        assert_eq!(delayed(1, start + 10 * BATCH, BURST), 0);
    }
}
