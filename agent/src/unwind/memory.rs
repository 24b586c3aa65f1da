//! Where the unwinder reads a stack from.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use rootward_ebpf::PAGE_BYTES;
use rootward_ebpf::record::PageCopy;

use super::Truncation;

pub trait Memory {
    fn page(&mut self, start: u64) -> Result<&[u8; PAGE_BYTES as usize], Truncation>;

    fn word(&mut self, address: u64) -> Result<u64, Truncation> {
        let offset = address % PAGE_BYTES;
        let bytes = self.page(address - offset)?[offset as usize..].first_chunk();
        bytes.map(|bytes| u64::from_le_bytes(*bytes)).ok_or(Truncation::BadUnwindInfo)
    }
}

/// The pages that came with a sample.
#[derive(Default)]
pub struct CopiedStack<'a> {
    pub start: u64,
    pub pages: &'a [PageCopy],
}

impl Memory for CopiedStack<'_> {
    fn page(&mut self, start: u64) -> Result<&[u8; PAGE_BYTES as usize], Truncation> {
        match self.pages.get((start.wrapping_sub(self.start) / PAGE_BYTES) as usize) {
            Some(PageCopy { error: 0, bytes }) => Ok(bytes),
            Some(_) => Err(Truncation::NotResident),
            None => Err(Truncation::CopyBudget),
        }
    }
}

/// The memory of a thread that is off the CPU, and whose stack therefore stands still.
pub struct LiveMemory {
    memory: File,
    page_map: File,
    loaded: Option<u64>,
    bytes: Box<[u8; PAGE_BYTES as usize]>,
}

impl LiveMemory {
    pub fn of_thread(tid: u32) -> io::Result<Self> {
        let open = |name| File::open(format!("/proc/{tid}/{name}"));
        let bytes = bytemuck::zeroed_box();
        Ok(Self { memory: open("mem")?, page_map: open("pagemap")?, loaded: None, bytes })
    }

    fn is_resident(&self, start: u64) -> bool {
        let mut entry = [0; 8];
        self.page_map.read_exact_at(&mut entry, start / PAGE_BYTES * 8).is_ok()
            && u64::from_le_bytes(entry) >> 63 == 1
    }
}

impl Memory for LiveMemory {
    fn page(&mut self, start: u64) -> Result<&[u8; PAGE_BYTES as usize], Truncation> {
        if self.loaded != Some(start) {
            self.loaded = None;
            // Faulting a page in could wait for ever, on a file system that the process serves.
            if !self.is_resident(start) {
                return Err(Truncation::NotResident);
            }
            self.memory
                .read_exact_at(&mut self.bytes[..], start)
                .map_err(|_| Truncation::NotResident)?;
            self.loaded = Some(start);
        }
        Ok(&self.bytes)
    }
}
