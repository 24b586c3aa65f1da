//! Following one of V8's builtins from its entry, for where each instruction has its return address.
//! They jump on from one to the next, so there is often no return to scan for.

use std::ops::Range;

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess,
    OpKind, Register,
};

use super::register;

const RET: u8 = 0xc3;
/// By DWARF number.
const GENERAL: [Register; 16] = {
    use Register::*;
    [RAX, RDX, RCX, RBX, RSI, RDI, RBP, RSP, R8, R9, R10, R11, R12, R13, R14, R15]
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReturnAddress {
    /// So many bytes above the stack pointer. `rbp` is the caller's.
    OnStack(u16),
    /// By DWARF number. `rbp` is the caller's.
    InRegister(u8),
    /// Above the frame that `rbp` points to.
    AboveFrame,
}

/// The code does not start as was thought, or a callee has moved the stack pointer.
struct Contradiction;

/// For the instructions that direct jumps lead to, by their offsets. Nothing if two ways disagree.
pub fn follow(code: &[u8], entry: ReturnAddress) -> Vec<(Range<usize>, ReturnAddress)> {
    let mut spans: Vec<(Range<usize>, ReturnAddress)> = Vec::new();
    for (start, found) in instructions(code, entry).unwrap_or_default().into_iter().enumerate() {
        let Some((length, place)) = found else { continue };
        let end = start + usize::from(length);
        match spans.last_mut() {
            Some((last, _)) if last.end > start => return Vec::new(),
            Some((last, same)) if last.end == start && *same == place => last.end = end,
            _ => spans.push((start..end, place)),
        }
    }
    spans
}

/// Each one's length and state, at its offset.
fn instructions(code: &[u8], entry: ReturnAddress) -> Option<Vec<Option<(u8, ReturnAddress)>>> {
    let (mut found, mut next) = (vec![None; code.len()], vec![(0, entry)]);
    let mut decoder = Decoder::new(64, code, DecoderOptions::NONE);
    let mut uses = InstructionInfoFactory::new();
    while let Some((offset, place)) = next.pop() {
        match found.get(offset as usize) {
            Some(None) => {}
            Some(&Some((_, known))) if known != place => return None,
            _ => continue,
        }
        decoder.set_position(offset as usize).ok()?;
        decoder.set_ip(offset);
        let instruction = decoder.decode();
        let flow = instruction.flow_control();
        // These follow a call that never returns, and pad a builtin's end.
        if matches!(flow, FlowControl::Exception | FlowControl::Interrupt) {
            continue;
        }
        found[offset as usize] = Some((instruction.len() as u8, place));
        let Some(after) = run(&instruction, place, &mut uses).ok()? else { continue };
        // A push and a return make a jump.
        let end = instruction.next_ip() as usize;
        if instruction.mnemonic() == Mnemonic::Push && code.get(end) == Some(&RET) {
            found[end] = Some((1, after));
            continue;
        }
        if matches!(flow, FlowControl::UnconditionalBranch | FlowControl::ConditionalBranch) {
            next.push((instruction.near_branch_target(), after));
        }
        if !matches!(flow, FlowControl::UnconditionalBranch | FlowControl::IndirectBranch) {
            next.push((instruction.next_ip(), after));
        }
    }
    Some(found)
}

/// None where the way ends, or the return address is lost from sight.
fn run(
    instruction: &Instruction,
    place: ReturnAddress,
    uses: &mut InstructionInfoFactory,
) -> Result<Option<ReturnAddress>, Contradiction> {
    use ReturnAddress::{AboveFrame, InRegister, OnStack};
    let (target, source) = (instruction.op0_register(), instruction.op1_register());
    let constant = instruction.try_immediate(1).ok().map(|value| value as i64);
    let moved = |depth: u16, bytes: Option<i64>| {
        Some(OnStack(i64::from(depth).checked_add(bytes?)?.try_into().ok()?))
    };
    let is_written =
        |access| !matches!(access, OpAccess::Read | OpAccess::CondRead | OpAccess::NoMemAccess);
    let uses = uses.info(instruction);
    let writes = |register| {
        let mut used = uses.used_registers().iter();
        used.any(|it| it.register().full_register() == register && is_written(it.access()))
    };
    Ok(match (place, instruction.mnemonic(), target) {
        (OnStack(0) | AboveFrame, Mnemonic::Ret, _) => None,
        (_, Mnemonic::Ret, _) => return Err(Contradiction),
        (AboveFrame, Mnemonic::Leave, _) | (AboveFrame, Mnemonic::Pop, Register::RBP) => {
            Some(OnStack(0))
        }
        (_, Mnemonic::Leave, _) => return Err(Contradiction),
        (OnStack(_), Mnemonic::Mov, Register::RSP) if source == Register::RBP => {
            return Err(Contradiction);
        }
        // It has just pushed the caller's.
        (OnStack(8), Mnemonic::Mov, Register::RBP) if source == Register::RSP => Some(AboveFrame),
        _ if writes(Register::RBP) => None,
        (AboveFrame, ..) => Some(place),
        (InRegister(number), mnemonic, _) => match GENERAL[usize::from(number)] {
            holder if mnemonic == Mnemonic::Push && target == holder => Some(OnStack(0)),
            holder => (mnemonic != Mnemonic::Call && !writes(holder)).then_some(place),
        },
        (OnStack(0), Mnemonic::Pop, _) => {
            let number = GENERAL.iter().position(|&it| it == target);
            number.filter(|&it| it != register::SP).map(|it| InRegister(it as u8))
        }
        (OnStack(depth), Mnemonic::Push | Mnemonic::Pop, _) if target != Register::RSP => {
            moved(depth, Some((-instruction.stack_pointer_increment()).into()))
        }
        (OnStack(depth), Mnemonic::Sub, Register::RSP) => moved(depth, constant),
        (OnStack(depth), Mnemonic::Add, Register::RSP) => {
            moved(depth, constant.and_then(i64::checked_neg))
        }
        (OnStack(_), Mnemonic::Call, _) => Some(place),
        (OnStack(depth), ..) => {
            let stores = instruction.op0_kind() == OpKind::Memory && is_written(uses.op0_access());
            let may_overwrite = stores
                && instruction.memory_base() == Register::RSP
                && (instruction.memory_index() != Register::None
                    || instruction.memory_displacement64() == u64::from(depth));
            (!may_overwrite && !writes(Register::RSP)).then_some(place)
        }
    })
}

#[cfg(test)]
mod tests {
    use super::ReturnAddress::{AboveFrame, InRegister, OnStack};
    use super::*;

    fn states(code: &str) -> Vec<(Range<usize>, ReturnAddress)> {
        follow(&hex::decode(code.replace(' ', "")).unwrap(), OnStack(0))
    }

    #[test]
    fn the_return_address_is_followed_through_a_frame_and_a_register() {
        // je; push rbp; mov rbp, rsp; call rax; leave; pop rcx; add rsp, rbx; push rcx; jmp rax; int3
        let expected = [
            (0..3, OnStack(0)),
            (3..6, OnStack(8)),
            (6..9, AboveFrame),
            (9..10, OnStack(0)),
            (10..14, InRegister(2)),
            (14..16, OnStack(0)),
        ];
        assert_eq!(states("51 c3"), [(0..1, OnStack(0)), (1..2, OnStack(8))]);
        assert_eq!(states("740c 55 4889e5 ffd0 c9 59 4801dc 51 ffe0 cc"), expected);
    }

    #[test]
    fn nothing_is_said_of_code_that_may_have_moved_it() {
        // Each is followed by a `nop`: sub rsp, rax; mov [rsp], rax; mov rbp, [rbp]
        for (code, length) in [("4829c4 90", 3), ("48890424 90", 4), ("488b6d00 90", 4)] {
            assert_eq!(states(code), [(0..length, OnStack(0))], "{code}");
        }
        // je over a push; a return with a word pushed; leaving a frame that it has not made
        for code in ["7401 50 90", "50 90 c3", "c9 c3"] {
            assert_eq!(states(code), [], "{code}");
        }
    }
}
