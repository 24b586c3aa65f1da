//! Turning unwind plans into the rules that the kernel's walker follows.

use std::ops::Range;

use foldhash::fast::RandomState;
use gimli::{EndianSlice, LittleEndian, Operation};
use indexmap::IndexSet;
use rootward_ebpf::rule::{Base, Formula, LongRule, Rule, Saved};
use rootward_ebpf::tables::LONG_RULES;

use super::{Cfa, ENCODING, Expression, Recovery, Row, UnwindPlan};
use crate::arch::register;

/// Those that rules refer to, each once. Real code has a few hundred.
#[derive(Default)]
pub struct LongRules(IndexSet<LongRule, RandomState>);

impl LongRules {
    pub fn all(&self) -> impl ExactSizeIterator<Item = &LongRule> {
        self.0.iter()
    }

    pub fn is_full(&self) -> bool {
        self.0.len() == LONG_RULES as usize
    }

    fn intern(&mut self, rule: LongRule) -> Option<Rule> {
        let index =
            if self.is_full() { self.0.get_index_of(&rule)? } else { self.0.insert_full(rule).0 };
        Some(Rule::long(index as u32))
    }
}

impl UnwindPlan {
    /// Calls `emit` with the rule for each part of `span`.
    pub(super) fn rules(
        &self,
        span: Range<u64>,
        long_rules: &mut LongRules,
        mut emit: impl FnMut(Range<u64>, Rule),
    ) {
        match self {
            Self::Row(row) | Self::Interruption(row) => match plt_push_offset(row) {
                Some(pushed_at) => plt_rules(span, pushed_at, emit),
                None => emit(span, row.rule(long_rules)),
            },
            Self::Signal => emit(span, Rule::SIGNAL),
            Self::Root => emit(span, Rule::ROOT),
            Self::StackSwitch => emit(span, Rule::STACK_SWITCH),
            Self::Guess(_) | Self::Planted | Self::Unknown => emit(span, Rule::MISS),
        }
    }
}

impl Row {
    pub fn rule(&self, long_rules: &mut LongRules) -> Rule {
        self.short_rule().or_else(|| long_rules.intern(self.long_rule()?)).unwrap_or(Rule::MISS)
    }

    /// Whether the kernel can follow it in any frame. Past the first, it knows only three registers.
    pub fn is_for_kernel(&self) -> bool {
        let is_known = |formula: Formula| {
            [register::SP, register::BP, register::BX, Formula::CFA.into()]
                .contains(&formula.base.into())
        };
        self.short_rule().is_some()
            || self
                .long_rule()
                .is_some_and(|rule| [rule.cfa, rule.ip, rule.sp].into_iter().all(is_known))
    }

    fn short_rule(&self) -> Option<Rule> {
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

    fn long_rule(&self) -> Option<LongRule> {
        let cfa = Formula::of(Formula::CFA);
        let formula = |register: usize| match self.recovery(register) {
            None if register == register::SP => Some(cfa),
            None => Some(Formula::of(register as u16)),
            Some(Recovery::Undefined) => None,
            Some(&Recovery::AtCfa(offset)) => cfa.plus(offset)?.load(),
            Some(&Recovery::IsCfa(offset)) => cfa.plus(offset),
            Some(&Recovery::InRegister(other)) => Some(Formula::of(other.into())),
            Some(Recovery::AtExpression(expression)) => expression.formula(Some(cfa))?.load(),
            Some(Recovery::IsExpression(expression)) => expression.formula(Some(cfa)),
        };
        let unknown = Formula::of(Formula::UNKNOWN);
        Some(LongRule {
            cfa: match &self.cfa {
                &Cfa::Register { number, offset } => Formula::of(number.into()).plus(offset)?,
                Cfa::Expression(expression) => expression.formula(None)?,
            },
            ip: formula(register::IP)?,
            sp: formula(register::SP)?,
            bp: formula(register::BP).unwrap_or(unknown),
            bx: formula(register::BX).unwrap_or(unknown),
        })
    }
}

impl Expression {
    /// If it only adds constants to one value, and loads through it.
    fn formula(&self, mut value: Option<Formula>) -> Option<Formula> {
        let mut bytes = EndianSlice::new(&self.0, LittleEndian);
        let mut constant = None;
        while !bytes.is_empty() {
            value = match (Operation::parse(&mut bytes, ENCODING).ok()?, constant.take()) {
                (Operation::RegisterOffset { register, offset, .. }, None) => {
                    let is_general = usize::from(register.0) < register::COUNT;
                    Formula::of(is_general.then_some(register.0)?).plus(offset)
                }
                (Operation::Deref { size: 8, space: false, .. }, None) => value?.load(),
                (Operation::PlusConstant { value: offset }, None) => value?.plus(offset as i64),
                (Operation::UnsignedConstant { value: next }, None) => {
                    constant = Some(next as i64);
                    value
                }
                (Operation::SignedConstant { value: next }, None) => {
                    constant = Some(next);
                    value
                }
                (Operation::Plus, Some(offset)) => value?.plus(offset),
                (Operation::Minus, Some(offset)) => value?.plus(offset.checked_neg()?),
                _ => None,
            };
            value?;
        }
        value.filter(|_| constant.is_none())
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
        emit(start..end, Row::ordinary(register::SP, offset).short_rule().unwrap_or(Rule::MISS));
        start = end;
    }
}
