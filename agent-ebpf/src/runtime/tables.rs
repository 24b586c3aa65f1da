//! The tables by which the kernel knows that a process runs a runtime, and which build of it.
//!
//! An entry that leads to a [`Description`] is one word, so that it is never seen half written. It
//! is only a hint: before each walk, the description's [`Signature`] is checked in the process.

use bytemuck::{Pod, Zeroable};

use super::mix;
use crate::PAGE_BYTES;
use crate::record::Image;

pub const MAX_RUNTIMES: usize = 8;
/// The slots of the programs that are loaded on demand. The first are the runtimes', by number.
pub const SPAN_READER: u32 = MAX_RUNTIMES as u32;
pub const JIT_WALKER: u32 = SPAN_READER + 1;
pub const PROGRAM_SLOTS: usize = JIT_WALKER as usize + 1;
pub const DESCRIPTION_SLOTS: u32 = 1 << 9;
pub const EXECUTABLE_SLOTS: u32 = 1 << 12;
pub const INSTANCE_SLOTS: u32 = 1 << 12;
/// Each has two entries. A function takes one or two, and so does a thread.
pub const CACHE_BUCKETS: u32 = 1 << 14;

pub type LayoutWords = [u64; 48];

/// One executable with one build of a runtime, which may be that executable or a library.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct Description {
    /// The runtime's number, which is its program's place among the walkers.
    pub runtime: u64,
    /// The address in the executable that the kernel notes as `mm->start_code`.
    pub code_start: u64,
    /// Where in the executable the loader leaves the address of its `r_debug`. 0 if the runtime is
    /// in the executable itself.
    pub loader_list: u64,
    /// The address of the library's dynamic section, by which it is found in that list.
    pub library_dynamic: u64,
    pub signature: Signature,
    pub layout: LayoutWords,
}

/// Two addresses in the runtime's binary, of which the first holds the second once it is loaded. The
/// first must be in a page that the runtime writes to, since a forked child has only those at hand.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct Signature {
    pub address: u64,
    pub points_to: u64,
}

#[inline(always)]
pub fn process_key(pid: u32, image: &Image) -> u64 {
    mix(mix(mix(1, pid.into()), image.start_time), image.exec_count)
}

/// A file as both `stat` and the kernel's inode give it. overlayfs may change the high bits of an
/// inode's number, and the two disagree on its device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ExecutableKey(u64);

impl ExecutableKey {
    #[inline(always)]
    pub fn new(inode: u32, size: u64) -> Self {
        Self(mix(mix(1, inode.into()), size) | 1 << 63)
    }

    /// An entry is in this slot or the next.
    #[inline(always)]
    pub fn first_slot(self) -> u32 {
        self.0 as u32 % (EXECUTABLE_SLOTS / 2) * 2
    }

    pub fn entry(self, description: u32) -> u64 {
        self.0 & !u64::from(DESCRIPTION_SLOTS - 1) | u64::from(description)
    }

    #[inline(always)]
    pub fn description_in(self, entry: u64) -> Option<u32> {
        ((entry ^ self.0) < DESCRIPTION_SLOTS.into()).then_some(entry as u32 % DESCRIPTION_SLOTS)
    }
}

/// A runtime as one process has loaded it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Instance {
    pub description: u32,
    pub bias: u64,
}

impl Instance {
    const TAG_SHIFT: u32 = 44;

    #[inline(always)]
    pub fn slot(process_key: u64) -> u32 {
        process_key as u32 % INSTANCE_SLOTS
    }

    #[inline(always)]
    fn tag(process_key: u64) -> u64 {
        process_key >> Self::TAG_SHIFT | 1
    }

    #[inline(always)]
    pub fn entry(self, process_key: u64) -> u64 {
        let place = self.bias / PAGE_BYTES * u64::from(DESCRIPTION_SLOTS);
        Self::tag(process_key) << Self::TAG_SHIFT | place | u64::from(self.description)
    }

    #[inline(always)]
    pub fn in_entry(entry: u64, process_key: u64) -> Option<Self> {
        let (place, slots) = (entry % (1 << Self::TAG_SHIFT), u64::from(DESCRIPTION_SLOTS));
        let instance =
            Self { description: (place % slots) as u32, bias: place / slots * PAGE_BYTES };
        (entry >> Self::TAG_SHIFT == Self::tag(process_key)).then_some(instance)
    }
}
