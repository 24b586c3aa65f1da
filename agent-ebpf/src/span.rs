//! Reading which trace and span a thread works on, where its process publishes that. The kernel does
//! so for a thread that it samples, and the agent runs the same code on one that stays blocked.

use bytemuck::{Pod, Zeroable};

/// Further labels of a goroutine are not looked at.
const MAX_GO_LABELS: u64 = 32;
/// In Go's `g`, where it has been since labels came.
const G_M: u64 = 48;

/// Where one process publishes its spans.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct SpanSource {
    /// It points to a thread context, or to Go's `g`.
    pub variable: ThreadLocal,
    pub format: u32,
    /// Comes back with the ids, so that the agent knows them from those read for an earlier program.
    pub serial: u32,
    /// Offsets in Go's `m` and `g`.
    pub m_curg: u32,
    pub g_labels: u32,
}

pub mod format {
    /// OpenTelemetry's.
    pub const THREAD_CONTEXT: u32 = 0;
    /// From Go 1.24 on.
    pub const GO_LABEL_LIST: u32 = 1;
    pub const GO_LABEL_MAP: u32 = 2;
}

/// How to find a variable in thread-local storage.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct ThreadLocal {
    pub model: u32,
    /// Of the thread's vector of modules.
    pub dtv_entry_bytes: u32,
    /// The entry of the global offset table that the loader fills in.
    pub slot: u64,
    /// Added to what that gives.
    pub offset: u64,
}

pub mod model {
    /// There is no slot.
    pub const LOCAL_EXEC: u32 = 0;
    /// The slot has an offset from the thread pointer.
    pub const INITIAL_EXEC: u32 = 1;
    /// It has a module's number, and an offset in that module's block.
    pub const DYNAMIC: u32 = 2;
    /// Its second word is as for `INITIAL_EXEC`, or points to what `DYNAMIC` has.
    pub const DESCRIPTOR: u32 = 3;
}

/// Bytes from a thread context, or the text of Go's labels.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct SpanIds {
    /// That of the source. Zero if the other fields mean nothing.
    pub serial: u32,
    pub trace_bytes: u16,
    pub span_bytes: u16,
    pub trace: [u64; 5],
    pub span: [u64; 3],
}

pub trait UserMemory: Sized {
    /// Fills the first `bytes` of `into`, or fails.
    fn read<const N: usize>(&mut self, address: u64, into: &mut [u64; N], bytes: u64)
    -> Option<()>;

    #[inline(always)]
    fn words<const N: usize>(&mut self, address: u64) -> Option<[u64; N]> {
        let mut words = [0; N];
        self.read(address, &mut words, 8 * N as u64).map(|()| words)
    }

    /// The kernel loops in its own way.
    fn read_go_labels(&mut self, labels: GoLabels, count: u32, ids: &mut SpanIds) {
        (0..count).try_for_each(|index| labels.read(index, self, ids));
    }

    /// None if it is null, since a read that faults is slow.
    #[inline(always)]
    fn pointer(&mut self, base: u64, offset: u64) -> Option<u64> {
        self.words(base.wrapping_add(offset)).map(|[word]| word).filter(|&word| word != 0)
    }
}

impl ThreadLocal {
    #[inline(always)]
    fn address(&self, thread_pointer: u64, memory: &mut impl UserMemory) -> Option<u64> {
        let word = match self.model {
            model::LOCAL_EXEC => return Some(thread_pointer.wrapping_add(self.offset)),
            model::DYNAMIC => self.slot,
            model::DESCRIPTOR => memory.pointer(self.slot, 8)?,
            _ => memory.pointer(self.slot, 0)?,
        };
        // Static blocks lie below the thread pointer.
        if (word as i64) < 0 {
            return Some(thread_pointer.wrapping_add(word).wrapping_add(self.offset));
        }
        let ([module, offset], dtv) = (memory.words(word)?, memory.pointer(thread_pointer, 8)?);
        // glibc keeps the vector's length before it, and musl in its first entry.
        let entry_bytes = u64::from(self.dtv_entry_bytes);
        let length =
            memory.pointer(dtv, if entry_bytes == 8 { 0 } else { 16u64.wrapping_neg() })?;
        if module == 0 || module > length {
            return None;
        }
        // It is all ones until the thread first uses the module.
        let block = memory.pointer(dtv, module.wrapping_mul(entry_bytes)).filter(|&it| it != !0)?;
        Some(block.wrapping_add(offset).wrapping_add(self.offset))
    }
}

impl SpanSource {
    /// Leaves `ids.serial` as it is unless it has found some.
    #[inline(always)]
    pub fn read(
        &self,
        thread_pointer: u64,
        memory: &mut impl UserMemory,
        ids: &mut SpanIds,
    ) -> Option<()> {
        let variable = self.variable.address(thread_pointer, memory)?;
        let value = memory.pointer(variable, 0)?;
        (ids.trace_bytes, ids.span_bytes) = (0, 0);
        match self.format {
            format::THREAD_CONTEXT => read_thread_context(value, memory, ids)?,
            _ => self.read_go_labels(value, memory, ids)?,
        }
        ids.serial = self.serial;
        Some(())
    }

    #[inline(always)]
    fn read_go_labels(
        &self,
        g: u64,
        memory: &mut impl UserMemory,
        ids: &mut SpanIds,
    ) -> Option<()> {
        // On the system stack, as in the allocator or in C, `g` is not the goroutine that is served.
        let m = memory.pointer(g, G_M)?;
        let goroutine = memory.pointer(m, self.m_curg.into())?;
        let labels = memory.pointer(goroutine, self.g_labels.into())?;
        let is_map = self.format == format::GO_LABEL_MAP;
        let [first, count] = if is_map {
            let map = memory.pointer(labels, 0)?;
            let [_, flags, buckets] = memory.words(map)?;
            [buckets.wrapping_add(8), 8 << (flags >> 8 & 15)]
        } else {
            memory.words(labels)?
        };
        let labels = GoLabels { first, is_map: is_map.into() };
        memory.read_go_labels(labels, count.min(MAX_GO_LABELS) as u32, ids);
        Some(())
    }
}

#[derive(Clone, Copy)]
pub struct GoLabels {
    first: u64,
    is_map: u64,
}

impl GoLabels {
    #[inline(always)]
    pub fn read(self, index: u32, memory: &mut impl UserMemory, ids: &mut SpanIds) -> Option<()> {
        /// Eight hashes, eight keys, eight values and a link.
        const BUCKET_BYTES: u64 = 272;
        let index = u64::from(index);
        let (key, to_value) = match self.is_map {
            0 => (index * 32, 16),
            _ => (index / 8 * BUCKET_BYTES + index % 8 * 16, 128),
        };
        let key = self.first.wrapping_add(key);
        read_go_label(key, key.wrapping_add(to_value), memory, ids)
    }
}

#[inline(always)]
fn read_thread_context(record: u64, memory: &mut impl UserMemory, ids: &mut SpanIds) -> Option<()> {
    let mut words = [0; 4];
    memory.read(record, &mut words, 25)?;
    let [trace_high, trace_low, span, is_valid] = words;
    (ids.trace[0], ids.trace[1], ids.span[0]) = (trace_high, trace_low, span);
    (ids.trace_bytes, ids.span_bytes) = (16, 8);
    (is_valid == 1 && trace_high | trace_low | span != 0).then_some(())
}

/// `key` and `value` are the addresses of Go strings. A value that does not fit is left out.
#[inline(always)]
fn read_go_label(
    key: u64,
    value: u64,
    memory: &mut impl UserMemory,
    ids: &mut SpanIds,
) -> Option<()> {
    const TRACE_ID: u64 = u64::from_le_bytes(*b"trace_id");
    const SPAN_ID: u64 = u64::from_le_bytes(*b"span_id\0");
    let ([text, length @ (7 | 8)], mut name) = (memory.words(key)?, [0]) else { return Some(()) };
    memory.read(text, &mut name, length)?;
    match (name, memory.words(value)?) {
        ([TRACE_ID], [text, length @ 1..=40]) => {
            memory.read(text, &mut ids.trace, length)?;
            ids.trace_bytes = length as u16;
        }
        ([SPAN_ID], [text, length @ 1..=24]) => {
            memory.read(text, &mut ids.span, length)?;
            ids.span_bytes = length as u16;
        }
        _ => {}
    }
    Some(())
}
