//! Leaving a frame of the code that V8 compiles from JavaScript. There is far too much of it for a
//! guess at each address, but all of it keeps a frame pointer outside its prologues and epilogues.

use super::layout::is_pointer;
use crate::guess::Code;
use crate::record::IpSource;
use crate::rule::Rule;
use crate::walk::{Cursor, KNOWS_BP, Stack};

/// A function's context, the function itself, and the count of its arguments.
const FIXED_FRAME_BYTES: u64 = 24;
const MAX_FRAME_BYTES: u64 = 1 << 20;
const CODE_ALIGNMENT: u64 = 32;

/// The process, as either walker sees it.
pub trait Evidence {
    fn stack_word(&mut self, address: u64) -> Option<u64>;
    /// The address need not be aligned.
    fn code_word(&mut self, address: u64) -> Option<u64>;
    fn may_return_to(&mut self, address: u64) -> bool;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameState {
    /// `rbp` points to its own frame.
    Framed,
    /// Its return address is on top of the stack.
    Frameless,
}

/// None where that takes a closer look, and for code other than a function's. `is_exact` tells an
/// interrupted instruction from a return address.
#[inline(always)]
pub fn frame_state(
    [ip, sp, bp]: [u64; 3],
    is_exact: bool,
    process: &mut impl Evidence,
) -> Option<FrameState> {
    if is_exact {
        // In a prologue or an epilogue, `rbp` is the caller's. An old return address looks the same.
        let top = process.stack_word(sp)?;
        if process.may_return_to(top) {
            return starts_baseline_code(ip, process).then_some(FrameState::Frameless);
        } else if top == bp || holds_return_address(process.code_word(ip)?) {
            return None;
        }
    }
    let is_functions = (FIXED_FRAME_BYTES..MAX_FRAME_BYTES).contains(&bp.wrapping_sub(sp))
        && is_pointer(process.stack_word(bp.wrapping_sub(16))?)
        && is_pointer(process.stack_word(bp.wrapping_sub(8))?);
    is_functions.then_some(FrameState::Framed)
}

/// The kernel's rule for that, which needs no further check.
#[inline(always)]
pub fn rule(cursor: &Cursor, process: &mut impl Evidence) -> Rule {
    if cursor.known & KNOWS_BP == 0 {
        return Rule::MISS;
    }
    let is_exact = cursor.ip_source == IpSource::Interrupted;
    match frame_state([cursor.ip, cursor.sp, cursor.bp], is_exact, process) {
        Some(FrameState::Framed) => Rule::FRAME_POINTER,
        Some(FrameState::Frameless) => Rule::FRAMELESS,
        None => Rule::MISS,
    }
}

impl<S: Stack, C: Code> Evidence for (&mut S, &mut C) {
    #[inline(always)]
    fn stack_word(&mut self, address: u64) -> Option<u64> {
        self.0.word(address)
    }

    #[inline(always)]
    fn code_word(&mut self, address: u64) -> Option<u64> {
        self.1.words(address).map(|[word]| word)
    }

    #[inline(always)]
    fn may_return_to(&mut self, address: u64) -> bool {
        self.1.follows_call(address)
    }
}

/// Extra arguments are dropped by `pop REGISTER; lea rsp, [rsp + …]; push REGISTER; ret`.
#[inline(always)]
fn holds_return_address(instruction: u64) -> bool {
    let moves_stack = instruction & 0x3f_fffd == 0x24_8d48;
    moves_stack || instruction & 0xfff8 == 0xc350 || instruction & 0xff_f8ff == 0xc3_5041
}

/// `mov ebx, FRAME_BYTES; mov r12, BYTECODE`, and then a call of the builtin that makes its frame.
#[inline(always)]
fn starts_baseline_code(ip: u64, process: &mut impl Evidence) -> bool {
    let offset = ip % CODE_ALIGNMENT;
    let Some(first) = process.code_word(ip - offset) else { return false };
    let is_after_move = first & 0x00ff_ff00_0000_00ff == 0x00bc_4900_0000_00bb;
    let is_after_xor = first as u32 == 0xbc49_db33;
    is_after_move && offset <= 15 || is_after_xor && offset <= 12
}

#[cfg(test)]
mod tests {
    use super::FrameState::{Framed, Frameless};
    use super::*;

    const IP: u64 = 0x4000;
    const SP: u64 = 0x1000;
    const BP: u64 = SP + 32;
    const RETURN_ADDRESS: u64 = 0x4444;

    struct Process([u64; 4], u64);

    impl Evidence for Process {
        fn stack_word(&mut self, address: u64) -> Option<u64> {
            self.0.get(address.checked_sub(SP)? as usize / 8).copied()
        }

        fn code_word(&mut self, _: u64) -> Option<u64> {
            Some(self.1)
        }

        fn may_return_to(&mut self, address: u64) -> bool {
            address == RETURN_ADDRESS
        }
    }

    #[test]
    fn the_frame_pointer_is_followed_only_where_it_is_the_functions_own() {
        let (nop, baseline) = (0x90, 0x00bc_4900_0000_10bb);
        for (top, context, code, is_exact, state) in [
            (0, 0x9001, nop, true, Some(Framed)),
            (RETURN_ADDRESS, 0x9001, nop, false, Some(Framed)),
            (RETURN_ADDRESS, 0x9001, nop, true, None),
            (RETURN_ADDRESS, 0x9001, baseline, true, Some(Frameless)),
            (BP, 0x9001, nop, true, None),
            (0, 0x9001, 0xcc24_8d48, true, None),
            (0, 0x9001, 0x08_c464_8d4a, true, None),
            (0, 0x9001, 0xc3_5241, true, None),
            (0, 6, nop, false, None),
        ] {
            let process = &mut Process([top, 0, 0x8001, context], code);
            assert_eq!(frame_state([IP, SP, BP], is_exact, process), state, "{top:x} {code:x}");
        }
    }
}
