//! Turning descriptions into the rules that the kernel's walker follows.

use std::ops::Range;

use crate::arch::register;
use rootward_ebpf::rule::{Base, Rule, Saved};

use super::{Cfa, Recovery, Row, UnwindPlan};

impl UnwindPlan {
    /// Calls `emit` with the rule for each part of `span`.
    pub(super) fn rules(&self, span: Range<u64>, mut emit: impl FnMut(Range<u64>, Rule)) {
        match self {
            Self::Row(row) => match plt_push_offset(row) {
                Some(pushed_at) => plt_rules(span, pushed_at, emit),
                None => emit(span, row.rule().unwrap_or(Rule::MISS)),
            },
            Self::Signal => emit(span, Rule::SIGNAL),
            Self::Root => emit(span, Rule::ROOT),
            Self::StackSwitch => emit(span, Rule::STACK_SWITCH),
            Self::Guess(_) | Self::Planted | Self::Unknown => emit(span, Rule::MISS),
        }
    }
}

impl Row {
    fn rule(&self) -> Option<Rule> {
        let Cfa::Register { number, offset } = self.cfa else { return None };
        let base = match usize::from(number) {
            register::SP => Base::Sp,
            register::BP => Base::Bp,
            register::BX => Base::Bx,
            _ => return None,
        };
        let saved = |register| match self.recovery(register) {
            None => Some(Saved::UNCHANGED),
            Some(Recovery::Undefined) => Some(Saved::LOST),
            Some(&Recovery::AtCfa(offset)) => Saved::at_cfa_offset(offset),
            Some(_) => None,
        };
        let is_ordinary = self.recovery(register::IP) == Some(&Recovery::AtCfa(-8))
            && self.recovery(register::SP).is_none();
        Rule::frame(base, offset, saved(register::BP)?, saved(register::BX)?)
            .filter(|_| is_ordinary)
    }
}

/// Linkers describe a whole PLT with one expression: `rsp + 8`, and 8 more from the offset within
/// each 16-byte stub at which it has pushed its number.
fn plt_push_offset(row: &Row) -> Option<u64> {
    let Cfa::Expression(expression) = &row.cfa else { return None };
    match expression.0[..] {
        [0x77, 8, 0x80, 0, 0x3f, 0x1a, literal @ 0x31..=0x3f, 0x2a, 0x33, 0x24, 0x22]
            if row.registers[..] == Row::ordinary(register::SP, 8).registers[..] =>
        {
            Some(u64::from(literal - 0x30))
        }
        _ => None,
    }
}

fn plt_rules(span: Range<u64>, pushed_at: u64, mut emit: impl FnMut(Range<u64>, Rule)) {
    let mut start = span.start;
    while start < span.end {
        let (length, offset) = match start % 16 {
            within if within < pushed_at => (pushed_at - within, 8),
            within => (16 - within, 16),
        };
        let end = start.saturating_add(length).min(span.end);
        emit(start..end, Row::ordinary(register::SP, offset).rule().unwrap_or(Rule::MISS));
        start = end;
    }
}
