//! How to leave one frame, whatever says so.

use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use crate::arch::register;
use crate::arch::scan::{CALLEE_SAVED, Finding, Layout, Value};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum UnwindPlan {
    Row(Row),
    /// A row that was inferred from machine code, and so must be checked when it is used.
    Guess(Row),
    /// A row that is marked as a signal's, so that the caller may have been interrupted.
    Interruption(Row),
    /// The kernel's signal frame.
    Signal,
    Root,
    /// The function moved to another stack, and only `rbp` leads back.
    StackSwitch,
    /// No call leads here: the address was planted at the bottom of a fiber's stack.
    Planted,
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Row {
    pub cfa: Cfa,
    /// By DWARF number. A register that is not listed has the same value in the caller.
    pub registers: SmallVec<[(u8, Recovery); 7]>,
}

/// The canonical frame address: the stack pointer before the call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cfa {
    Register { number: u8, offset: i64 },
    Expression(Expression),
}

/// Where the caller's value of a register is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Recovery {
    Undefined,
    AtCfa(i64),
    IsCfa(i64),
    InRegister(u8),
    AtExpression(Expression),
    IsExpression(Expression),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Expression(pub Arc<Vec<u8>>);

impl Row {
    /// A frame whose return address lies just below `register + offset`.
    pub fn ordinary(register: usize, offset: i64) -> Self {
        Self {
            cfa: Cfa::Register { number: register as u8, offset },
            registers: smallvec![(register::IP as u8, Recovery::AtCfa(-8))],
        }
    }

    pub fn by_frame_pointer() -> Self {
        let row = Self::ordinary(register::BP, 16).with(register::BP, Recovery::AtCfa(-16));
        let others = CALLEE_SAVED.iter().filter(|&&(_, number)| number != register::BP);
        others.fold(row, |row, &(_, number)| row.with(number, Recovery::Undefined))
    }

    pub fn with(mut self, register: usize, recovery: Recovery) -> Self {
        self.registers.push((register as u8, recovery));
        self
    }

    pub fn recovery(&self, register: usize) -> Option<&Recovery> {
        self.registers.iter().find(|(number, _)| usize::from(*number) == register).map(|(_, r)| r)
    }
}

impl From<Finding> for Row {
    fn from(finding: Finding) -> Self {
        let Finding::Returns(Layout { return_address, registers, popped, .. }) = finding else {
            return Self::by_frame_pointer();
        };
        let (base, cfa) = (return_address.base, return_address.offset.wrapping_add(8));
        let row = match popped {
            0 => Self::ordinary(base, cfa),
            _ => Self::ordinary(base, cfa).with(register::SP, Recovery::IsCfa(popped.into())),
        };
        CALLEE_SAVED.iter().zip(registers).fold(row, |row, (&(_, number), value)| match value {
            Value::Is(place) if (place.base, place.offset) == (number, 0) => row,
            Value::At(place) if place.base == base => {
                row.with(number, Recovery::AtCfa(place.offset.wrapping_sub(cfa)))
            }
            _ => row.with(number, Recovery::Undefined),
        })
    }
}
