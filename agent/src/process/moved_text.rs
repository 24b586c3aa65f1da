//! Code that a program has copied from its file to anonymous memory at the same address, to get
//! huge pages. It is known by comparing the two.

use rootward_ebpf::PAGE_BYTES;

use super::change::MappedFile;
use super::mappings::{Mapping, Mappings};
use super::modules::{Code, Module};
use super::system::System;
use crate::binary::Binary;

const COMPARED_BYTES: usize = 256;
const COMPARED_PLACES: u64 = 8;
/// A file's next segment lies no further from its code, even if both are aligned for huge pages.
pub const MAX_GAP_BYTES: u64 = 4 << 20;

/// A copy in a file may begin with the ELF header, but lacks the later segments.
pub fn may_be_copy(module: &Module) -> bool {
    match &module.code {
        Code::Elf(binary) => {
            binary.segments().any(|segment| segment.offset + segment.size > binary.len())
        }
        Code::Generated => true,
        Code::Unreadable => false,
    }
}

/// The parts of ELF files that `new` covers.
pub fn covered(mappings: &Mappings, new: &MappedFile) -> Vec<Mapping> {
    let of_files =
        mappings.overlapping(new.start..new.end).filter(|old| old.module.binary().is_some());
    of_files.map(|old| old.part(new.start..new.end)).collect()
}

/// Where the code of `binary` lies, as start, end and offset, if `neighbour` is another part of it.
pub fn code_beside(binary: &Binary, neighbour: &MappedFile) -> Vec<(u64, u64, u64)> {
    let page = |at: u64| at - at % PAGE_BYTES;
    let holders = binary
        .segments()
        .filter(|it| (page(it.offset)..it.offset + it.size).contains(&neighbour.offset));
    let biases = holders.map(|it| {
        neighbour
            .start
            .wrapping_sub(neighbour.offset)
            .wrapping_add(it.offset)
            .wrapping_sub(it.address)
    });
    let code = biases.flat_map(|bias| {
        binary.code().filter_map(move |code| {
            let start = code.address.wrapping_add(bias);
            Some((page(start), start.checked_add(code.size)?, page(code.offset)))
        })
    });
    code.collect()
}

/// Whether the process has the file's code where `mapping` says. A few places may be patched.
pub fn is_in_place(mapping: &Mapping, tid: u32, system: &dyn System) -> bool {
    let Some(binary) = mapping.module.binary() else { return false };
    let overlap = binary.code().find_map(|code| {
        let end = mapping.offset.saturating_add(mapping.end - mapping.start);
        Some(code.offset.max(mapping.offset)..end.min(code.offset + code.size))
            .filter(|it| !it.is_empty())
    });
    let Some(offsets) = overlap else { return false };
    let verdicts = (0..COMPARED_PLACES).filter_map(|place| {
        let offset = offsets.start + (offsets.end - offsets.start) / COMPARED_PLACES * place;
        let address = mapping.start + (offset - mapping.offset);
        let mut buffer = [0; COMPARED_BYTES];
        let wanted = binary.read(binary.address_of(mapping.file_offset(address))?, &mut buffer);
        let page = system.page(tid, address - address % PAGE_BYTES)?;
        let pairs = wanted.iter().zip(&page[(address % PAGE_BYTES) as usize..]);
        // Fresh memory is equal to any padding.
        pairs.clone().any(|(&byte, _)| byte != 0).then(|| pairs.clone().all(|(a, b)| a == b))
    });
    verdicts.map(|is_equal| if is_equal { 1 } else { -1 }).sum::<i32>() > 0
}
