//! In Ruby 3.1, YJIT's code links a frame first and fills it in afterwards. Meanwhile the frame is
//! that of some earlier call.

use crate::arch::register;
use crate::runtime::{Fields, Target, Thread};

/// `r12`.
const CONTEXT_REGISTER: usize = 12;
/// Six bytes of the instructions that link a method's frame, and a C method's.
const LINKS_METHOD: u64 = u64::from_le_bytes(*b"\xed\x40\x4d\x89\x6c\x24\0\0");
const LINKS_C_METHOD: u64 = u64::from_le_bytes(*b"\x49\x83\x6c\x24\x10\x40\0\0");
/// The frame is filled in within so many bytes of code.
const FILLING_BYTES: u64 = 48;

#[inline(always)]
pub fn is_filling_frame(
    context: u64,
    code: &mut Fields<16>,
    thread: &Thread,
    target: &mut impl Target,
) -> bool {
    let start = thread.registers[register::IP].wrapping_sub(FILLING_BYTES);
    if thread.registers[CONTEXT_REGISTER] != context
        || target.fill(start, code, FILLING_BYTES).is_err()
    {
        return false;
    }
    (0..=FILLING_BYTES - 6).any(|offset| {
        let shift = offset % 8 * 8;
        let bytes = code.word(offset) >> shift | code.word(offset + 8) << 1 << (63 - shift);
        matches!(bytes & u64::MAX >> 16, LINKS_METHOD | LINKS_C_METHOD)
    })
}
