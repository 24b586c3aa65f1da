//! Describing a frame that has no unwind information, by reading its machine code.

use std::ops::Range;

use crate::arch::register;
use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess,
    OpKind, Register,
};

use super::{Recovery, Row};
use crate::binary::{Binary, ElfAddress};

const MAX_INSTRUCTIONS: usize = 4096;
const MAX_INSTRUCTION_BYTES: usize = 15;

const CALLEE_SAVED: [(Register, usize); 6] = [
    (Register::RBX, register::BX),
    (Register::RBP, register::BP),
    (Register::R12, 12),
    (Register::R13, 13),
    (Register::R14, 14),
    (Register::R15, 15),
];

/// Whether the bytes before a return address end in a call instruction.
pub fn ends_in_call(bytes: &[u8]) -> bool {
    (2..=bytes.len()).any(|length| {
        let tail = &bytes[bytes.len() - length..];
        let instruction = Decoder::new(64, tail, DecoderOptions::NONE).decode();
        instruction.mnemonic() == Mnemonic::Call && instruction.len() == length
    })
}

/// The code at a program's entry point, which has no caller and often no unwind information. It is
/// known by handing the initial stack pointer on: a library's entry point is just some function.
pub fn entry_code(binary: &Binary) -> Range<u64> {
    let (entry, mut buffer) = (binary.entry(), [0; 128]);
    let mut decoder =
        Decoder::with_ip(64, binary.read(entry, &mut buffer), entry.0, DecoderOptions::NONE);
    let (mut end, mut reads_sp) = (entry.0, false);
    for instruction in &mut decoder {
        end = instruction.next_ip();
        reads_sp |=
            instruction.mnemonic() == Mnemonic::Mov && instruction.op1_register() == Register::RSP;
        let goes_on = matches!(
            instruction.flow_control(),
            FlowControl::Next | FlowControl::Call | FlowControl::IndirectCall
        );
        if !goes_on || matches!(instruction.mnemonic(), Mnemonic::Hlt | Mnemonic::Nop) {
            break;
        }
    }
    entry.0..if reads_sp { end } else { entry.0 }
}

/// The effect of the instructions between where the frame stands and `next`.
#[derive(Clone, Copy)]
struct Path {
    next: u64,
    /// The stack pointer is now this register's first value, plus `offset`.
    base: usize,
    offset: i64,
    /// The lowest `offset` that belongs to the frame as we found it: below lies what we pushed.
    floor: i64,
    is_bp_changed: bool,
    /// For each of [`CALLEE_SAVED`], the base and offset from which it was popped.
    popped: [Option<(usize, i64)>; 6],
}

/// Follows the code from `start` to any way out of the function, and tracks the stack pointer.
pub fn to_return(binary: &Binary, start: ElfAddress) -> Option<Row> {
    let first = Path {
        next: start.0,
        base: register::SP,
        offset: 0,
        floor: 0,
        is_bp_changed: false,
        popped: [None; 6],
    };
    let mut code = Code { binary, start: 0, bytes: Vec::new() };
    let (mut paths, mut seen) = (vec![first], foldhash::HashSet::default());
    let mut uses = InstructionInfoFactory::new();
    while let Some(mut path) = paths.pop()
        && seen.len() < MAX_INSTRUCTIONS
    {
        let Some(instruction) = code.decode(path.next).filter(|_| seen.insert(path.next)) else {
            continue;
        };
        path.next = instruction.next_ip();
        let target = Path { next: instruction.near_branch_target(), ..path };
        match instruction.flow_control() {
            FlowControl::Return => return path.row(),
            // A jump through the GOT is a tail call. One through a register may be a `switch`.
            FlowControl::IndirectBranch if instruction.is_ip_rel_memory_operand() => {
                return path.row();
            }
            FlowControl::UnconditionalBranch => paths.push(target),
            FlowControl::ConditionalBranch => paths.extend([target, path]),
            FlowControl::Call | FlowControl::IndirectCall => paths.push(path),
            FlowControl::Next => paths.extend(path.after(&instruction, &mut uses)),
            _ => {}
        }
    }
    None
}

impl Path {
    /// None if the stack pointer gets a value that we cannot follow.
    fn after(
        mut self,
        instruction: &Instruction,
        uses: &mut InstructionInfoFactory,
    ) -> Option<Self> {
        let target = instruction.op0_register();
        let constant = || instruction.try_immediate(1).ok().map(|value| value as i64);
        let has_index = instruction.memory_index() != Register::None;
        let displacement = instruction.memory_displacement64() as i64;
        match (instruction.mnemonic(), target) {
            (Mnemonic::Hlt, _) => return None,
            (Mnemonic::Push | Mnemonic::Pushfq, _) => self.offset -= 8,
            (Mnemonic::Pop | Mnemonic::Popfq, _) => self.pop(target),
            (Mnemonic::Leave, _) => {
                self.rebase(0)?;
                self.pop(Register::RBP);
            }
            (Mnemonic::Add, Register::RSP) => self.offset += constant()?,
            (Mnemonic::Sub, Register::RSP) => self.offset -= constant()?,
            (Mnemonic::Mov, Register::RSP)
                if instruction.op1_kind() == OpKind::Register
                    && instruction.op1_register() == Register::RBP =>
            {
                self.rebase(0)?;
            }
            (Mnemonic::Lea, Register::RSP) if !has_index => match instruction.memory_base() {
                Register::RSP => self.offset += displacement,
                Register::RBP => self.rebase(displacement)?,
                _ => return None,
            },
            _ => {
                let used = uses.info(instruction).used_registers().iter();
                for written in used
                    .filter(|used| !matches!(used.access(), OpAccess::Read | OpAccess::CondRead))
                {
                    match written.register().full_register() {
                        Register::RSP => return None,
                        Register::RBP => self.is_bp_changed = true,
                        _ => {}
                    }
                }
            }
        }
        Some(self)
    }

    fn rebase(&mut self, offset: i64) -> Option<()> {
        (self.base, self.offset, self.floor) = (register::BP, offset, offset);
        (!self.is_bp_changed).then_some(())
    }

    fn pop(&mut self, target: Register) {
        if let Some(index) = CALLEE_SAVED.iter().position(|&(saved, _)| saved == target) {
            self.popped[index] = (self.offset >= self.floor).then_some((self.base, self.offset));
        }
        self.is_bp_changed |= target == Register::RBP;
        self.offset += 8;
    }

    fn row(self) -> Option<Row> {
        let cfa = self.offset + 8;
        let mut row = Row::ordinary(self.base, cfa);
        for (&(_, register), popped) in CALLEE_SAVED.iter().zip(self.popped) {
            row = match popped {
                Some((base, offset)) if base == self.base => {
                    row.with(register, Recovery::AtCfa(offset - cfa))
                }
                Some(_) => row.with(register, Recovery::Undefined),
                None => row,
            };
        }
        (self.offset >= self.floor).then_some(row)
    }
}

/// A window on the binary's code.
struct Code<'a> {
    binary: &'a Binary,
    start: u64,
    bytes: Vec<u8>,
}

impl Code<'_> {
    fn decode(&mut self, address: u64) -> Option<Instruction> {
        let offset = address.wrapping_sub(self.start) as usize;
        if offset.saturating_add(MAX_INSTRUCTION_BYTES) > self.bytes.len() {
            self.bytes = self.binary.read(ElfAddress(address), &mut [0; 1024]).to_vec();
            self.start = address;
        }
        let bytes = &self.bytes[(address - self.start) as usize..];
        let instruction = Decoder::with_ip(64, bytes, address, DecoderOptions::NONE).decode();
        (!instruction.is_invalid()).then_some(instruction)
    }
}
