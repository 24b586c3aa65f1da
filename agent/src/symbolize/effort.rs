//! The memory and time that one binary's DWARF or Go tables may take.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use crate::binary::{Allowance, thread_time};
use crate::limits::binaries::MAX_DWARF_TIME;

const STEPS_BETWEEN_CLOCKS: usize = 1 << 14;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    Memory,
    Time,
    Bug,
}

pub struct Effort {
    pub memory: Arc<Allowance>,
    pub budget: usize,
    deadline: Duration,
    steps: Cell<usize>,
    is_late: Cell<bool>,
}

impl Effort {
    pub fn new(budget: usize) -> Self {
        Self::lasting(budget, MAX_DWARF_TIME)
    }

    pub fn lasting(budget: usize, time: Duration) -> Self {
        let (memory, deadline) = (Arc::new(Allowance::new(budget)), thread_time() + time);
        Self { memory, budget, deadline, steps: Cell::new(0), is_late: Cell::new(false) }
    }

    /// Counts small steps of work. None means stop.
    #[inline]
    #[must_use]
    pub fn spend(&self, steps: usize) -> Option<()> {
        self.steps.set(self.steps.get() + steps);
        if self.steps.get() < STEPS_BETWEEN_CLOCKS { Some(()) } else { self.check() }
    }

    /// For large steps.
    #[must_use]
    pub fn check(&self) -> Option<()> {
        self.is_late.set(thread_time() > self.deadline);
        self.outcome().ok().map(|()| self.steps.set(0))
    }

    pub fn outcome(&self) -> Result<(), Stop> {
        if self.memory.is_exceeded() {
            Err(Stop::Memory)
        } else if self.is_late.get() {
            Err(Stop::Time)
        } else {
            Ok(())
        }
    }
}
