//! One step of the stack walk, for any memory.

use crate::arch::{Registers, USER_ADDRESS_LIMIT, offset_in_signal_frame, register};
use crate::guess::{Code, GuessKey};
use crate::record::{IpSource, UserStack};
use crate::rule::{Base, Formula, LongRule, Rule, Saved};
use crate::tables::Range;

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

/// Whether a guessed caller's stack pointer may be right. One that is far off came from a register
/// that held something else.
pub fn is_plausible_caller(sp: u64, callee_sp: u64) -> bool {
    const MAX_GUESSED_FRAME_BYTES: u64 = 8 << 20;
    sp.is_multiple_of(8) && (1..MAX_GUESSED_FRAME_BYTES).contains(&sp.wrapping_sub(callee_sp))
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

    /// `range` holds the instruction pointer. None if the code cannot be read.
    #[inline(always)]
    pub fn guess_key(
        &self,
        (seed, pid): (u64, u32),
        range: &Range,
        code: &mut impl Code,
    ) -> Option<GuessKey> {
        let is_exact = self.ip_source == IpSource::Interrupted;
        Some(match range.binary {
            Range::GENERATED => {
                GuessKey::generated(seed, pid, self.ip, is_exact, code.words(self.ip)?)
            }
            _ => GuessKey::in_file(seed, range, self.ip, is_exact),
        })
    }

    /// Moves to the caller by any rule but a long one, or stays where it is.
    #[inline(always)]
    pub fn step(&mut self, rule: Rule, stack: &mut impl Stack) -> Result<(), Stop> {
        match rule {
            Rule::ROOT => Err(Stop::Root),
            Rule::SIGNAL => self.leave_signal_frame(stack),
            Rule::STACK_SWITCH => self.follow_frame_pointer(stack),
            _ => self.leave_frame(rule, stack),
        }
    }

    /// Judges a step from `callee` to here that followed a guessed rule. If it is not to be
    /// believed, this goes back, and leaves the frame to the agent.
    #[inline(always)]
    pub fn check_guess(&mut self, callee: &Self, code: &mut impl Code) -> Result<(), Stop> {
        if is_plausible_caller(self.sp, callee.sp) && code.follows_call(self.ip) {
            self.ip_source = IpSource::Heuristic;
            return Ok(());
        }
        *self = *callee;
        Err(Stop::Miss)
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

    /// For a rule that has a base.
    #[inline(always)]
    pub fn leave_frame(&mut self, rule: Rule, stack: &mut impl Stack) -> Result<(), Stop> {
        let base = match rule.base() {
            Some(Base::Sp) => self.sp,
            Some(Base::Bp) if self.known & KNOWS_BP != 0 => self.bp,
            Some(Base::Bx) if self.known & KNOWS_BX != 0 => self.bx,
            _ => return Err(Stop::Miss),
        };
        let cfa = base.wrapping_add(rule.cfa_offset());
        // Only a frame that is counted from another register can lead to a lower stack.
        if cfa == self.sp {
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

/// What the formulas of a [`LongRule`] start from.
#[derive(Default)]
#[repr(C)]
pub struct Operands {
    /// By [`Formula::base`].
    values: [u64; 32],
    known: u64,
}

impl Operands {
    /// All registers are known in the first frame.
    #[inline(always)]
    pub fn set(&mut self, cursor: &Cursor, in_first_frame: Option<&Registers>) {
        self.known = (cursor.known | 1 << register::SP).into();
        if let Some(registers) = in_first_frame {
            self.values[..register::COUNT].copy_from_slice(registers);
            self.known = register::ALL.into();
        }
        self.values[register::SP] = cursor.sp;
        self.values[register::BP] = cursor.bp;
        self.values[register::BX] = cursor.bx;
    }

    /// Gives 0 for what is unknown or cannot be read, which no value that we need ever is.
    #[inline(never)]
    fn evaluate(&self, formula: &Formula, stack: &mut impl Stack) -> u64 {
        let base = usize::from(formula.base) % 32;
        if self.known >> base & 1 == 0 {
            return 0;
        }
        let mut value = self.values[base].wrapping_add_signed(formula.offsets[0].into());
        for load in 1..formula.offsets.len() {
            if usize::from(formula.loads) >= load {
                let Some(word) = stack.word(value) else { return 0 };
                value = word.wrapping_add_signed(formula.offsets[load].into());
            }
        }
        value
    }

    /// Moves `cursor` to the caller, or leaves it where it is.
    #[inline(always)]
    pub fn step(
        &mut self,
        rule: &LongRule,
        cursor: &mut Cursor,
        stack: &mut impl Stack,
    ) -> Result<(), Stop> {
        let cfa = self.evaluate(&rule.cfa, stack);
        self.values[usize::from(Formula::CFA)] = cfa;
        self.known |= u64::from(cfa != 0) << Formula::CFA;
        let (ip, sp) = (self.evaluate(&rule.ip, stack), self.evaluate(&rule.sp, stack));
        if !(1..USER_ADDRESS_LIMIT).contains(&ip) || sp == 0 || sp == cursor.sp {
            return Err(Stop::Miss);
        }
        (cursor.ip, cursor.sp, cursor.ip_source) = (ip, sp, IpSource::UnwindInfo);
        cursor.bp = self.evaluate(&rule.bp, stack);
        cursor.bx = self.evaluate(&rule.bx, stack);
        cursor.known = u32::from(cursor.bp != 0) * KNOWS_BP + u32::from(cursor.bx != 0) * KNOWS_BX;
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
