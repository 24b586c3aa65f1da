//! Where functions start and end, by their unwind information. Even a stripped binary has that.

use std::cell::RefCell;
use std::ops::Range;

use super::cfi::Cfi;
use crate::binary::{Binary, ElfAddress};
use crate::budget::MemoryBudget;
use crate::limits::binaries::MAX_HELD_UNWIND_BYTES;

const KEPT_BYTES: usize = 512 << 10;

pub struct FunctionBounds(RefCell<Option<Cfi>>);

impl FunctionBounds {
    pub fn of(binary: &Binary) -> Self {
        Self(RefCell::new(Cfi::eh_frame(binary, &MemoryBudget::new(MAX_HELD_UNWIND_BYTES))))
    }

    pub fn around(&self, ElfAddress(address): ElfAddress) -> Option<Range<u64>> {
        let mut cfi = self.0.borrow_mut();
        let cfi = cfi.as_mut()?;
        if cfi.releasable_bytes() > KEPT_BYTES {
            cfi.release();
        }
        cfi.function_around(address)
    }
}
