//! A section's bytes, read or inflated a page at a time as they are needed.

use std::cell::{OnceCell, RefCell};
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use super::file_part::FilePart;
use super::inflate::Inflater;
use super::{Bytes, ElfAddress};
use crate::budget::MemoryBudget;

pub(super) const PAGE_BYTES: usize = 8 << 10;
/// The table of pages is itself made a group at a time, so that a huge section costs nothing.
const GROUP_PAGES: usize = 256;

type Group = [OnceCell<Box<[u8]>>; GROUP_PAGES];

#[derive(Default)]
pub struct Section {
    pub address: ElfAddress,
    len: usize,
    groups: Vec<OnceCell<Box<Group>>>,
    loaded: RefCell<Vec<usize>>,
    /// A compressed section cannot go back cheaply, so it keeps all that it inflates from here on.
    first_kept: usize,
    origin: Option<Origin>,
    budget: Option<Arc<MemoryBudget>>,
}

enum Origin {
    Plain(FilePart),
    Compressed(RefCell<Inflater>),
}

impl Section {
    pub(super) fn plain(part: FilePart, address: ElfAddress) -> Self {
        Self::new(part.len() as usize, address, Origin::Plain(part))
    }

    pub(super) fn compressed(part: FilePart, method: u32, len: usize) -> Option<Self> {
        let inflater = RefCell::new(Inflater::new(part, method, len)?);
        Some(Self::new(len, ElfAddress(0), Origin::Compressed(inflater)))
    }

    fn new(len: usize, address: ElfAddress, origin: Origin) -> Self {
        let groups = vec![OnceCell::new(); len.div_ceil(PAGE_BYTES * GROUP_PAGES)];
        let (loaded, origin) = (RefCell::default(), Some(origin));
        Self { address, len, groups, loaded, first_kept: 0, origin, budget: None }
    }

    pub(super) fn within(mut self, budget: &Arc<MemoryBudget>) -> Self {
        self.budget = Some(budget.clone());
        self
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn bytes(&self) -> Bytes<'_> {
        Bytes::new(self)
    }

    /// The memory that [`Self::release`] would free.
    pub fn releasable_bytes(&self) -> usize {
        if self.is_compressed() { 0 } else { self.loaded.borrow().len() * PAGE_BYTES }
    }

    pub fn is_compressed(&self) -> bool {
        matches!(self.origin, Some(Origin::Compressed(_)))
    }

    /// Frees what can be read again cheaply.
    pub fn release(&mut self) {
        if !self.is_compressed() {
            self.free_before(usize::MAX);
            self.groups.fill(OnceCell::new());
        }
    }

    /// Says that reading goes on from `offset`, and frees what lies before. With rising offsets,
    /// a compressed section of any size is inflated once, in little memory.
    pub fn move_to(&mut self, offset: usize) {
        let page = offset / PAGE_BYTES;
        if page != self.first_kept {
            self.free_before(if page < self.first_kept { usize::MAX } else { page });
            self.first_kept = page;
        }
    }

    fn free_before(&mut self, end: usize) {
        for index in self.loaded.get_mut().extract_if(.., |index| *index < end) {
            if let Some(group) = self.groups[index / GROUP_PAGES].get_mut() {
                group[index % GROUP_PAGES].take();
            }
            self.budget.iter().for_each(|budget| budget.give_back(PAGE_BYTES));
        }
    }

    fn slot(&self, index: usize) -> Option<&OnceCell<Box<[u8]>>> {
        let group = self.groups.get(index / GROUP_PAGES)?;
        let empty = || Box::new([const { OnceCell::new() }; GROUP_PAGES]);
        Some(&group.get_or_init(empty)[index % GROUP_PAGES])
    }

    /// None past the end or the budget, or if the file is damaged or has shrunk.
    pub(super) fn page(&self, index: usize) -> Option<&[u8]> {
        let page = self.slot(index)?;
        if page.get().is_none() {
            match self.origin.as_ref()? {
                Origin::Plain(FilePart { file, range }) => {
                    self.fill(index, |page, at| file.read_exact_at(page, range.start + at as u64))?;
                }
                Origin::Compressed(inflater) => {
                    let mut inflater = inflater.borrow_mut();
                    let next = inflater.position().div_ceil(PAGE_BYTES);
                    let first = self.first_kept.max(if next <= index { next } else { 0 });
                    for index in first.min(index)..=index {
                        self.fill(index, |page, at| inflater.read_exact_at(page, at))?;
                    }
                }
            }
        }
        page.get().map(|page| &**page)
    }

    fn fill(
        &self,
        index: usize,
        read: impl FnOnce(&mut [u8], usize) -> io::Result<()>,
    ) -> Option<()> {
        let (slot, offset) = (self.slot(index)?, index * PAGE_BYTES);
        if slot.get().is_some() {
            return Some(());
        }
        let mut page = vec![0; PAGE_BYTES.min(self.len.checked_sub(offset)?)];
        read(&mut page, offset).ok()?;
        self.budget.as_ref().map_or(Some(()), |budget| budget.take(PAGE_BYTES))?;
        self.loaded.borrow_mut().push(index);
        slot.set(page.into()).ok()
    }
}

impl Drop for Section {
    fn drop(&mut self) {
        self.free_before(usize::MAX);
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use gimli::Reader;

    use super::*;

    const WORDS: usize = 100 * PAGE_BYTES / 4;

    /// Each word holds its position.
    fn compressed(allowed_pages: usize) -> Section {
        let words: Vec<u32> = (0..WORDS as u32).collect();
        let mut encoder = flate2::write::ZlibEncoder::new(
            tempfile::tempfile().unwrap(),
            flate2::Compression::fast(),
        );
        encoder.write_all(bytemuck::cast_slice(&words)).unwrap();
        let file = encoder.finish().unwrap();
        let part = FilePart { range: 0..file.metadata().unwrap().len(), file: Arc::new(file) };
        let section =
            Section::compressed(part, object::elf::ELFCOMPRESS_ZLIB.0, WORDS * 4).unwrap();
        section.within(&Arc::new(MemoryBudget::new(allowed_pages * PAGE_BYTES)))
    }

    fn word(section: &Section, position: usize) -> Option<usize> {
        Some(section.bytes().from(position * 4).ok()?.read_u32().ok()? as usize)
    }

    #[test]
    fn a_compressed_section_that_is_moved_through_needs_two_pages() {
        let (mut section, mut random) = (compressed(2), fastrand::Rng::with_seed(1));
        for position in (0..20).map(|_| random.usize(..WORDS - 2000)) {
            section.move_to(position * 4);
            assert_eq!(word(&section, position + 2000), Some(position + 2000));
            assert_eq!(word(&section, position), Some(position));
        }
    }

    #[test]
    fn going_back_over_and_over_is_refused() {
        let mut section = compressed(2);
        let mut back_and_forth = [WORDS - 1, 0].into_iter().cycle().take(2000);
        assert!(back_and_forth.any(|position| {
            section.move_to(position * 4);
            word(&section, position).is_none()
        }));
    }

    #[test]
    fn otherwise_it_keeps_what_it_inflates_up_to_the_budget() {
        assert_eq!(word(&compressed(100), WORDS - 1), Some(WORDS - 1));
        assert_eq!(word(&compressed(99), WORDS - 1), None);
    }
}
