//! Finding, in machine code, what a stripped binary has no symbol for.

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, Instruction, OpKind};

use crate::binary::{Binary, ElfAddress};
use crate::unwind_info::FunctionBounds;

/// The functions that are searched are short, and so is what is read of a longer one.
const MAX_FUNCTION_BYTES: u64 = 16 << 10;
const MAX_CALLEES: usize = 64;

pub fn instructions(binary: &Binary, function: &Range<u64>) -> Vec<Instruction> {
    let mut bytes =
        vec![0; function.end.saturating_sub(function.start).min(MAX_FUNCTION_BYTES) as usize];
    let bytes = binary.read(ElfAddress(function.start), &mut bytes);
    Decoder::with_ip(64, bytes, function.start, DecoderOptions::NONE).into_iter().collect()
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
