//! The memory and time that one binary's DWARF or Go tables may take.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::budget::{MemoryBudget, TimeBudget};

/// Why reading was given up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    Memory,
    Time,
    Bug,
}

pub struct Budgets {
    pub memory: Arc<MemoryBudget>,
    time: TimeBudget,
}

impl Budgets {
    pub fn new(bytes: usize, time: Duration) -> Self {
        Self { memory: Arc::new(MemoryBudget::new(bytes)), time: TimeBudget::new(time) }
    }

    /// Counts small steps of work. None means stop.
    #[inline]
    #[must_use]
    pub fn spend(&self, steps: usize) -> Option<()> {
        if self.time.count(steps) { self.check() } else { Some(()) }
    }

    /// For large steps.
    #[must_use]
    pub fn check(&self) -> Option<()> {
        if self.memory.is_exceeded() { None } else { self.time.check() }
    }

    pub fn outcome(&self) -> Result<(), Stop> {
        if self.memory.is_exceeded() {
            Err(Stop::Memory)
        } else if self.time.is_exhausted(Instant::now()) {
            Err(Stop::Time)
        } else {
            Ok(())
        }
    }
}
