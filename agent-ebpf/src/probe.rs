//! The records and settings of the memory events, and of events that are only counted.

use bytemuck::{Pod, Zeroable};

/// One first touch is sampled for so many bytes of them. A process of 64 MiB then has 512 samples.
pub const BYTES_PER_TOUCH: u64 = 128 << 10;
/// Likewise for uprobes on an allocator. They trap at every call anyway, so they can sample finely.
pub const BYTES_PER_PROBED_BLOCK: u64 = 16 << 10;
/// Counted events in one recording.
pub const MAX_COUNTERS: usize = 4;
/// Threads that share a slot lose a sample only if both are in a fault or in `malloc` at once.
pub const NOTE_SLOTS: u32 = 8192;
/// A probe can be preempted or interrupted, so each CPU has more than one scratch space for them.
pub const SCRATCH_PER_CPU: u32 = 2;

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct ProbeSettings {
    /// Where in the map of scratch spaces those of probes begin.
    pub first_scratch: u32,
    /// On each CPU, so many of a counted event in a tenth of a second are all sampled.
    pub count_burst: u32,
    /// For each counter, the one system call that its tracepoint is wanted for, or [`ANY_SYSCALL`].
    pub syscalls: [u32; MAX_COUNTERS],
    pub offsets: MemoryOffsets,
}

pub const ANY_SYSCALL: u32 = u32::MAX;

/// Positions in the kernel's structures, in bytes.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct MemoryOffsets {
    pub task_signal: u32,
    /// Before Linux 6.2 a thread counts its small pages here, and `rss_stat` is silent. Else 0.
    pub task_anonymous_pages: u32,
    pub signal_live: u32,
    pub signal_oom_mm: u32,
    pub mm_anonymous_pages: u32,
    pub mm_start_brk: u32,
    pub mm_brk: u32,
}

/// Anonymous memory has become resident.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Touch {
    pub start: u64,
    pub bytes: u64,
    pub stands_for: u64,
    /// The process's count of anonymous pages, which lags by a few dozen for each CPU.
    pub resident_pages: u32,
    /// Whether it lies below the program break.
    pub is_in_heap: u32,
}

/// Memory is given back or moved. With no bytes, it only tells the count of pages.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Release {
    pub start: u64,
    pub bytes: u64,
    /// Zero unless `mremap` has moved it.
    pub moved_to: u64,
    /// As in [`Touch`].
    pub resident_pages: u32,
    /// Whether `start` is a new program break, and all of the heap above it goes.
    pub is_break: u32,
}

/// A block of the heap, allocated or freed. Of one that is freed, only the address is known.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Block {
    /// Zero for a block whose `free` will not be reported.
    pub address: u64,
    pub size: u64,
    /// In bytes.
    pub stands_for: u64,
    /// Whether a uprobe on the allocator saw it, rather than a USDT point.
    pub is_probed: u32,
    /// Whether the point is in the library that we gave to a command.
    pub is_preloaded: u32,
}

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Count {
    /// Which of the counted events.
    pub slot: u64,
    pub amount: u64,
}

/// The last thread of a process is exiting. It may be sent more than once.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Exit {
    /// As in [`Touch`], or 0 if the kernel has freed them already.
    pub resident_pages: u32,
    pub is_out_of_memory: u32,
}

/// How an allocator's function takes its arguments. A uprobe's cookie is one of these.
pub mod signature {
    pub const MALLOC: u64 = 0;
    pub const CALLOC: u64 = 1;
    pub const REALLOC: u64 = 2;
    pub const MEMALIGN: u64 = 3;
    pub const POSIX_MEMALIGN: u64 = 4;
    pub const FREE: u64 = 5;
}

/// Where a USDT point has one of its arguments. Its cookie holds three, and above them a number that
/// tells apart two attachments to one file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Argument {
    /// One of the constants here.
    pub mode: u64,
    /// A position in [`crate::arch::saved`].
    pub register: u64,
    /// An offset or a constant.
    pub value: i64,
}

impl Argument {
    pub const CONSTANT: u64 = 0;
    pub const REGISTER: u64 = 1;
    pub const HALF_REGISTER: u64 = 2;
    pub const MEMORY: u64 = 3;
    /// The number of the attachment to the library that we gave to a command.
    pub const PRELOADED: u64 = 0;
    pub const MAX_ATTACHMENT: u64 = 127;
    const BITS: u32 = 19;

    /// None if an argument does not fit.
    pub fn pack(arguments: &[Self], attachment: u64) -> Option<u64> {
        let mut cookie = attachment << (3 * Self::BITS);
        for (argument, position) in arguments.iter().zip(0..3) {
            let bits =
                argument.mode | argument.register << 2 | (argument.value as u64 & 0xfff) << 7;
            cookie |= bits << (position * Self::BITS);
            (Self::unpack(cookie, position) == *argument).then_some(())?;
        }
        Some(cookie)
    }

    #[inline(always)]
    pub fn unpack(cookie: u64, position: u32) -> Self {
        let bits = cookie >> (position * Self::BITS);
        Self { mode: bits & 3, register: bits >> 2 & 31, value: (bits << 45) as i64 >> 52 }
    }

    #[inline(always)]
    pub fn attachment(cookie: u64) -> u64 {
        cookie >> (3 * Self::BITS)
    }
}
