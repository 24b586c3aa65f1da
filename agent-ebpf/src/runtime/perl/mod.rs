//! Perl's frames: the calls on each context stack, and then those of the stack before it.

mod layout;
mod names;

use bytemuck::{Pod, Zeroable};

pub use self::layout::{Layout, Offsets};
use self::names::Names;
use super::message::{ChainEnd, Entry};
use super::{ChainWalker, CycleCheck, Fields, Target, Thread};

/// The formats of the names of code that is no subroutine.
pub const MAIN: u32 = 2;
pub const EVAL: u32 = 3;
pub const REQUIRE: u32 = 4;
pub const SORT: u32 = 5;

/// Types of context.
const SORT_BLOCK: u8 = 0;
const BLOCK: u8 = 2;
const SUBROUTINE: u8 = 9;
const EVALUATION: u8 = 11;
const IS_EVAL_BLOCK: u8 = 0x40;
const IS_IN_PATTERN: u8 = 0x40;
const IS_MULTICALL: u8 = 0x10;
const SORT_STACK: i32 = 3;
const OP_TYPE_MASK: u64 = 0x1ff;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Walker {
    /// The next context stack, or 0.
    next_stack: u64,
    stack: Fields<8>,
    /// Not zero while `stack` is being visited.
    is_in_stack: u64,
    /// The index of its next call, or negative.
    call: i64,
    /// Where the next frame is.
    statement: u64,
    is_leaf: u64,
    /// The address of the variable that holds the running op.
    op: u64,
    cycle: CycleCheck,
    context: Fields<16>,
    /// The frame to push: a subroutine, or else a marker, and whether it ends a native call.
    code: u64,
    marker: u32,
    ends_call: u32,
    names: Names,
}

impl ChainWalker for Walker {
    type Layout = Layout;

    #[inline(always)]
    fn start(
        &mut self,
        Layout { at, interpreter }: &Layout,
        thread: &Thread,
        target: &mut impl Target,
    ) -> Result<(), ChainEnd> {
        let base = match interpreter.model {
            0 => thread.bias,
            _ => {
                interpreter.read(thread, target).filter(|&it| it != 0).ok_or(ChainEnd::Complete)?
            }
        };
        self.next_stack = target.word_in(base, at.current_stack)?;
        self.statement = target.word_in(base, at.current_statement)?;
        self.op = base.wrapping_add(at.current_op);
        (self.is_in_stack, self.is_leaf, self.cycle) = (0, 1, CycleCheck::default());
        self.names.reset();
        Ok(())
    }

    #[inline(always)]
    fn step(
        &mut self,
        layout: &Layout,
        thread: &Thread,
        target: &mut impl Target,
    ) -> Result<(), ChainEnd> {
        let (at, statement) = (&layout.at, self.statement);
        if self.is_in_stack == 0 {
            return self.enter_stack(at, target);
        }
        let has_frame = match self.call {
            0.. => self.visit_call(at, target)?,
            _ => self.leave_stack(at, target)?,
        };
        if !has_frame {
            return Ok(());
        }
        self.is_leaf = 0;
        // A statement that is freed while it runs leaves no other in its place.
        let line = self.names.line_of(statement, at, target);
        if self.code == 0 {
            let is_compiling = line.is_some() && self.names.is_compiling(at);
            if self.marker == MAIN && self.ends_call == 0 && (!is_compiling || line == Some(0)) {
                return Ok(());
            }
            line.ok_or(ChainEnd::Broken)?;
            // What C evaluates is compiled before its call starts.
            self.ends_call &= u32::from(!is_compiling || self.marker == MAIN);
        }
        let id = self.names.identify((self.code, self.marker), layout, thread, target)?;
        let ends_call = self.ends_call != 0 && (self.code == 0 || !self.names.is_xs(at));
        target.push(Entry::at_line(id, line.unwrap_or(0), ends_call));
        Ok(())
    }
}

impl Walker {
    #[inline(always)]
    fn enter_stack(&mut self, at: &Offsets, target: &mut impl Target) -> Result<(), ChainEnd> {
        if self.next_stack == 0 {
            return Err(ChainEnd::Complete);
        }
        self.cycle.visit(self.next_stack)?;
        target.fill(self.next_stack, &mut self.stack, at.stack_type.wrapping_add(4))?;
        (self.next_stack, self.is_in_stack) = (self.stack.word(at.stack_previous), 1);
        self.call = self.stack.int(at.stack_call).into();
        let top = self.stack.int(at.stack_top).into();
        if self.is_leaf == 0 || top <= self.call {
            return Ok(());
        }
        // A call that returns is unlinked before its caller's statement is restored.
        self.read_context(top, at, target)?;
        if (SUBROUTINE..=EVALUATION).contains(&self.kind()) {
            // No op tells whether a callback of this kind is about to start, or has ended.
            let is_multicall =
                self.kind() == SUBROUTINE && self.context.byte(0) & IS_MULTICALL != 0;
            if is_multicall && self.statement != self.context.word(at.context_statement) {
                return Err(ChainEnd::Broken);
            }
            let op = target.word_in(self.op, 0)?;
            let op = target.word_in(op, at.op_type).unwrap_or(0) & OP_TYPE_MASK;
            if op == at.leave_sub
                || op == at.leave_lvalue_sub
                || op == at.leave_eval
                || op == at.leave_try
                || op == at.returns
            {
                self.statement = self.context.word(at.context_statement);
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn visit_call(&mut self, at: &Offsets, target: &mut impl Target) -> Result<bool, ChainEnd> {
        self.read_context(self.call, at, target)?;
        let caller = self.context.int(at.context_caller).into();
        if caller >= self.call || !(SUBROUTINE..=EVALUATION).contains(&self.kind()) {
            return Err(ChainEnd::Broken);
        }
        let before = self.context.word(at.context_statement);
        let index = self.call;
        let is_outside = core::mem::replace(&mut self.statement, before) == before;
        (self.call, self.code) = (caller, self.context.word(at.context_code));
        // C calls Perl with nowhere to return to.
        self.ends_call = (self.context.word(at.context_return) == 0).into();
        if self.kind() == EVALUATION {
            let is_required = self.context.word(at.context_required) != 0;
            (self.code, self.marker) = (0, if is_required { REQUIRE } else { EVAL });
            self.ends_call &= u32::from(self.context.byte(0) & IS_EVAL_BLOCK == 0);
        } else if self.code == 0 {
            return Ok(false);
        }
        // Before its first statement a context may still name an earlier call's subroutine. Only in
        // a recursion is the caller's statement also the callee's.
        let is_doubtful = self.is_leaf != 0 && is_outside;
        // The last op of a sort block, or of a pattern's code, has nowhere to return to either.
        if caller < 0 {
            let is_in_sort_block = index > 0 && self.stack.int(at.stack_type) == SORT_STACK;
            self.ends_call &= u32::from(!is_in_sort_block);
            return Ok(!is_doubtful);
        }
        if !is_doubtful && self.ends_call == 0 {
            return Ok(true);
        }
        self.read_context(caller, at, target)?;
        let is_in_pattern = self.kind() == SUBROUTINE && self.context.byte(0) & IS_IN_PATTERN != 0;
        self.ends_call &= u32::from(!is_in_pattern);
        Ok(!is_doubtful || self.code != 0 && self.context.word(at.context_code) == self.code)
    }

    /// The first context tells of a sort block, and whether the main program runs.
    #[inline(always)]
    fn leave_stack(&mut self, at: &Offsets, target: &mut impl Target) -> Result<bool, ChainEnd> {
        let is_main = self.next_stack == 0;
        (self.is_in_stack, self.code, self.marker, self.ends_call) = (0, 0, MAIN, 0);
        if self.stack.int(at.stack_top) < 0
            || !is_main && self.stack.int(at.stack_type) != SORT_STACK
        {
            return Ok(is_main);
        }
        self.read_context(0, at, target)?;
        if is_main {
            self.ends_call = (self.kind() == BLOCK).into();
        } else if self.kind() == SORT_BLOCK {
            (self.marker, self.ends_call) = (SORT, 1);
            self.statement = self.context.word(at.context_statement);
        }
        Ok(is_main || self.marker == SORT)
    }

    #[inline(always)]
    fn read_context(
        &mut self,
        index: i64,
        at: &Offsets,
        target: &mut impl Target,
    ) -> Result<(), ChainEnd> {
        let offset = (index as u64).wrapping_mul(at.context_bytes);
        let address = self.stack.word(at.stack_contexts).wrapping_add(offset);
        target.fill(address, &mut self.context, at.context_bytes)
    }

    #[inline(always)]
    fn kind(&self) -> u8 {
        self.context.byte(0) & 0xf
    }
}
