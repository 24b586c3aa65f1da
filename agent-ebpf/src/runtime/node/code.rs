//! Finding the code around an address. A function's current code need not be the one that runs, so
//! this searches backwards for the header that precedes the instructions.

use super::define::bytecode_in;
use super::layout::{Heap, field, is_pointer};
use super::message::entry;
use super::tasks::{Task, action};
use super::{CHUNK_BYTES, Layout, Walker};
use crate::arch::{Call, register};
use crate::runtime::message::Entry;
use crate::runtime::{Target, Thread, mix};

const CODE_ALIGNMENT: u64 = 32;
/// The heap's pages are aligned to this. Only the largest code reaches beyond its first.
const HEAP_PAGE_BYTES: u64 = 256 << 10;
/// Remembered for an address that no header precedes, such as a builtin's.
const NO_CODE: u64 = 1;

impl Walker {
    #[inline(always)]
    pub(super) fn want_code(&mut self, address: u64, layout: &Layout, thread: &Thread) {
        let in_binary = address.wrapping_sub(thread.bias).wrapping_sub(layout.text_start);
        if in_binary >= layout.text_bytes
            && address.wrapping_sub(self.code_start) >= self.code_size
            && address != self.not_code
        {
            self.tasks.push(action::FIND_CODE, (address, 0), address, 0);
        }
    }

    /// Looks at one word at the top of the stack.
    #[inline(always)]
    pub(super) fn probe(&mut self, layout: &Layout, thread: &Thread, target: &mut impl Target) {
        let Task { address: place, number: end, .. } = self.task;
        let word = target.word(place).unwrap_or(0);
        // Nothing else that looks like an address is worth a read that may fault.
        let is_address = word >> 32 != 0 && word >> 47 == 0;
        if is_address && target.word(word - 8).and_then(Call::ending).is_some() {
            self.want_code(word - 1, layout, thread);
        }
        // If the leaf is generated code, only its prologue or epilogue has anything to find.
        let is_done = self.code_size != 0 && place > thread.registers[register::SP];
        if place.wrapping_add(8) < end && !is_done {
            self.tasks.push(action::PROBE, (0, 0), place.wrapping_add(8), end);
        }
    }

    /// Searches one chunk of memory.
    #[inline(always)]
    pub(super) fn find_code(&mut self, layout: &Layout, thread: &Thread, target: &mut impl Target) {
        let Task { owner: wanted, address: highest, .. } = self.task;
        if wanted.wrapping_sub(self.code_start) < self.code_size {
            return;
        }
        let start = highest - highest % CHUNK_BYTES;
        self.not_code = wanted;
        if !target.read(start, &mut self.chunk.0, CHUNK_BYTES) {
            if highest != wanted {
                target.remember(self.search_key, NO_CODE);
            }
            return;
        }
        // What precedes a chunk is remembered under its content too, since memory is used again.
        let key = mix(mix(mix(thread.process_key, start), self.chunk.0[0]), self.chunk.0[1]);
        if highest == wanted {
            self.search_key = key;
        }
        let header = self.last_header(start, highest, layout);
        let stream = if header != 0 { header } else { target.recall(key) };
        if stream == NO_CODE || stream == 0 && start.is_multiple_of(HEAP_PAGE_BYTES) {
            if key != self.search_key || stream == 0 {
                target.remember(self.search_key, NO_CODE);
            }
            return;
        }
        let code = if stream != 0 { target.word(stream.wrapping_add(8)).unwrap_or(0) } else { 0 };
        if !is_pointer(code) || target.field(code, field::CODE_STREAM) != stream | 1 {
            // The collector is moving it. To search on would end in remembering that there is none.
            if header != 0 && target.type_of(code) == layout.code_type {
                return;
            }
            let next = if header != 0 { header } else { start };
            if !next.is_multiple_of(HEAP_PAGE_BYTES) {
                self.tasks.push(action::FIND_CODE, (wanted, 0), next.wrapping_sub(1), 0);
            }
            return;
        }
        let (first, size) =
            (stream.wrapping_add(layout.stream_header), target.half(code, layout.code_size));
        if wanted.wrapping_sub(first) >= size {
            return;
        }
        if header != 0 && stream < wanted - wanted % CHUNK_BYTES {
            target.remember(self.search_key, stream);
        }
        (self.code_start, self.code_size) = (first, size);
        target.push(Entry { value: first, position: size as u32, flags: entry::CODE });
        let id = self.identify_code(code, layout, thread, target);
        let bytecode = bytecode_in(target.field(code, layout.code_deopt_data), layout, target);
        target.push(Entry { value: id, position: bytecode as u32, flags: 0 });
    }

    /// What looks like one, or 0: a map or a forwarding address, and then a pointer.
    #[inline(always)]
    fn last_header(&self, start: u64, highest: u64, layout: &Layout) -> u64 {
        let first = layout.stream_header % CODE_ALIGNMENT;
        for index in (0..CHUNK_BYTES / CODE_ALIGNMENT).rev() {
            let offset = first + index * CODE_ALIGNMENT;
            if is_pointer(self.chunk.word(offset + 8))
                && is_pointer(self.chunk.word(offset) | 1)
                && start.wrapping_add(offset) <= highest
            {
                return start.wrapping_add(offset);
            }
        }
        0
    }

    /// Addresses are used again, so the id also has what is particular to this code.
    #[inline(always)]
    fn identify_code(
        &mut self,
        code: u64,
        layout: &Layout,
        thread: &Thread,
        target: &mut impl Target,
    ) -> u64 {
        let kind = target.half(code, layout.code_flags) % 16;
        let data = target.field(code, layout.code_deopt_data);
        let mut id = mix(mix(mix(thread.process_key, self.code_start), self.code_size), kind);
        if kind == layout.baseline_kind {
            let table = target.field(code, layout.code_positions);
            id = mix(mix(id, data), target.field(table, field::ARRAY_DATA));
        } else if kind > layout.baseline_kind && self.has_deopt_data(data, layout, target) {
            id = mix(mix(id, thread.pointer), target.field(data, layout.deopt_optimization_id));
        }
        id |= 1;
        if self.is_new(id, target) {
            self.tasks.push(action::CODE, (id, 0), code, kind);
        }
        id
    }

    /// Code that can never be deoptimized has an empty array.
    #[inline(always)]
    pub(super) fn has_deopt_data(&self, data: u64, layout: &Layout, heap: &mut impl Heap) -> bool {
        is_pointer(data)
            && 8 * (heap.field(data, field::ARRAY_LENGTH) >> 32) > layout.deopt_inlinings
    }
}
