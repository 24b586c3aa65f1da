//! How long one binary's unwind information may keep the sampling thread busy. Each question is
//! bounded, but a single stack asks thousands.

use std::time::{Duration, Instant};

use crate::limits::binaries::{MAX_UNWIND_OVERTIME, UNWIND_OVERTIME_SHARE};

/// The time spent beyond what real binaries need.
#[derive(Default)]
pub struct Patience {
    /// When the overtime so far will have been forgiven.
    owed_until: Option<Instant>,
}

impl Patience {
    pub fn is_exhausted(&self, now: Instant) -> bool {
        self.owed_until.is_some_and(|end| end > now + MAX_UNWIND_OVERTIME * UNWIND_OVERTIME_SHARE)
    }

    pub fn charge(&mut self, overtime: Duration, now: Instant) {
        let start = self.owed_until.map_or(now, |end| end.max(now));
        self.owed_until = Some(start + overtime * UNWIND_OVERTIME_SHARE);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_runs_out_and_comes_back() {
        let (mut patience, start) = (Patience::default(), Instant::now());
        let second = Duration::from_secs(1);
        patience.charge(MAX_UNWIND_OVERTIME, start);
        assert!(!patience.is_exhausted(start));
        patience.charge(second, start);
        assert!(patience.is_exhausted(start + second * (UNWIND_OVERTIME_SHARE - 1)));
        assert!(!patience.is_exhausted(start + second * UNWIND_OVERTIME_SHARE));
    }
}
