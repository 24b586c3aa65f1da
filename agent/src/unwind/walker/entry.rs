//! Leaving generated code by what its interpreter knows of how it enters that code.
//!
//! Ruby's and PHP's compiled code all runs in the one frame that its entry made, and leaves by jumps
//! through pointers, which no scan can follow.

use super::Walker;
use crate::arch::{Call, register};
use crate::process::Mapping;
use crate::unwind::generated::CodeAddress;
use crate::unwind::registers::Registers;
use crate::unwind::{Memory, Truncation};
use crate::unwind_info::{Cfa, Recovery, Row, UnwindPlan};

/// What the code may have pushed. PHP saves all registers before it leaves a trace.
const MAX_PUSHED_BYTES: i64 = 512;

pub trait JitEntry {
    /// An address in the interpreter's loop, if that jumps to the code and leaves it its frame.
    fn shared_frame(&self) -> Option<u64>;

    /// Whether the function at this address may have called the code, or the loop.
    fn is_caller(&self, address: u64) -> bool;
}

impl<M: Memory> Walker<'_, M> {
    /// None unless the code runs in its interpreter's frame. No guess is tried then, since a scan
    /// follows it into the interpreter, and there takes ways that skip frames.
    pub(super) fn leave_shared_frame(
        &mut self,
        callee: &Registers,
        mapping: &Mapping,
    ) -> Option<Result<Registers, Truncation>> {
        // Other code, such as a regular expression's, is the process's own.
        let entry = self.jit.filter(|_| mapping.is_shared)?;
        let address = entry.shared_frame()?;
        let interpreter = self.process.mappings.find(address)?;
        let UnwindPlan::Row(row) = self.cache.plan(interpreter, address, true) else { return None };
        let Cfa::Register { number, offset } = row.cfa else { return None };
        let pushes = if usize::from(number) == register::SP { MAX_PUSHED_BYTES } else { 0 };
        let mut row = row.clone();
        for pushed in (0..=pushes).step_by(8) {
            row.cfa = Cfa::Register { number, offset: offset.wrapping_add(pushed) };
            match callee.follow_row(&row, self.stack) {
                Ok(caller) if self.enters(entry, caller.ip()) => {
                    // The kernel finds a guess by the code's bytes.
                    let at =
                        CodeAddress::new(self.process, callee.ip(), callee.is_exact(), self.time);
                    self.cache.generated.read_if_old(&at, self.live);
                    return Some(self.try_row(callee, &row, true));
                }
                Err(why @ (Truncation::CopyBudget | Truncation::NotResident)) => {
                    return Some(Err(why));
                }
                _ => {}
            }
        }
        Some(Err(Truncation::NoUnwindInfo))
    }

    /// Code that is called only pushes registers, so the first return address is its own.
    pub(super) fn row_of_pushes(&mut self, callee: &Registers) -> Option<Row> {
        let entry = self.jit.filter(|it| it.shared_frame().is_none())?;
        for pushed in (0..=MAX_PUSHED_BYTES).step_by(8) {
            let word = self.stack.word(callee.sp().wrapping_add_signed(pushed)).ok()?;
            if !self.may_return_to(word) {
                continue;
            }
            let row = Row::ordinary(register::SP, pushed + 8);
            let lost = [register::BX, 12, 13, 14, 15].into_iter();
            let row = lost.fold(row, |row, number| row.with(number, Recovery::Undefined));
            return self.enters(entry, word).then_some(row);
        }
        None
    }

    fn enters(&mut self, entry: &dyn JitEntry, return_address: u64) -> bool {
        entry.is_caller(return_address.wrapping_sub(1))
            && self.call_before(return_address) == Some(Some(Call::Indirect))
    }
}
