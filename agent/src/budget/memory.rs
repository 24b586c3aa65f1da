//! A number of bytes that several readers share.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

/// Once it has refused, it refuses everything, so that the work stops soon.
#[derive(Debug)]
pub struct MemoryBudget {
    limit: usize,
    used: AtomicUsize,
    is_exceeded: AtomicBool,
    parent: Option<&'static MemoryBudget>,
}

impl MemoryBudget {
    pub const fn new(limit: usize) -> Self {
        Self { limit, used: AtomicUsize::new(0), is_exceeded: AtomicBool::new(false), parent: None }
    }

    /// Draws on `self` until it is dropped. Its refusal does not stop the other children.
    pub fn child(&'static self) -> Self {
        let mut child = Self::new(self.limit);
        child.parent = Some(self);
        child
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    #[must_use]
    pub fn take(&self, bytes: usize) -> Option<()> {
        if self.is_exceeded() || !self.try_add(bytes) {
            self.is_exceeded.store(true, Relaxed);
        }
        (!self.is_exceeded()).then_some(())
    }

    fn try_add(&self, bytes: usize) -> bool {
        if let Some(parent) = self.parent {
            return parent.try_add(bytes).then(|| self.used.fetch_add(bytes, Relaxed)).is_some();
        }
        let add = |used: usize| used.checked_add(bytes).filter(|&sum| sum <= self.limit);
        self.used.try_update(Relaxed, Relaxed, add).is_ok()
    }

    pub fn give_back(&self, bytes: usize) {
        self.used.fetch_sub(bytes, Relaxed);
        self.parent.iter().for_each(|parent| parent.give_back(bytes));
    }

    pub fn is_exceeded(&self) -> bool {
        self.is_exceeded.load(Relaxed)
    }
}

impl Drop for MemoryBudget {
    fn drop(&mut self) {
        self.give_back(self.used());
    }
}

/// glibc keeps what one thread has freed for that thread alone.
pub fn return_freed_memory() {
    // SAFETY: the call has no preconditions.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0)
    };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn children_share_the_limit_and_a_refusal_stops_only_one() {
        static ALL: MemoryBudget = MemoryBudget::new(100);
        let (first, second) = (ALL.child(), ALL.child());
        assert_eq!((first.take(60), second.take(60), first.take(40)), (Some(()), None, Some(())));
        drop(first);
        assert_eq!((second.take(1), ALL.child().take(100)), (None, Some(())));
    }
}
