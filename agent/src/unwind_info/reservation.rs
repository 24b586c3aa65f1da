//! Memory that is held for as long as a binary is open, out of one amount for all binaries.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::limits::binaries::MAX_HELD_UNWIND_BYTES;

static LEFT: AtomicUsize = AtomicUsize::new(MAX_HELD_UNWIND_BYTES);

#[derive(Default)]
pub struct Reservation(usize);

impl Reservation {
    #[must_use]
    pub fn grow(&mut self, bytes: usize) -> Option<()> {
        LEFT.try_update(Relaxed, Relaxed, |left| left.checked_sub(bytes)).ok()?;
        self.0 += bytes;
        Some(())
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        LEFT.fetch_add(self.0, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_binaries_share_the_limit() {
        let (mut first, mut second) = (Reservation::default(), Reservation::default());
        let over_half = MAX_HELD_UNWIND_BYTES / 2 + 1;
        assert_eq!((first.grow(over_half), second.grow(over_half)), (Some(()), None));
        drop(first);
        assert_eq!(second.grow(over_half), Some(()));
    }
}
