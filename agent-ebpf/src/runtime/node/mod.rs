//! V8's frames. They are on the native stack, linked by frame pointers, but what names them is on a
//! heap that the collector rearranges. This reports the function in each frame and the code that it
//! runs, and the agent joins those with the native frames. So a frame too many does no harm.

mod code;
mod define;
pub mod layout;
pub mod message;
mod tasks;
pub mod unwind;

use bytemuck::{Pod, Zeroable};

pub use self::layout::Layout;
use self::layout::{Heap, is_pointer, upper};
use self::message::entry;
use self::tasks::{Task, Tasks, action};
use super::message::{ChainEnd, Definition, Entry};
use super::{ChainWalker, Fields, Target, Thread};
use crate::arch::register;

/// Where things are in the bytes that are read of a frame, which start this far below its pointer.
const BELOW: u64 = 64;
/// In an entry frame: the pointer of the exit frame through which the C++ that called it was called.
const LAST_EXIT: u64 = 0;
const BYTECODE_OFFSET: u64 = BELOW - 40;
const BYTECODE: u64 = BELOW - 32;
/// In an exit frame, its stack pointer.
const FUNCTION: u64 = BELOW - 16;
const CONTEXT_OR_TYPE: u64 = BELOW - 8;
const RETURN_ADDRESS: u64 = BELOW + 8;

const ENTRY_FRAMES: u64 = 1 << 1 | 1 << 2;
const MAX_EXIT_FRAME_BYTES: u64 = 256;
const MAX_FRAME_BYTES: u64 = 1 << 20;
/// So much of the stack is searched for an exit frame, when native code has used `rbp` for data.
const MAX_SEARCHED_BYTES: u64 = 64 << 10;
/// Code that makes no frame leaves its return address within so many bytes.
const MAX_FRAMELESS_BYTES: u64 = 128;
const CHUNK_BYTES: u64 = Fields::<128>::BYTES;
/// Where the interpreter keeps the bytecode and its offset, by DWARF number.
const BYTECODE_REGISTER: usize = 12;
const OFFSET_REGISTER: usize = 9;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Walker {
    /// The next frame, or 0 while one is searched for.
    frame: u64,
    /// The address in that frame's code, or 0.
    ip: u64,
    /// No frame lies below.
    floor: u64,
    searched_to: u64,
    /// Not zero from an exit frame or a function's frame up to the next entry frame.
    is_in_javascript: u64,
    /// Not zero once a search has led to a frame.
    is_searched: u64,
    is_first: u64,
    /// Not zero once a definition has found no room, or an object gone.
    is_full: u64,
    /// The last function and code, which a recursion repeats.
    function: u64,
    function_id: u64,
    code_start: u64,
    code_size: u64,
    not_code: u64,
    /// The cache's key for the search for code that is under way.
    search_key: u64,
    /// What the last piece belonged to.
    sent: u64,
    /// The numbers of the script that is being defined.
    source: u64,
    source_size: u64,
    task: Task,
    tasks: Tasks,
    piece: Definition,
    fields: Fields<16>,
    chunk: Fields<128>,
}

impl ChainWalker for Walker {
    type Layout = Layout;

    #[inline(always)]
    fn start(&mut self, _: &Layout, thread: &Thread, _: &mut impl Target) -> Result<(), ChainEnd> {
        let registers = &thread.registers;
        (self.floor, self.searched_to) = (registers[register::SP], 0);
        (self.is_in_javascript, self.is_searched, self.is_full, self.is_first) = (0, 0, 0, 1);
        (self.function, self.code_size, self.not_code, self.sent) = (0, 0, 0, 0);
        self.tasks.clear();
        self.piece = Definition::default();
        self.go_to(registers[register::BP], registers[register::IP], self.floor);
        Ok(())
    }

    #[inline(always)]
    fn step(
        &mut self,
        layout: &Layout,
        thread: &Thread,
        target: &mut impl Target,
    ) -> Result<(), ChainEnd> {
        if !self.tasks.is_empty() {
            self.tasks.pop(&mut self.task);
            match self.task.action {
                action::PROBE => self.probe(layout, thread, target),
                action::FIND_CODE => self.find_code(layout, thread, target),
                _ => self.define(layout, thread, target),
            }
            Ok(())
        } else if self.frame != 0 {
            self.visit_frame(layout, thread, target)
        } else {
            self.search(thread, target)
        }
    }
}

impl Walker {
    #[inline(always)]
    fn go_to(&mut self, frame: u64, ip: u64, lowest: u64) {
        let is_plausible = frame.is_multiple_of(8) && frame.wrapping_sub(lowest) < MAX_FRAME_BYTES;
        (self.frame, self.ip) = (if is_plausible { frame } else { 0 }, ip);
    }

    /// An exit frame holds an address just below itself.
    #[inline(always)]
    fn search(&mut self, thread: &Thread, target: &mut impl Target) -> Result<(), ChainEnd> {
        (self.is_in_javascript, self.is_first) = (0, 0);
        let from = self.searched_to.max(self.floor);
        let start = from - from % CHUNK_BYTES;
        // A thread's own data lies at the top of its stack.
        if from.wrapping_sub(self.floor) > MAX_SEARCHED_BYTES
            || from.wrapping_sub(thread.pointer) < CHUNK_BYTES
            || !target.read(start, &mut self.chunk.0, CHUNK_BYTES)
        {
            return Err(ChainEnd::Complete);
        }
        self.searched_to = start.wrapping_add(CHUNK_BYTES);
        for offset in (0..CHUNK_BYTES / 8).map(|index| 8 * index) {
            let place = start.wrapping_add(offset);
            if place.wrapping_sub(self.chunk.word(offset)) < MAX_EXIT_FRAME_BYTES && place >= from {
                (self.frame, self.ip) = (place.wrapping_add(BELOW - FUNCTION), 0);
                (self.searched_to, self.is_searched) = (place.wrapping_add(8), 1);
                break;
            }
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
        let (frame, ip) = (self.frame, self.ip);
        if !target.read(frame.wrapping_sub(BELOW), &mut self.fields.0, RETURN_ADDRESS + 8) {
            self.frame = 0;
            return Ok(());
        }
        let kind = self.kind_of_frame(layout, thread, target);
        let is_first = core::mem::take(&mut self.is_first) != 0;
        if kind != 0 {
            let flags = if self.is_searched != 0 { kind | entry::SEARCHED } else { kind };
            target.push(Entry { value: frame, position: ip as u32, flags });
            self.report_function(kind, layout, thread, target);
            (self.floor, self.is_in_javascript) = (frame, 1);
        } else if self.is_searched != 0 && self.is_in_javascript == 0 {
            self.frame = 0;
            return Ok(());
        }
        // The leaf may have made no frame, or only a part of one.
        let is_leaf = is_first && kind != entry::EXIT;
        if is_leaf {
            let sp = thread.registers[register::SP];
            let bytes = if kind != 0 { MAX_FRAMELESS_BYTES } else { 16 };
            self.tasks.push(action::PROBE, (0, 0), sp, sp.wrapping_add(bytes));
        }
        if is_leaf || kind != 0 && kind != entry::EXIT && kind != entry::ENTRY {
            self.want_code(ip.wrapping_sub((!is_first).into()), layout, thread);
        }
        if kind != entry::ENTRY {
            let lowest = frame.wrapping_add(16);
            self.go_to(self.fields.word(BELOW), self.fields.word(RETURN_ADDRESS), lowest);
            return Ok(());
        }
        (self.frame, self.ip) = (self.fields.word(LAST_EXIT), 0);
        self.is_in_javascript = 0;
        match self.frame {
            0 if self.is_searched == 0 => Err(ChainEnd::Complete),
            // After a frame that was left over, the search goes on.
            next if next <= frame => {
                self.frame = 0;
                Ok(())
            }
            _ => Ok(()),
        }
    }

    /// 0 for a frame of C++, which may hold anything where V8's have their marks.
    #[inline(always)]
    fn kind_of_frame(&self, layout: &Layout, thread: &Thread, target: &mut impl Target) -> u32 {
        let (mark, function) = (self.fields.word(CONTEXT_OR_TYPE), self.fields.word(FUNCTION));
        // What lies below the stack pointer is yet to be pushed.
        let pushed = self.frame.wrapping_sub(thread.registers[register::SP]);
        let is_in_javascript = self.is_in_javascript != 0;
        if pushed < BELOW - FUNCTION {
            return 0;
        }
        if mark & !126 == 0 {
            let is_among = |types: u64| types >> (mark / 2) & 1 != 0;
            let exit_bytes = self.frame.wrapping_sub(BELOW - FUNCTION).wrapping_sub(function);
            return if is_among(layout.exit_frames) && exit_bytes < MAX_EXIT_FRAME_BYTES {
                entry::EXIT
            } else if is_among(layout.wasm_frames) && (is_in_javascript || is_pointer(function)) {
                entry::WASM
            } else if !is_in_javascript {
                0
            } else if is_among(ENTRY_FRAMES) {
                entry::ENTRY
            } else {
                entry::STUB
            };
        }
        let contexts = layout.first_context_type..=layout.last_context_type;
        let functions = layout.first_function_type..=layout.last_function_type;
        if !is_in_javascript && !contexts.contains(&target.type_of(mark)) {
            return 0;
        }
        if (function != self.function || function == 0)
            && !functions.contains(&target.type_of(function))
        {
            return if is_in_javascript { entry::STUB } else { 0 };
        }
        let is_interpreted = pushed >= BELOW - BYTECODE_OFFSET
            && self.fields.word(BYTECODE_OFFSET) as u32 == 0
            && target.type_of(self.fields.word(BYTECODE)) == layout.bytecode_type;
        if is_interpreted { entry::INTERPRETED } else { entry::COMPILED }
    }

    #[inline(always)]
    fn report_function(
        &mut self,
        kind: u32,
        layout: &Layout,
        thread: &Thread,
        target: &mut impl Target,
    ) {
        if kind != entry::INTERPRETED && kind != entry::COMPILED {
            return target.push(Entry { value: 0, position: 0, flags: 0 });
        }
        // The interpreter saves its offset only when it calls.
        let (registers, bytecode) = (&thread.registers, self.fields.word(BYTECODE));
        let is_leaf = self.floor == registers[register::SP]
            && registers[BYTECODE_REGISTER] == bytecode
            && registers[OFFSET_REGISTER].wrapping_sub(layout.bytecode_data) < MAX_FRAME_BYTES;
        let offset = match is_leaf {
            true => registers[OFFSET_REGISTER],
            false => upper(self.fields.word(BYTECODE_OFFSET)),
        };
        let function = self.fields.word(FUNCTION);
        if function != self.function {
            self.function = function;
            let shared = target.field(function, layout.function_shared);
            self.function_id = self.identify(shared, layout, thread, target);
        }
        let position = match kind {
            entry::INTERPRETED => offset.wrapping_add(1).wrapping_sub(layout.bytecode_data),
            _ => bytecode,
        };
        target.push(Entry::frame(self.function_id, position as u32, 0));
    }
}
