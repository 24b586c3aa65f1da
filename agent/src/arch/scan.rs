//! Finding a frame's layout by following its machine code to a return.

use std::collections::VecDeque;

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess,
    OpKind, Register,
};

use super::{CodeSource, register};

const MAX_INSTRUCTIONS: usize = 4096;
const MAX_INSTRUCTION_BYTES: usize = 15;

/// With their DWARF numbers.
pub const CALLEE_SAVED: [(Register, usize); 6] = [
    (Register::RBP, register::BP),
    (Register::RBX, register::BX),
    (Register::R12, 12),
    (Register::R13, 13),
    (Register::R14, 14),
    (Register::R15, 15),
];
const BP: usize = 0;
const OWN_FRAME: Place = Place { base: register::BP, offset: 0 };

/// The value that a register has where the scan starts, plus an offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub base: usize,
    pub offset: i64,
}

impl Place {
    fn plus(self, bytes: i64) -> Self {
        Self { offset: self.offset.wrapping_add(bytes), ..self }
    }
}

/// What a register holds, in terms of the state where the scan starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value {
    Is(Place),
    /// What the stack holds at this place.
    At(Place),
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    pub return_address: Place,
    /// What the caller gets back in each of [`CALLEE_SAVED`].
    pub registers: [Value; 6],
    /// The bytes of arguments that the return takes off the stack.
    pub popped: u16,
    /// The end of the instruction that returns.
    pub exit: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finding {
    Returns(Layout),
    /// `rbp` is a frame pointer, but the code returns by a way of its own, as interpreters and
    /// functions that pop their arguments do.
    KeepsFramePointer,
}

/// The effect of the instructions between the start and `next`.
#[derive(Clone, Copy)]
struct Path {
    next: u64,
    sp: Option<Place>,
    registers: [Value; 6],
    /// Where each register was stored last, and the value that it had.
    stored: [Option<(Place, Value)>; 6],
    /// The stack pointer at the last call.
    called_at: Option<Place>,
    /// Whether padding or a new frame has come since, as when that call never returns.
    may_have_left: bool,
}

/// Follows the code from `start`, which is a return address unless `is_exact`.
pub fn to_return(source: &mut impl CodeSource, start: u64, is_exact: bool) -> Option<Finding> {
    // The usual path runs straight on. In a huge function, the jumps ahead get to the end sooner.
    let found = follow(source, start, is_exact, false);
    found.or_else(|TooLong| follow(source, start, is_exact, true)).ok()?
}

/// The scan has not come to an end within [`MAX_INSTRUCTIONS`].
struct TooLong;

fn follow(
    source: &mut impl CodeSource,
    start: u64,
    is_exact: bool,
    jumps_ahead: bool,
) -> Result<Option<Finding>, TooLong> {
    let sp = Some(Place { base: register::SP, offset: 0 });
    let first = Path {
        next: start,
        sp,
        registers: CALLEE_SAVED.map(|(_, base)| Value::Is(Place { base, offset: 0 })),
        stored: [None; 6],
        called_at: sp.filter(|_| !is_exact),
        may_have_left: false,
    };
    let mut code = Window { source, start: 0, bytes: Vec::new() };
    let (mut paths, mut seen) = (VecDeque::from([first]), foldhash::HashSet::default());
    let mut uses = InstructionInfoFactory::new();
    let mut keeps_frame_pointer = false;
    while let Some(mut path) = paths.pop_front()
        && seen.len() < MAX_INSTRUCTIONS
    {
        let has_left_frame = path.registers[BP] == Value::At(OWN_FRAME);
        if keeps_frame_pointer && !has_left_frame {
            break;
        }
        keeps_frame_pointer |= has_left_frame && path.sp == Some(OWN_FRAME.plus(8));
        let is_new = seen.insert(path.next);
        let Some(instruction) = is_new.then(|| code.decode(path.next)).flatten() else { continue };
        path.next = instruction.next_ip();
        let target = Path { next: instruction.near_branch_target(), ..path };
        let flow = instruction.flow_control();
        // A jump through the GOT is a tail call. One through a register may be a `switch`.
        let is_tail_call = flow == FlowControl::IndirectBranch
            && (instruction.is_ip_rel_memory_operand() || path.has_popped_frame_pointer());
        match flow {
            _ if is_tail_call || flow == FlowControl::Return => {
                if let Some(layout) = path.layout(&instruction) {
                    return Ok(Some(Finding::Returns(layout)));
                }
            }
            FlowControl::IndirectBranch if is_hotspots_dispatch(&instruction) => {
                keeps_frame_pointer |= path.registers[BP] == Value::Is(OWN_FRAME);
            }
            FlowControl::UnconditionalBranch => paths.push_front(target),
            FlowControl::ConditionalBranch => {
                let is_first = jumps_ahead && target.next > path.next;
                let [later, first] = if is_first { [path, target] } else { [target, path] };
                paths.push_front(later);
                paths.push_front(first);
            }
            _ if instruction.mnemonic() == Mnemonic::Syscall => paths.push_front(path),
            // A call may never return, so the ways without one come first.
            FlowControl::Call | FlowControl::IndirectCall => {
                let called_at = if path.may_have_left { path.called_at } else { path.sp };
                paths.push_back(Path { called_at, ..path });
            }
            FlowControl::Next if instruction.mnemonic() != Mnemonic::Hlt => {
                path.run(&instruction, &mut uses);
                paths.push_front(path);
            }
            _ => {}
        }
    }
    if !keeps_frame_pointer && seen.len() >= MAX_INSTRUCTIONS {
        return Err(TooLong);
    }
    Ok(keeps_frame_pointer.then_some(Finding::KeepsFramePointer))
}

/// Whether the code at `start` may get to `goal` by direct jumps, without entering a call.
pub fn reaches(source: &mut impl CodeSource, start: u64, goal: u64) -> bool {
    let mut code = Window { source, start: 0, bytes: Vec::new() };
    let (mut next, mut seen) = (vec![start], foldhash::HashSet::default());
    while let Some(address) = next.pop().filter(|_| seen.len() < MAX_INSTRUCTIONS) {
        if address == goal {
            return true;
        }
        let Some(instruction) = seen.insert(address).then(|| code.decode(address)).flatten() else {
            continue;
        };
        let (after, target) = (instruction.next_ip(), instruction.near_branch_target());
        match instruction.flow_control() {
            FlowControl::UnconditionalBranch => next.push(target),
            FlowControl::ConditionalBranch => next.extend([target, after]),
            FlowControl::Next | FlowControl::Call | FlowControl::IndirectCall => next.push(after),
            _ => {}
        }
    }
    false
}

/// `jmp *(%r10,%rbx,8)`
fn is_hotspots_dispatch(jump: &Instruction) -> bool {
    (jump.memory_base(), jump.memory_index(), jump.memory_index_scale())
        == (Register::R10, Register::RBX, 8)
}

fn position(register: Register) -> Option<usize> {
    CALLEE_SAVED.iter().position(|&(saved, _)| saved == register)
}

impl Path {
    fn run(&mut self, instruction: &Instruction, uses: &mut InstructionInfoFactory) {
        let (target, source) = (instruction.op0_register(), instruction.op1_register());
        let constant = instruction.try_immediate(1).ok().map(|value| value as i64);
        let (address, sp) = (self.address(instruction), self.sp);
        let moved = |bytes: Option<i64>| Some(sp?.plus(bytes?));
        match (instruction.mnemonic(), target) {
            (Mnemonic::Nop | Mnemonic::Endbr64, _) => {
                self.may_have_left |= self.called_at.is_some()
            }
            (Mnemonic::Push | Mnemonic::Pushfq, _) => {
                self.sp = moved(Some(-8));
                self.store(target, self.sp);
            }
            (Mnemonic::Pop | Mnemonic::Popfq, _) => self.pop(target),
            (Mnemonic::Leave, _) => {
                // HotSpot's stubs save and restore `rbp` with all other registers, inside their frame.
                let frame = match self.get(Register::RBP) {
                    Value::At(Place { base: register::SP, .. }) => Value::Is(OWN_FRAME),
                    value => value,
                };
                self.set(Register::RSP, frame);
                self.pop(Register::RBP);
            }
            (Mnemonic::Add, Register::RSP) => self.sp = moved(constant),
            (Mnemonic::Sub, Register::RSP) => self.sp = moved(constant.map(i64::wrapping_neg)),
            (Mnemonic::Mov, Register::None) => self.store(source, address),
            (Mnemonic::Mov, _) if target.is_gpr64() => match instruction.op1_kind() {
                OpKind::Register => self.set(target, self.get(source)),
                OpKind::Memory => self.set(target, self.load(address)),
                _ => self.set(target, Value::Unknown),
            },
            (Mnemonic::Lea, _) if target.is_gpr64() => {
                self.set(target, address.map_or(Value::Unknown, Value::Is));
            }
            _ => {
                for used in uses.info(instruction).used_registers() {
                    if !matches!(used.access(), OpAccess::Read | OpAccess::CondRead) {
                        self.set(used.register().full_register(), Value::Unknown);
                    }
                }
            }
        }
        let is_lower = |(sp, then): (Place, Place)| sp.base == then.base && sp.offset < then.offset;
        self.may_have_left |= self.sp.zip(self.called_at).is_some_and(is_lower);
    }

    fn get(&self, register: Register) -> Value {
        match register {
            Register::RSP => self.sp.map_or(Value::Unknown, Value::Is),
            _ => position(register).map_or(Value::Unknown, |index| self.registers[index]),
        }
    }

    fn set(&mut self, register: Register, value: Value) {
        if register == Register::RSP {
            self.sp = if let Value::Is(place) = value { Some(place) } else { None };
        } else if let Some(index) = position(register) {
            self.registers[index] = value;
        }
    }

    /// That of the instruction's operand in memory.
    fn address(&self, instruction: &Instruction) -> Option<Place> {
        let Value::Is(base) = self.get(instruction.memory_base()) else { return None };
        (instruction.memory_index() == Register::None)
            .then(|| base.plus(instruction.memory_displacement64() as i64))
    }

    fn store(&mut self, register: Register, place: Option<Place>) {
        // Later stores of a register are mostly spills, and not its caller's value.
        let is_own = |index: &usize| {
            self.registers[*index] == Value::Is(Place { base: CALLEE_SAVED[*index].1, offset: 0 })
        };
        if let Some((index, place)) = position(register).filter(is_own).zip(place) {
            self.stored[index].get_or_insert((place, self.registers[index]));
        }
    }

    fn load(&self, place: Option<Place>) -> Value {
        let Some(place) = place else { return Value::Unknown };
        match self.stored.iter().flatten().find(|(stored_at, _)| *stored_at == place) {
            Some(&(_, value)) => value,
            None if place.base == register::SP && place.offset < 0 => Value::Unknown,
            None => Value::At(place),
        }
    }

    fn pop(&mut self, target: Register) {
        let value = self.load(self.sp);
        self.sp = self.sp.map(|sp| sp.plus(8));
        self.set(target, value);
    }

    fn has_popped_frame_pointer(&self) -> bool {
        let popped = self.load(self.sp.map(|sp| sp.plus(-8)));
        popped != Value::Unknown && popped == self.registers[BP]
    }

    fn layout(self, exit: &Instruction) -> Option<Layout> {
        let Value::At(return_address) = self.load(self.sp) else { return None };
        // Past a call that never returns lies the next function, which ends where it began.
        let has_left = self.may_have_left && self.called_at == self.sp;
        let popped = if exit.op0_kind() == OpKind::Immediate16 { exit.immediate16() } else { 0 };
        let layout = Layout { return_address, registers: self.registers, popped, exit: self.next };
        (!has_left).then_some(layout)
    }
}

/// A part of the code.
struct Window<'a, S> {
    source: &'a mut S,
    start: u64,
    bytes: Vec<u8>,
}

impl<S: CodeSource> Window<'_, S> {
    fn decode(&mut self, address: u64) -> Option<Instruction> {
        let offset = address.wrapping_sub(self.start) as usize;
        if offset.saturating_add(MAX_INSTRUCTION_BYTES) > self.bytes.len() {
            self.bytes = self.source.read(address, &mut [0; 1024]).to_vec();
            self.start = address;
        }
        let bytes = &self.bytes[address.wrapping_sub(self.start) as usize..];
        let instruction = Decoder::with_ip(64, bytes, address, DecoderOptions::NONE).decode();
        // Memory that was never written would pass for additions.
        (!instruction.is_invalid() && !bytes.starts_with(&[0, 0])).then_some(instruction)
    }
}
