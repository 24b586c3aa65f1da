//! What Go keeps in `runtime.moduledata` and not in its `pclntab`. A stripped program has no symbol
//! for it, but it starts with the address of the `pclntab` and that of the function names in there.
//! Its other fields move from one version to the next, so they are told by their values.

use std::io::{BufReader, Read};
use std::ops::Range;

use gimli::Reader;

use super::{Binary, ElfAddress, Section};

const MAX_SEARCHED_WORDS: usize = 2 << 20;
const MAX_CANDIDATES: usize = 1024;
/// Go 1.27 has what we need within 44.
const WORDS: usize = 64;

pub struct Module(Vec<u64>);

impl Module {
    /// `names` is their offset in the table.
    pub fn find(binary: &Binary, table: ElfAddress, names: u64) -> Option<Self> {
        let start = [table.0, table.0.checked_add(names)?];
        Self::stored(binary, start).or_else(|| Self::relocated(binary, start))
    }

    fn stored(binary: &Binary, start: [u64; 2]) -> Option<Self> {
        let section = holder(binary)?;
        let first = pairs(&section).position(|pair| pair == start)?;
        let mut bytes = section.bytes().from(first * 8).ok()?;
        Some(Self(std::iter::from_fn(|| bytes.read_u64().ok()).take(WORDS).collect()))
    }

    /// lld leaves the addresses of a position-independent program to the loader.
    fn relocated(binary: &Binary, start: [u64; 2]) -> Option<Self> {
        let (first, _) = relocations(binary)?.find(|&(_, value)| value == start[0])?;
        let mut words = vec![0; WORDS];
        for (slot, value) in relocations(binary)? {
            if let Some(word) = words.get_mut(slot.wrapping_sub(first) as usize / 8) {
                *word = value;
            }
        }
        words.starts_with(&start).then_some(Self(words))
    }

    /// What the table's offsets into the code count from. `minpc` and `maxpc` are as far apart as
    /// the first and the last of those.
    pub fn text(&self, offsets: Range<u64>) -> impl Iterator<Item = u64> {
        let length = offsets.end.wrapping_sub(offsets.start);
        let bounds = self.0.windows(2).filter(move |pair| pair[1].wrapping_sub(pair[0]) == length);
        bounds.filter_map(move |pair| pair[0].checked_sub(offsets.start))
    }

    /// One of them is `gofunc`, from which the functions' data are counted.
    pub fn addresses(&self) -> impl Iterator<Item = u64> {
        self.0.iter().copied().filter(|&word| word != 0)
    }
}

/// Finds a `pclntab` that has no section of its own, as where a C linker made a position-independent
/// program or a library for Go before 1.26.
pub fn find_table(binary: &Binary, is_magic: impl Fn(u32) -> bool) -> Option<ElfAddress> {
    let section = holder(binary)?;
    // The names follow a header of 64 or 72 bytes and its padding.
    let is_close = |&[table, names]: &[u64; 2]| (64..=128).contains(&names.wrapping_sub(table));
    let candidates = pairs(&section).filter(is_close).take(MAX_CANDIDATES);
    candidates.map(|[table, _]| ElfAddress(table)).find(|&table| {
        let mut magic = [0; 4];
        binary.read(table, &mut magic);
        is_magic(u32::from_le_bytes(magic))
    })
}

fn holder(binary: &Binary) -> Option<Section> {
    binary.section(".go.module").or_else(|| binary.section(".noptrdata"))
}

/// Each word with the next.
fn pairs(section: &Section) -> impl Iterator<Item = [u64; 2]> {
    let mut bytes = section.bytes();
    let mut last = bytes.read_u64().unwrap_or(0);
    let words = std::iter::from_fn(move || bytes.read_u64().ok()).take(MAX_SEARCHED_WORDS);
    words.map(move |word| [std::mem::replace(&mut last, word), word])
}

/// The address of each word that the loader fills in, and its addend.
fn relocations(binary: &Binary) -> Option<impl Iterator<Item = (u64, u64)>> {
    let mut table = BufReader::new(binary.stream(".rela.dyn")?);
    let next = move || {
        let mut entry = [0u64; 3];
        table.read_exact(bytemuck::bytes_of_mut(&mut entry)).ok().map(|()| (entry[0], entry[2]))
    };
    Some(std::iter::from_fn(next).take(MAX_SEARCHED_WORDS))
}
