//! Finding, in machine code, what a stripped binary has no symbol for.

use std::ops::Range;

use iced_x86::{Instruction, OpKind};

use crate::arch::CodeSource;
use crate::binary::{Binary, ElfAddress};
use crate::limits::runtimes::{MAX_CALLEES, MAX_SEARCHED_FUNCTION_BYTES};
use crate::unwind_info::FunctionBounds;

pub fn instructions(mut binary: &Binary, function: &Range<u64>) -> Vec<Instruction> {
    binary.instructions(function, MAX_SEARCHED_FUNCTION_BYTES)
}

pub struct Code<'a> {
    binary: &'a Binary,
    bounds: FunctionBounds,
}

impl<'a> Code<'a> {
    pub fn of(binary: &'a Binary) -> Self {
        Self { binary, bounds: FunctionBounds::of(binary) }
    }

    pub fn function_at(&self, address: u64) -> Option<Range<u64>> {
        self.bounds.around(ElfAddress(address)).filter(|function| function.start == address)
    }

    pub fn instructions(&self, function: &Range<u64>) -> Vec<Instruction> {
        instructions(self.binary, function)
    }

    /// The functions that it calls or jumps to directly.
    pub fn callees(&self, function: &Range<u64>) -> Vec<Range<u64>> {
        let branches = self
            .instructions(function)
            .into_iter()
            .filter(|it| it.op0_kind() == OpKind::NearBranch64);
        let mut targets: Vec<_> =
            branches.map(|it| it.near_branch64()).filter(|it| !function.contains(it)).collect();
        targets.sort_unstable();
        targets.dedup();
        targets.into_iter().take(MAX_CALLEES).filter_map(|it| self.function_at(it)).collect()
    }
}
