//! A frame's registers, and how an unwind plan turns them into its caller's.

use gimli::{EndianSlice, EvaluationResult, LittleEndian, Location, Piece, Value};
use rootward_ebpf::record::{IpSource, UserStack};
use rootward_ebpf::walk::Cursor;

use super::{Frame, Memory, Truncation};
use crate::arch::{offset_in_signal_frame, register};
use crate::limits::binaries::MAX_EXPRESSION_STEPS;
use crate::unwind_info::{Cfa, ENCODING, Expression, Recovery, Row};

#[derive(Clone, Copy, Debug)]
pub struct Registers {
    pub(super) values: [u64; register::COUNT],
    pub(super) known: u32,
    pub ip_source: IpSource,
}

impl Registers {
    pub fn of(stack: &UserStack) -> Self {
        Self { values: stack.registers, known: stack.known_registers, ip_source: stack.ip_source }
    }

    pub fn at(cursor: &Cursor) -> Self {
        let mut stack: UserStack = bytemuck::Zeroable::zeroed();
        cursor.hand_over(&mut stack);
        Self::of(&stack)
    }

    /// Whether the instruction pointer is that of an interrupted instruction, not a return address.
    pub fn is_exact(&self) -> bool {
        self.ip_source == IpSource::Interrupted
    }

    pub fn ip(&self) -> u64 {
        self.values[register::IP]
    }

    pub fn sp(&self) -> u64 {
        self.values[register::SP]
    }

    pub fn frame(&self) -> Frame {
        Frame { address: self.ip().wrapping_sub(u64::from(!self.is_exact())), sp: self.sp() }
    }

    pub fn get(&self, number: usize) -> Result<u64, Truncation> {
        let value = self.values.get(number).filter(|_| self.known >> number & 1 == 1);
        value.copied().ok_or(Truncation::BadUnwindInfo)
    }

    fn set(&mut self, number: usize, value: Option<u64>) {
        if let Some(place) = self.values.get_mut(number) {
            *place = value.unwrap_or(0);
            self.known = self.known & !(1 << number) | u32::from(value.is_some()) << number;
        }
    }

    pub fn follow_row(&self, row: &Row, memory: &mut impl Memory) -> Result<Self, Truncation> {
        let cfa = match &row.cfa {
            Cfa::Register { number, offset } => {
                self.get(usize::from(*number))?.wrapping_add_signed(*offset)
            }
            Cfa::Expression(expression) => self.evaluate(expression, None, memory)?,
        };
        let mut caller = Self { ip_source: IpSource::UnwindInfo, ..*self };
        caller.set(register::SP, Some(cfa));
        caller.set(register::IP, None);
        for (number, recovery) in &row.registers {
            let value = match recovery {
                Recovery::Undefined => Err(Truncation::BadUnwindInfo),
                Recovery::AtCfa(offset) => memory.word(cfa.wrapping_add_signed(*offset)),
                Recovery::IsCfa(offset) => Ok(cfa.wrapping_add_signed(*offset)),
                Recovery::InRegister(other) => self.get(usize::from(*other)),
                Recovery::AtExpression(expression) => {
                    self.evaluate(expression, Some(cfa), memory).and_then(|at| memory.word(at))
                }
                Recovery::IsExpression(expression) => self.evaluate(expression, Some(cfa), memory),
            };
            // Any other register may never be needed.
            let is_needed = matches!(usize::from(*number), register::IP | register::SP);
            caller.set(usize::from(*number), if is_needed { Some(value?) } else { value.ok() });
        }
        caller.get(register::IP).map(|_| caller)
    }

    pub fn follow_frame_pointer(&self, memory: &mut impl Memory) -> Result<Self, Truncation> {
        let bp =
            self.get(register::BP).ok().filter(|&bp| bp != 0).ok_or(Truncation::NoUnwindInfo)?;
        let mut caller = Self::returning(bp.wrapping_add(8), memory)?;
        caller.set(register::BP, Some(memory.word(bp)?));
        Ok(caller)
    }

    /// What little is known of a caller whose return address lies at `place`.
    pub fn returning(place: u64, memory: &mut impl Memory) -> Result<Self, Truncation> {
        let mut caller =
            Self { values: [0; register::COUNT], known: 0, ip_source: IpSource::Heuristic };
        caller.set(register::IP, Some(memory.word(place)?));
        caller.set(register::SP, Some(place.wrapping_add(8)));
        Ok(caller)
    }

    pub fn leave_signal_frame(&self, memory: &mut impl Memory) -> Result<Self, Truncation> {
        let mut values = [0; register::COUNT];
        for (number, value) in values.iter_mut().enumerate() {
            *value = memory.word(self.sp().wrapping_add(offset_in_signal_frame(number)))?;
        }
        Ok(Self { values, known: register::ALL, ip_source: IpSource::Interrupted })
    }

    fn evaluate(
        &self,
        Expression(bytes): &Expression,
        cfa: Option<u64>,
        memory: &mut impl Memory,
    ) -> Result<u64, Truncation> {
        let mut evaluation =
            gimli::Evaluation::new(EndianSlice::new(bytes, LittleEndian), ENCODING);
        evaluation.set_max_iterations(MAX_EXPRESSION_STEPS);
        if let Some(cfa) = cfa {
            evaluation.set_initial_value(cfa);
        }
        let mut state = evaluation.evaluate();
        loop {
            state = match state.map_err(|_| Truncation::BadUnwindInfo)? {
                EvaluationResult::Complete => break,
                EvaluationResult::RequiresRegister { register, .. } => {
                    evaluation.resume_with_register(Value::Generic(self.get(register.0.into())?))
                }
                EvaluationResult::RequiresMemory { address, size: size @ 1..=8, .. } => {
                    let value = memory.word(address)? & u64::MAX >> (64 - 8 * size);
                    evaluation.resume_with_memory(Value::Generic(value))
                }
                _ => return Err(Truncation::BadUnwindInfo),
            };
        }
        match evaluation.as_result() {
            [Piece { location: Location::Address { address }, .. }] => Ok(*address),
            _ => Err(Truncation::BadUnwindInfo),
        }
    }
}

#[cfg(test)]
mod tests;
