//! Leaving V8's frames, where its conventions say more than the code or the stack alone.

use rootward_ebpf::record::IpSource;
use rootward_ebpf::runtime::node::layout::is_pointer;
use rootward_ebpf::runtime::node::unwind::{Evidence, FrameState, frame_state};
use rootward_ebpf::walk::is_plausible_caller;

use super::Walker;
use crate::arch::{Call, register};
use crate::process::{Code, Mapping};
use crate::unwind::Memory;
use crate::unwind::generated::code_word;
use crate::unwind::registers::Registers;
use crate::unwind_info::Row;

pub(super) fn is_v8(mapping: &Mapping) -> bool {
    mapping.module.binary().is_some_and(|binary| binary.has_v8())
}

impl<M: Memory> Evidence for Walker<'_, M> {
    fn stack_word(&mut self, address: u64) -> Option<u64> {
        self.stack.word(address).ok()
    }

    fn code_word(&mut self, address: u64) -> Option<u64> {
        code_word(address, self.live)
    }

    fn may_return_to(&mut self, address: u64) -> bool {
        Walker::may_return_to(self, address)
    }
}

impl<M: Memory> Walker<'_, M> {
    fn runs_v8(&mut self) -> bool {
        *self.runs_v8.get_or_insert_with(|| self.process.mappings.iter().any(is_v8))
    }

    /// For generated code, as the kernel does it.
    pub(super) fn leave_javascript(&mut self, callee: &Registers) -> Option<Registers> {
        let bp = callee.get(register::BP).ok().filter(|_| self.runs_v8())?;
        let row = match frame_state([callee.ip(), callee.sp(), bp], callee.is_exact(), self)? {
            FrameState::Framed => Row::by_frame_pointer(),
            FrameState::Frameless => Row::ordinary(register::SP, 8),
        };
        let caller = callee.follow_row(&row, self.stack).ok()?;
        Some(Registers { ip_source: IpSource::Heuristic, ..caller })
    }

    /// V8's frames are full of old return addresses, but its code makes a frame before it calls.
    /// A builtin marks its frame with a small number, where a function has a pointer.
    pub(super) fn row_in_v8(&mut self, callee: &Registers, mapping: &Mapping) -> Option<Row> {
        let is_generated = matches!(mapping.module.code, Code::Generated);
        if !(is_v8(mapping) || is_generated && self.runs_v8()) {
            return None;
        }
        let (sp, bp) = (callee.sp(), callee.get(register::BP).ok()?);
        let mark = self.stack.word(bp.wrapping_sub(8)).ok().filter(|_| bp > sp)?;
        let (is_builtins, is_functions) = (mark & !126 == 0 && mark != 0, is_pointer(mark));
        let is_framed = match callee.is_exact() {
            true => {
                let top = self.stack.word(sp).ok()?;
                let top = self.call_before(top);
                if !is_generated && is_functions && top == Some(Some(Call::Indirect)) {
                    return Some(Row::ordinary(register::SP, 8));
                }
                !is_generated && is_builtins
            }
            false => is_builtins || is_functions,
        };
        is_framed.then(Row::by_frame_pointer)
    }

    /// A frame that V8's deoptimizer has made returns to the start of a builtin.
    pub(super) fn resumes_in_v8(&mut self, caller: &Registers) -> bool {
        const BUILTIN_ALIGNMENT: u64 = 32;
        let bp = caller.get(register::BP).ok().filter(|&bp| is_plausible_caller(bp, caller.sp()));
        caller.ip().is_multiple_of(BUILTIN_ALIGNMENT)
            && self.process.mappings.find(caller.ip()).is_some_and(is_v8)
            && bp.and_then(|bp| self.stack.word(bp - 8).ok()).is_some_and(is_pointer)
    }
}
