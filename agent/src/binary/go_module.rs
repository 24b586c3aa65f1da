//! What Go keeps in `runtime.moduledata` and not in its `pclntab`. A stripped program has no symbol
//! for it, but it starts with the address of the `pclntab` and that of the function names in there.

use gimli::Reader;

use super::{Binary, ElfAddress, Section};

pub struct Module {
    pub text: u64,
    pub function_data: ElfAddress,
}

const MAX_SEARCHED_WORDS: usize = 2 << 20;
const MAX_CANDIDATES: usize = 1024;

pub fn find(binary: &Binary, table: ElfAddress, names: u64, is_go_1_20: bool) -> Option<Module> {
    let section = holder(binary)?;
    let start = [table.0, table.0.checked_add(names)?];
    let first = pairs(&section).position(|pair| pair == start)?;
    let word = |index: usize| section.bytes().from(index * 8).ok()?.read_u64().ok();
    let function_data = word(first + if is_go_1_20 { 40 } else { 38 })?;
    Some(Module { text: word(first + 22)?, function_data: ElfAddress(function_data) })
}

/// Finds a `pclntab` that has no section of its own, as where a C linker made a position-independent
/// program or a library for Go before 1.26.
pub fn find_table(binary: &Binary, is_magic: impl Fn(u32) -> bool) -> Option<ElfAddress> {
    let section = holder(binary)?;
    // The names follow a header of 72 bytes and its padding.
    let is_close = |&[table, names]: &[u64; 2]| (72..=128).contains(&names.wrapping_sub(table));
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
