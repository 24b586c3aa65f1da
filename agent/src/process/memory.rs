//! A process's memory as it is now. A thread's stack stands still only while it is off the CPU.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use rootward_ebpf::PAGE_BYTES;

pub type Page = [u8; PAGE_BYTES as usize];

/// Bits of an entry in `pagemap`.
const PRESENT: u64 = 1 << 63;
const SWAPPED: u64 = 1 << 62;

pub struct LiveMemory {
    memory: File,
    page_map: File,
    loaded: Option<u64>,
    bytes: Box<Page>,
}

impl LiveMemory {
    pub fn of_thread(tid: u32) -> io::Result<Self> {
        let open = |name| File::open(format!("/proc/{tid}/{name}"));
        let bytes = bytemuck::zeroed_box();
        Ok(Self { memory: open("mem")?, page_map: open("pagemap")?, loaded: None, bytes })
    }

    /// Faulting a page in could wait for ever, on a file system that the process serves.
    pub fn resident_page(&mut self, start: u64) -> Option<&Page> {
        if self.loaded.take() != Some(start) {
            (self.entry(start)? & PRESENT != 0).then_some(())?;
            self.memory.read_exact_at(&mut self.bytes[..], start).ok()?;
        }
        self.loaded = Some(start);
        Some(&self.bytes)
    }

    /// Whether the process has no copy of the page, in memory or in swap.
    pub fn lacks_page(&self, start: u64) -> bool {
        self.entry(start).is_some_and(|entry| entry & (PRESENT | SWAPPED) == 0)
    }

    fn entry(&self, start: u64) -> Option<u64> {
        let mut entry = [0; 8];
        self.page_map.read_exact_at(&mut entry, start / PAGE_BYTES * 8).ok()?;
        Some(u64::from_le_bytes(entry))
    }
}
