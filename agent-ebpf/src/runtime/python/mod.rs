//! CPython's frames: from the interpreters to the thread's state, and from there along its chain.

mod code;
mod layout;

use bytemuck::{Pod, Zeroable};

use self::code::CodeReader;
pub use self::code::{FILE, LINES, NAME};
pub use self::layout::Layout;
use super::message::{ChainEnd, Entry};
use super::{ChainWalker, CycleCheck, Fields, Target, Thread, mix};
use crate::PAGE_BYTES;

/// From 3.12, this owner and the next mark the frame that a native call of the interpreter keeps on
/// the C stack.
const FIRST_NATIVE_OWNER: u8 = 3;
const GENERATOR_OWNER: u8 = 1;
/// How much is read below a frame.
const WINDOW_BYTES: u64 = Fields::<128>::BYTES - Layout::MAX_STRUCTURE_BYTES;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Walker {
    /// The next of each to visit, or 0. Frames come first, then thread states.
    frame: u64,
    state: u64,
    interpreter: u64,
    /// Not zero if `state` is a remembered one, whose successors are not to be followed.
    is_guess: u64,
    /// Not zero if the process has one interpreter, so that the first chain is the only one.
    is_alone: u64,
    /// In 3.11, that of the native call which runs `frame`.
    cframe: u64,
    /// Flags for the next frame.
    flags: u64,
    /// Not zero if a frame has been pushed since the last anchor.
    lacks_anchor: u64,
    cycle: CycleCheck,
    /// What was last read: a thread state, or memory from `window` on that holds frames.
    fields: Fields<128>,
    window: u64,
    /// The frame that is being visited, or was last.
    visited: u64,
    code: CodeReader,
}

impl ChainWalker for Walker {
    type Layout = Layout;

    #[inline(always)]
    fn start(
        &mut self,
        layout: &Layout,
        thread: &Thread,
        target: &mut impl Target,
    ) -> Result<(), ChainEnd> {
        let first = word(target, thread.bias.wrapping_add(layout.interpreters))?;
        if first == 0 {
            return Err(ChainEnd::Complete);
        }
        let is_alone = word(target, first.wrapping_add(layout.interpreter_next))? == 0;
        self.state = if is_alone { target.recall(state_key(thread, thread.pointer)) } else { 0 };
        (self.interpreter, self.is_alone, self.is_guess) = (first, is_alone.into(), self.state);
        (self.frame, self.lacks_anchor, self.cycle) = (0, 0, CycleCheck::default());
        self.code.reset();
        Ok(())
    }

    #[inline(always)]
    fn step(
        &mut self,
        layout: &Layout,
        thread: &Thread,
        target: &mut impl Target,
    ) -> Result<(), ChainEnd> {
        if self.frame != 0 {
            self.visit_frame(layout, thread, target)
        } else if self.lacks_anchor != 0 {
            Err(ChainEnd::Broken)
        } else if self.state != 0 {
            self.visit_state(layout, thread, target)
        } else if self.interpreter != 0 {
            self.state = word(target, self.interpreter.wrapping_add(layout.interpreter_threads))?;
            self.interpreter =
                word(target, self.interpreter.wrapping_add(layout.interpreter_next))?;
            // The list holds the remembered state again.
            self.cycle = CycleCheck::default();
            Ok(())
        } else {
            Err(ChainEnd::Complete)
        }
    }
}

impl Walker {
    /// Several states may have the thread's id, but only those with frames count.
    #[inline(always)]
    fn visit_state(
        &mut self,
        layout: &Layout,
        thread: &Thread,
        target: &mut impl Target,
    ) -> Result<(), ChainEnd> {
        let (state, is_guess) = (self.state, self.is_guess != 0);
        (self.state, self.is_guess) = (0, 0);
        self.cycle.visit(state)?;
        (self.window, self.visited) = (0, 0);
        if !target.read(state, &mut self.fields.0, layout.thread_bytes) {
            return if is_guess { Ok(()) } else { Err(ChainEnd::NotResident) };
        }
        let (id, frame) =
            (self.fields.word(layout.thread_id), self.fields.word(layout.thread_frame));
        if !is_guess {
            self.state = self.fields.word(layout.thread_next);
            // Other threads too, which spares each of them this search.
            target.remember(state_key(thread, id), state);
        }
        if id == thread.pointer && frame != 0 {
            (self.cframe, self.flags) = (frame, Entry::STARTS_CHAIN.into());
            self.frame = match layout.cframe_frame {
                Layout::ABSENT => frame,
                offset => word(target, frame.wrapping_add(offset))?,
            };
        }
        Ok(())
    }

    #[inline(always)]
    fn visit_frame(
        &mut self,
        layout: &Layout,
        thread: &Thread,
        target: &mut impl Target,
    ) -> Result<(), ChainEnd> {
        let frame = self.frame;
        self.cycle.visit(frame)?;
        self.read_frame(layout, target)?;
        self.frame = self.fields.word(self.at(layout.frame_previous));
        if layout.minor >= 12 && self.fields.byte(self.at(layout.frame_owner)) >= FIRST_NATIVE_OWNER
        {
            // From 3.15 the last one is part of the thread state, and stands for no call.
            if layout.minor < 15 || self.frame | self.lacks_anchor != 0 {
                target.push(Entry {
                    flags: self.take_flags() | Entry::ENDS_CALL,
                    ..Entry::anchor(frame)
                });
                self.lacks_anchor = 0;
            }
            return Ok(());
        }
        // From 3.14 the low bits tell how the reference is counted.
        let code = self.fields.word(self.at(layout.frame_code)) & !7;
        let Some(function) = self.code.identify(code, layout, thread, target)? else {
            return Ok(());
        };
        let position = self.position(code, layout, target)?;
        if self.is_alone != 0 {
            (self.state, self.interpreter) = (0, 0);
        }
        if self.is_suspended(layout, target) {
            target.push(Entry::frame(function, position, Entry::IS_SUSPENDED));
            return Ok(());
        }
        // Up to 3.10 each frame has a native call of its own.
        let ends_call = if layout.minor <= 10 { Entry::ENDS_CALL } else { 0 };
        target.push(Entry::frame(function, position, self.take_flags() | ends_call));
        self.lacks_anchor = (ends_call == 0).into();
        if layout.minor == 11 && self.fields.byte(self.at(layout.frame_is_entry)) != 0 {
            self.leave_cframe(layout, target)?;
        }
        Ok(())
    }

    /// `throw`, and so a task's cancellation, links the generators that it passes through between two
    /// native calls, and leaves them at their `yield`.
    #[inline(always)]
    fn is_suspended(&self, layout: &Layout, target: &mut impl Target) -> bool {
        let follows_call = layout.minor >= 11 && self.lacks_anchor | self.flags == 0;
        if !follows_call || self.fields.byte(self.at(layout.frame_owner)) != GENERATOR_OWNER {
            return false;
        }
        // From 3.13 the frame points past it.
        let position = self.fields.word(self.at(layout.frame_position));
        let instruction = position.wrapping_sub(if layout.minor >= 13 { 2 } else { 0 });
        let word = target.word(instruction & !7).unwrap_or(0);
        word >> (instruction % 8 * 8) & 0xff == layout.yield_opcode
    }

    /// From 3.11 a caller's frame mostly lies just below its callee's, so one read serves several.
    #[inline(always)]
    fn read_frame(&mut self, layout: &Layout, target: &mut impl Target) -> Result<(), ChainEnd> {
        let (frame, callee) = (self.frame, core::mem::replace(&mut self.visited, self.frame));
        if self.window <= frame && frame < callee {
            return Ok(());
        }
        let is_stacked = layout.minor >= 11 && callee.wrapping_sub(frame) < WINDOW_BYTES;
        let below = if is_stacked { (frame % PAGE_BYTES).min(WINDOW_BYTES) } else { 0 };
        self.window = frame.wrapping_sub(below);
        let is_read =
            target.read(self.window, &mut self.fields.0, below.wrapping_add(layout.frame_bytes));
        if is_read { Ok(()) } else { Err(ChainEnd::NotResident) }
    }

    /// Where in `fields` the visited frame has the field at `offset`.
    #[inline(always)]
    fn at(&self, offset: u64) -> u64 {
        self.visited.wrapping_sub(self.window).wrapping_add(offset)
    }

    #[inline(always)]
    fn take_flags(&mut self) -> u32 {
        core::mem::take(&mut self.flags) as u32
    }

    #[inline(always)]
    fn leave_cframe(&mut self, layout: &Layout, target: &mut impl Target) -> Result<(), ChainEnd> {
        target.push(Entry::anchor(self.cframe));
        self.lacks_anchor = 0;
        self.cframe = word(target, self.cframe.wrapping_add(layout.cframe_previous))?;
        // A call that has just begun has yet to link one of its two chains.
        let caller = word(target, self.cframe.wrapping_add(layout.cframe_frame))?;
        if caller == self.frame { Ok(()) } else { Err(ChainEnd::Broken) }
    }

    /// The offset of the frame's instruction, in bytes.
    #[inline(always)]
    fn position(
        &self,
        code: u64,
        layout: &Layout,
        target: &mut impl Target,
    ) -> Result<u32, ChainEnd> {
        if layout.minor <= 10 {
            let index = self.fields.int(self.at(layout.frame_position));
            let offset = (index as u32) << u32::from(layout.minor == 10);
            return Ok(if index < 0 { Entry::NOT_STARTED } else { offset });
        }
        let mut start = code.wrapping_add(layout.code_instructions);
        // Without the GIL, each thread specializes a copy of its own.
        if layout.frame_copy != Layout::ABSENT && self.fields.int(self.at(layout.frame_copy)) != 0 {
            let copies = word(target, code.wrapping_add(layout.code_copies))?;
            let index = u64::from(self.fields.int(self.at(layout.frame_copy)) as u32);
            start = word(target, copies.wrapping_add(8 + 8 * index))?;
        }
        let offset = self.fields.word(self.at(layout.frame_position)).wrapping_sub(start);
        // Just before the first instruction, -2 comes out as `NOT_STARTED`.
        if offset.wrapping_add(2) <= self.code.instruction_bytes(layout).wrapping_add(2) {
            Ok(offset as u32 | (offset >> 63) as u32)
        } else {
            Err(ChainEnd::Broken)
        }
    }
}

#[inline(always)]
fn state_key(thread: &Thread, id: u64) -> u64 {
    mix(thread.process_key, id)
}

#[inline(always)]
fn word(target: &mut impl Target, address: u64) -> Result<u64, ChainEnd> {
    target.word(address).ok_or(ChainEnd::NotResident)
}
