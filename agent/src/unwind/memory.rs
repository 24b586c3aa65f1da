//! Where the unwinder reads a stack, and generated code, from.

use std::cell::LazyCell;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use foldhash::HashMap;
use rootward_ebpf::PAGE_BYTES;
use rootward_ebpf::record::{PageCopy, UserStack};

use super::Truncation;
use crate::process::{DataFiles, LiveMemory};

pub trait Memory {
    fn page(&mut self, start: u64) -> Result<&[u8; PAGE_BYTES as usize], Truncation>;

    /// As [`LiveMemory::lacks_page`].
    fn lacks_page(&mut self, _start: u64) -> bool {
        false
    }

    fn word(&mut self, address: u64) -> Result<u64, Truncation> {
        let offset = address % PAGE_BYTES;
        let bytes = self.page(address - offset)?[offset as usize..].first_chunk();
        bytes.map(|bytes| u64::from_le_bytes(*bytes)).ok_or(Truncation::BadUnwindInfo)
    }

    /// False unless all of `into` could be read.
    fn fill(&mut self, mut address: u64, mut into: &mut [u8]) -> bool {
        while !into.is_empty() {
            let offset = address % PAGE_BYTES;
            let Ok(page) = self.page(address - offset) else { return false };
            let rest = &page[offset as usize..];
            let (filled, unfilled) = into.split_at_mut(into.len().min(rest.len()));
            filled.copy_from_slice(&rest[..filled.len()]);
            (address, into) = (address.wrapping_add(filled.len() as u64), unfilled);
        }
        true
    }
}

/// Keeps the pages that one sample has needed, since its reads go back and forth between a few.
pub struct PageCache<M> {
    memory: M,
    /// They stand in for the pages that the process lacks.
    pub files: Option<Arc<DataFiles>>,
    pages: HashMap<u64, Box<[u8; PAGE_BYTES as usize]>>,
}

impl<M> PageCache<M> {
    const MAX_PAGES: usize = 64;

    pub fn new(memory: M) -> Self {
        Self { memory, files: None, pages: HashMap::default() }
    }
}

impl<M: Memory> Memory for PageCache<M> {
    fn page(&mut self, start: u64) -> Result<&[u8; PAGE_BYTES as usize], Truncation> {
        if self.pages.len() >= Self::MAX_PAGES {
            self.pages.clear();
        }
        Ok(match self.pages.entry(start) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(vacant) => {
                let page = self.memory.page(start).map(|page| Box::new(*page)).or_else(|why| {
                    let files = self.files.as_ref();
                    let files = files.filter(|it| it.holds(start) && self.memory.lacks_page(start));
                    files.and_then(|files| files.page(start)).map(Box::new).ok_or(why)
                });
                vacant.insert(page?)
            }
        })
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

/// The stack that a thread was on, and the other one that we asked the kernel for.
#[derive(Default)]
pub struct CopiedStacks<'a> {
    stacks: [CopiedStack<'a>; 2],
    pub has_read_other: bool,
    /// The last page that neither had.
    pub missed: Option<u64>,
}

impl<'a> CopiedStacks<'a> {
    pub fn new(stack: &UserStack, pages: &'a [PageCopy]) -> Self {
        let (own, other) = pages.split_at(pages.len().saturating_sub(stack.other_pages as usize));
        let stacks = [(stack.copy_start, own), (stack.other_start, other)];
        Self {
            stacks: stacks.map(|(start, pages)| CopiedStack { start, pages }),
            ..Self::default()
        }
    }
}

impl Memory for CopiedStacks<'_> {
    fn page(&mut self, start: u64) -> Result<&[u8; PAGE_BYTES as usize], Truncation> {
        let [own, other] = &mut self.stacks;
        match own.page(start) {
            Err(Truncation::CopyBudget) => {}
            found => return found,
        }
        let found = other.page(start);
        self.has_read_other |= found.is_ok();
        if found == Err(Truncation::CopyBudget) {
            self.missed = Some(start);
        }
        found
    }
}

/// Memory that is opened only if it is needed.
impl<M: Memory, F: FnOnce() -> Option<M>> Memory for LazyCell<Option<M>, F> {
    fn page(&mut self, start: u64) -> Result<&[u8; PAGE_BYTES as usize], Truncation> {
        self.as_mut().ok_or(Truncation::NotResident)?.page(start)
    }

    fn lacks_page(&mut self, start: u64) -> bool {
        self.as_mut().is_some_and(|memory| memory.lacks_page(start))
    }
}

impl Memory for LiveMemory {
    fn page(&mut self, start: u64) -> Result<&[u8; PAGE_BYTES as usize], Truncation> {
        self.resident_page(start).ok_or(Truncation::NotResident)
    }

    fn lacks_page(&mut self, start: u64) -> bool {
        Self::lacks_page(self, start)
    }
}
