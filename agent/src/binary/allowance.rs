//! What reading a file may cost: a number of bytes that several readers share, and time.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

/// CPU time, so that no file gets the blame for a busy host or a stopped agent.
pub fn thread_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

/// Once it has refused, it refuses everything, so that the work stops soon.
#[derive(Debug)]
pub struct Allowance {
    left: AtomicUsize,
    is_exceeded: AtomicBool,
}

impl Allowance {
    pub fn new(bytes: usize) -> Self {
        Self { left: bytes.into(), is_exceeded: false.into() }
    }

    #[must_use]
    pub fn take(&self, bytes: usize) -> Option<()> {
        if self.left.try_update(Relaxed, Relaxed, |left| left.checked_sub(bytes)).is_err() {
            self.is_exceeded.store(true, Relaxed);
        }
        (!self.is_exceeded()).then_some(())
    }

    pub fn give_back(&self, bytes: usize) {
        self.left.fetch_add(bytes, Relaxed);
    }

    pub fn is_exceeded(&self) -> bool {
        self.is_exceeded.load(Relaxed)
    }
}
