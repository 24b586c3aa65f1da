//! A number of bytes that several readers share.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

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
