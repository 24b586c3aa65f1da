//! An amount of CPU time, which may be refilled as time passes.

use std::cell::Cell;
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

/// Reading the CPU clock is a system call, so small steps of work share one.
const STEPS_BETWEEN_CLOCKS: usize = 1 << 14;

/// CPU time, so that no file gets the blame for a busy host or a stopped agent.
pub fn thread_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

pub struct TimeBudget {
    limit: Duration,
    /// One part in so many of the time that passes is given back.
    refill_share: Option<u32>,
    spent: Cell<Duration>,
    charged_at: Cell<Instant>,
    /// The thread's CPU time at the last [`Self::check`].
    checked_at: Cell<Duration>,
    steps: Cell<usize>,
}

impl TimeBudget {
    pub fn new(limit: Duration) -> Self {
        let (spent, steps) = Default::default();
        let (charged_at, checked_at) = (Instant::now().into(), thread_time().into());
        Self { limit, refill_share: None, spent, charged_at, checked_at, steps }
    }

    pub fn refilling(limit: Duration, share: u32) -> Self {
        Self { refill_share: Some(share), ..Self::new(limit) }
    }

    pub fn charge(&self, time: Duration, now: Instant) {
        self.spent.set(self.spent_at(now) + time);
        self.charged_at.set(now);
    }

    pub fn is_exhausted(&self, now: Instant) -> bool {
        self.spent_at(now) > self.limit
    }

    fn spent_at(&self, now: Instant) -> Duration {
        let refill = self.refill_share.map(|share| (now - self.charged_at.get()) / share);
        self.spent.get().saturating_sub(refill.unwrap_or_default())
    }

    /// Charges all that this thread has done since the last check. None means stop.
    #[must_use]
    pub fn check(&self) -> Option<()> {
        let (now, time) = (Instant::now(), thread_time());
        self.charge(time - self.checked_at.replace(time), now);
        (!self.is_exhausted(now)).then(|| self.steps.set(0))
    }

    /// Counts small steps of work, and says whether a check is due.
    #[inline]
    pub fn count(&self, steps: usize) -> bool {
        self.steps.set(self.steps.get() + steps);
        self.steps.get() >= STEPS_BETWEEN_CLOCKS
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_runs_out_and_comes_back_only_if_it_refills() {
        let second = Duration::from_secs(1);
        let budgets = [TimeBudget::refilling(5 * second, 4), TimeBudget::new(5 * second)];
        let start = Instant::now();
        let are_exhausted = |at| budgets.each_ref().map(|it| it.is_exhausted(start + at * second));
        budgets.iter().for_each(|budget| budget.charge(5 * second, start));
        assert_eq!(are_exhausted(0), [false, false]);
        budgets.iter().for_each(|budget| budget.charge(second, start));
        assert_eq!(are_exhausted(3), [true, true]);
        assert_eq!(are_exhausted(4), [false, true]);
    }
}
