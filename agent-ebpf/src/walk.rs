//! One step of the stack walk, for any memory.

use crate::arch::{USER_ADDRESS_LIMIT, offset_in_signal_frame, register};
use crate::record::{IpSource, UserStack};
use crate::rule::{Base, Rule, Saved};

pub trait Stack {
    fn word(&mut self, address: u64) -> Option<u64>;
}

/// The registers that the walker follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Cursor {
    pub ip: u64,
    pub sp: u64,
    pub bp: u64,
    pub bx: u64,
    /// [`KNOWS_BP`] and [`KNOWS_BX`].
    pub known: u32,
    pub ip_source: IpSource,
}

pub const KNOWS_BP: u32 = 1 << register::BP;
pub const KNOWS_BX: u32 = 1 << register::BX;

/// A frame pointer further than this above the stack pointer is taken for some other value.
const MAX_UNDESCRIBED_FRAME_BYTES: u64 = 1 << 20;

pub fn is_plausible_frame_pointer(bp: u64, sp: u64) -> bool {
    bp.is_multiple_of(8) && bp.wrapping_sub(sp) < MAX_UNDESCRIBED_FRAME_BYTES
}

/// Why the cursor did not move.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    Root,
    Miss,
    Unreadable,
}

impl Cursor {
    #[inline(always)]
    pub fn at_leaf(stack: &UserStack) -> Self {
        let registers = &stack.registers;
        Self {
            ip: registers[register::IP],
            sp: registers[register::SP],
            bp: registers[register::BP],
            bx: registers[register::BX],
            known: KNOWS_BP | KNOWS_BX,
            ip_source: IpSource::Interrupted,
        }
    }

    /// Makes this the frame from which the agent goes on.
    #[inline(always)]
    pub fn hand_over(&self, stack: &mut UserStack) {
        stack.registers[register::IP] = self.ip;
        stack.registers[register::SP] = self.sp;
        stack.registers[register::BP] = self.bp;
        stack.registers[register::BX] = self.bx;
        stack.known_registers = self.known | 1 << register::IP | 1 << register::SP;
        stack.ip_source = self.ip_source;
    }

    /// A call may be a function's last instruction, so its return address may lie in the next one.
    pub fn code_address(&self) -> u64 {
        self.ip.wrapping_sub(u64::from(self.ip_source != IpSource::Interrupted))
    }

    /// Moves to the caller, or stays where it is.
    #[inline(always)]
    pub fn step(&mut self, rule: Rule, stack: &mut impl Stack) -> Result<(), Stop> {
        match rule {
            Rule::ROOT => Err(Stop::Root),
            Rule::SIGNAL => self.leave_signal_frame(stack),
            Rule::FRAME_POINTER if !is_plausible_frame_pointer(self.bp, self.sp) => Err(Stop::Miss),
            Rule::FRAME_POINTER | Rule::STACK_SWITCH => self.follow_frame_pointer(stack),
            _ => self.leave_frame(rule, stack),
        }
    }

    #[inline(always)]
    fn follow_frame_pointer(&mut self, stack: &mut impl Stack) -> Result<(), Stop> {
        if self.known & KNOWS_BP == 0 || self.bp == 0 {
            return Err(Stop::Miss);
        }
        let bp = stack.word(self.bp).ok_or(Stop::Unreadable)?;
        let ip = return_address(self.bp.wrapping_add(8), stack)?;
        *self = Self {
            ip,
            sp: self.bp.wrapping_add(16),
            bp,
            bx: 0,
            known: KNOWS_BP,
            ip_source: IpSource::Heuristic,
        };
        Ok(())
    }

    #[inline(always)]
    fn leave_frame(&mut self, rule: Rule, stack: &mut impl Stack) -> Result<(), Stop> {
        let base = match rule.base() {
            Some(Base::Sp) => self.sp,
            Some(Base::Bp) if self.known & KNOWS_BP != 0 => self.bp,
            Some(Base::Bx) if self.known & KNOWS_BX != 0 => self.bx,
            _ => return Err(Stop::Miss),
        };
        let cfa = base.wrapping_add(rule.cfa_offset());
        if cfa <= self.sp {
            return Err(Stop::Miss);
        }
        let mut known = self.known;
        let bx = restore(self.bx, rule.saved_bx(), KNOWS_BX, &mut known, cfa, stack)?;
        let bp = restore(self.bp, rule.saved_bp(), KNOWS_BP, &mut known, cfa, stack)?;
        let ip = return_address(cfa.wrapping_sub(8), stack)?;
        *self = Self { ip, sp: cfa, bp, bx, known, ip_source: IpSource::UnwindInfo };
        Ok(())
    }

    #[inline(always)]
    fn leave_signal_frame(&mut self, stack: &mut impl Stack) -> Result<(), Stop> {
        let place = |register| self.sp.wrapping_add(offset_in_signal_frame(register));
        let bp = stack.word(place(register::BP)).ok_or(Stop::Unreadable)?;
        let bx = stack.word(place(register::BX)).ok_or(Stop::Unreadable)?;
        let sp = stack.word(place(register::SP)).ok_or(Stop::Unreadable)?;
        let ip = return_address(place(register::IP), stack)?;
        *self =
            Self { ip, sp, bp, bx, known: KNOWS_BP | KNOWS_BX, ip_source: IpSource::Interrupted };
        Ok(())
    }
}

#[inline(always)]
fn return_address(place: u64, stack: &mut impl Stack) -> Result<u64, Stop> {
    match stack.word(place) {
        Some(ip @ 1..USER_ADDRESS_LIMIT) => Ok(ip),
        Some(_) => Err(Stop::Miss),
        None => Err(Stop::Unreadable),
    }
}

#[inline(always)]
fn restore(
    value: u64,
    saved: Saved,
    bit: u32,
    known: &mut u32,
    cfa: u64,
    stack: &mut impl Stack,
) -> Result<u64, Stop> {
    match saved {
        Saved::UNCHANGED => Ok(value),
        Saved::LOST => {
            *known &= !bit;
            Ok(0)
        }
        _ => {
            *known |= bit;
            stack.word(cfa.wrapping_sub(saved.bytes_below_cfa())).ok_or(Stop::Unreadable)
        }
    }
}
