//! The description of one frame, whatever its source.

use std::sync::Arc;

use crate::arch::register;
use smallvec::{SmallVec, smallvec};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum UnwindPlan {
    Row(Row),
    /// A row that was inferred from machine code, and so must be checked when it is used.
    Guess(Row),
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

    pub fn with(mut self, register: usize, recovery: Recovery) -> Self {
        self.registers.push((register as u8, recovery));
        self
    }

    pub fn recovery(&self, register: usize) -> Option<&Recovery> {
        self.registers.iter().find(|(number, _)| usize::from(*number) == register).map(|(_, r)| r)
    }
}
