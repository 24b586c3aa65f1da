//! Where a compiled method has pushed more than its frame, as it does for a collector's barrier or
//! a type check. The frame's size then leads to a word within it, which may be an old return address.

use iced_x86::FlowControl::{Call, ConditionalBranch, IndirectCall, Next};
use iced_x86::{Decoder, DecoderOptions, Mnemonic, OpKind, Register};

/// `rbp` and the return address.
const LINK_BYTES: i64 = 16;

/// Whether `code` goes on to take off the stack what is not part of a frame of `frame_bytes`.
pub fn pops_more_than_frame(code: &[u8], frame_bytes: u32) -> bool {
    let mut popped = 0i64;
    for instruction in Decoder::new(64, code, DecoderOptions::NONE) {
        let is_sp_and_constant = instruction.op0_register() == Register::RSP
            && matches!(instruction.op1_kind(), OpKind::Immediate8to64 | OpKind::Immediate32to64);
        let (mnemonic, flow) = (instruction.mnemonic(), instruction.flow_control());
        let step = match mnemonic {
            Mnemonic::Pop if instruction.op0_register() == Register::RBP => {
                return popped > i64::from(frame_bytes) - LINK_BYTES;
            }
            Mnemonic::Add if is_sp_and_constant => instruction.immediate(1) as i64,
            Mnemonic::Sub if is_sp_and_constant => -(instruction.immediate(1) as i64),
            _ if flow == Next => instruction.stack_pointer_increment().into(),
            _ => 0,
        };
        // In an epilogue, nothing comes between the frame's end and `pop %rbp`.
        if popped > 0 && step <= 0 {
            return !instruction.is_invalid();
        }
        if !matches!(flow, Next | ConditionalBranch | Call | IndirectCall) {
            break;
        }
        popped += step;
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn saved_registers_are_told_from_the_frame() {
        let (add, sub) = (&[0x48, 0x83, 0xc4, 32][..], &[0x48, 0x83, 0xec, 32][..]);
        let (call, jump, pop_bp, pop_ax) =
            (&[0xff, 0xd0][..], &[0xeb, 0x80][..], &[0x5d][..], &[0x58][..]);
        for (code, is_more) in [
            (&[call, add, jump][..], true),
            (&[pop_ax, pop_ax, add, pop_bp], true),
            (&[pop_ax, pop_ax, call], true),
            (&[sub, call, add, jump], false),
            (&[call, add, pop_bp, jump], false),
            // The epilogue may follow.
            (&[call, add], false),
        ] {
            assert_eq!(pops_more_than_frame(&code.concat(), 48), is_more, "{code:x?}");
        }
    }
}
