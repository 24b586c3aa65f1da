//! A walker's way to the process's memory, and to the ring.

use core::ptr;

use aya_ebpf::bindings::BPF_RB_NO_WAKEUP;
use aya_ebpf::helpers::generated::{bpf_probe_read_user, bpf_ringbuf_output};
use rootward_ebpf::record::Header;
use rootward_ebpf::runtime::Target;
use rootward_ebpf::runtime::message::{
    CHAIN_TAG, ChainEnd, ChainPart, DEFINITION_TAG, Definition, DefinitionHeader, ENTRIES_PER_STEP,
    Entry, MAX_PART_BYTES, MAX_TEXT_BYTES,
};
use rootward_ebpf::runtime::tables::CACHE_BUCKETS;

use super::RUNTIME_CACHE;
use crate::maps::{self, RECORDS, fresh, setting};
use crate::sample::ring_fill;

const ENTRIES_PER_PART: usize = 256;
const MAX_DEFINITION_BYTES: u64 = 3 * MAX_TEXT_BYTES + MAX_PART_BYTES;
/// One sample sends no more definitions than this. The next goes on with the rest.
const DEFINITION_BYTES_PER_SAMPLE: u64 = 256 << 10;

#[repr(C)]
pub struct Output {
    part: ChainPart,
    entries: [Entry; ENTRIES_PER_PART],
    count: u64,
    pub frames: u64,
    defined_bytes: u64,
    /// How much of `definition_bytes` is filled.
    filled: u64,
    definition: DefinitionHeader,
    definition_bytes: [u8; MAX_DEFINITION_BYTES as usize],
}

#[inline(always)]
pub fn read_user<const N: usize>(address: u64, into: &mut [u64; N], bytes: u64) -> bool {
    let bytes = if N == 1 { 8 } else { fresh(&bytes).min(8 * N as u64) };
    // SAFETY: the helper checks the source, and the size is at most the buffer's.
    unsafe { bpf_probe_read_user(into.as_mut_ptr().cast(), bytes as u32, address as _) == 0 }
}

#[inline(always)]
fn send<T>(message: &mut T, bytes: u64) -> bool {
    let (ring, flags) = (maps::raw(&RECORDS), BPF_RB_NO_WAKEUP.into());
    // SAFETY: the verifier checks that so many bytes follow in the same map value.
    unsafe { bpf_ringbuf_output(ring, ptr::from_mut(message).cast(), bytes, flags) == 0 }
}

impl Output {
    #[inline(always)]
    pub fn start(&mut self, runtime: u32, sample: &Header) {
        let (time, tid) = (sample.time, sample.tid);
        self.part = ChainPart { tag: CHAIN_TAG, runtime, time, tid, end: ChainEnd::Continued };
        (self.definition.tag, self.definition.runtime) = (DEFINITION_TAG, runtime);
        (self.count, self.frames, self.defined_bytes) = (0, 0, 0);
    }

    /// Makes room for the entries of another step.
    #[inline(always)]
    pub fn make_room(&mut self) -> Result<(), ChainEnd> {
        let has_room = fresh(&self.count) <= (ENTRIES_PER_PART - ENTRIES_PER_STEP) as u64;
        if has_room || self.flush(ChainEnd::Continued) { Ok(()) } else { Err(ChainEnd::Lost) }
    }

    #[inline(always)]
    pub fn flush(&mut self, end: ChainEnd) -> bool {
        let count = fresh(&self.count).min(ENTRIES_PER_PART as u64);
        (self.part.end, self.count) = (end, 0);
        send(self, size_of::<ChainPart>() as u64 + count * size_of::<Entry>() as u64)
    }

    #[inline(never)]
    fn send_definition(&mut self) -> bool {
        // Like copies of stacks, definitions leave an eighth of the ring to samples.
        if self.defined_bytes > DEFINITION_BYTES_PER_SAMPLE
            || ring_fill() > setting!(ring_bytes) / 8 * 7
        {
            return false;
        }
        self.filled = 0;
        self.copy_part::<0, MAX_TEXT_BYTES>();
        self.copy_part::<1, MAX_TEXT_BYTES>();
        self.copy_part::<2, MAX_TEXT_BYTES>();
        self.copy_part::<3, MAX_PART_BYTES>();
        let bytes =
            size_of::<DefinitionHeader>() as u64 + fresh(&self.filled).min(MAX_DEFINITION_BYTES);
        self.defined_bytes = self.defined_bytes.wrapping_add(bytes);
        send(&mut self.definition, bytes)
    }

    #[inline(always)]
    fn copy_part<const PART: usize, const MAX: u64>(&mut self) {
        let part = &mut self.definition.definition.parts[PART];
        let start = fresh(&self.filled).min(3 * MAX_TEXT_BYTES);
        let bytes = fresh(&u64::from(part.bytes)).min(MAX);
        // SAFETY: the helper checks the source, and the buffer holds the most that all parts can.
        let error = unsafe {
            let place = self.definition_bytes.as_mut_ptr().add(start as usize);
            bpf_probe_read_user(place.cast(), bytes as u32, part.address as _)
        };
        part.bytes = if error == 0 { bytes as u32 } else { 0 };
        self.filled = fresh(&self.filled).wrapping_add(fresh(&part.bytes).into());
    }
}

/// Two entries, the newer first. Each is a value, and then that combined with its key, so that one
/// which two CPUs wrote at once matches no key.
#[inline(always)]
fn bucket(key: u64) -> Option<&'static mut [u64; 4]> {
    maps::value(&RUNTIME_CACHE, (key >> 32) as u32 % CACHE_BUCKETS)
}

impl Target for Output {
    #[inline(always)]
    fn read<const N: usize>(&mut self, address: u64, into: &mut [u64; N], bytes: u64) -> bool {
        read_user(address, into, bytes)
    }

    #[inline(always)]
    fn push(&mut self, entry: Entry) {
        let count = fresh(&self.count);
        self.entries[count as usize % ENTRIES_PER_PART] = entry;
        self.count = count.wrapping_add(1);
        self.frames = self.frames.wrapping_add((entry.flags & Entry::IS_FRAME).into());
    }

    #[inline(always)]
    fn define(&mut self, definition: &Definition) -> bool {
        if self.recall(definition.id) != 0 {
            return true;
        }
        let is_sent = self.send(definition);
        if is_sent {
            self.remember(definition.id, 1);
        }
        is_sent
    }

    #[inline(always)]
    fn send(&mut self, definition: &Definition) -> bool {
        self.definition.definition = *definition;
        self.send_definition()
    }

    #[inline(always)]
    fn recall(&mut self, key: u64) -> u64 {
        let Some(bucket) = bucket(key) else { return 0 };
        let newer = fresh(&bucket[0]);
        if newer ^ fresh(&bucket[1]) == key {
            return newer;
        }
        let older = fresh(&bucket[2]);
        if older ^ fresh(&bucket[3]) == key { older } else { 0 }
    }

    #[inline(always)]
    fn remember(&mut self, key: u64, value: u64) {
        let Some(bucket) = bucket(key) else { return };
        if bucket[0] ^ bucket[1] != key {
            (bucket[2], bucket[3]) = (bucket[0], bucket[1]);
        }
        (bucket[0], bucket[1]) = (value, value ^ key);
    }
}
