//! The two addresses that Go keeps in `runtime.moduledata` and not in its `pclntab`.

use gimli::Reader;

use super::{Binary, ElfAddress};

pub struct Module {
    pub text: u64,
    pub function_data: ElfAddress,
}

const MAX_SEARCHED_WORDS: usize = 2 << 20;

/// A stripped program has no symbol for it, but it starts with the address of the `pclntab` and
/// that of the function names in there.
pub fn find(binary: &Binary, table: ElfAddress, names: u64, is_go_1_20: bool) -> Option<Module> {
    let section = binary.section(".go.module").or_else(|| binary.section(".noptrdata"))?;
    let start = [table.0, table.0.checked_add(names)?];
    let word = |index: usize| section.bytes().from(index * 8).ok()?.read_u64().ok();
    let first = (0..(section.len() / 8).min(MAX_SEARCHED_WORDS))
        .find(|&index| word(index) == Some(start[0]) && word(index + 1) == Some(start[1]))?;
    let function_data = word(first + if is_go_1_20 { 40 } else { 38 })?;
    Some(Module { text: word(first + 22)?, function_data: ElfAddress(function_data) })
}
