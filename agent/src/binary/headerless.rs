//! Sections that program headers alone lead to, for a file whose section headers are gone.

use std::io::Read;

use object::elf::{self, SectionHeader64};
use object::{LittleEndian as LE, pod};

use super::{Binary, ElfAddress};

const SYMBOL_BYTES: u64 = 24;
/// Of the dynamic section, a hash table, or a segment in which `.eh_frame` is looked for.
const MAX_READ_BYTES: u64 = 16 << 20;

/// The tags and values of the dynamic section.
pub struct Dynamic(Vec<[u64; 2]>);

impl Dynamic {
    pub fn of(binary: &Binary) -> Self {
        let start = binary.segment_address(elf::PT_DYNAMIC);
        let bytes = start.and_then(|start| read(binary, start.0, 16 << 10)).unwrap_or_default();
        let entries = bytes.chunks_exact(16).map(bytemuck::pod_read_unaligned::<[u64; 2]>);
        Self(entries.take_while(|&[tag, _]| tag != 0).collect())
    }

    pub fn get(&self, tag: elf::DynamicTag) -> Option<u64> {
        self.0.iter().find(|[known, _]| *known == tag.0 as u64).map(|&[_, value]| value)
    }
}

/// A header for each section that the loader itself can find.
pub fn sections(binary: &Binary) -> Vec<(&'static str, SectionHeader64<LE>)> {
    let dynamic = Dynamic::of(binary);
    let table = |start, size| dynamic.get(start).zip(dynamic.get(size));
    let symbols = symbol_count(binary, &dynamic).map(|count| count * SYMBOL_BYTES);
    let has_index = binary.segment_address(elf::PT_GNU_EH_FRAME).is_some();
    let extents = [
        (".dynsym", dynamic.get(elf::DT_SYMTAB).zip(symbols)),
        (".dynstr", table(elf::DT_STRTAB, elf::DT_STRSZ)),
        (".rela.dyn", table(elf::DT_RELA, elf::DT_RELASZ)),
        (".eh_frame", if has_index { None } else { find_eh_frame(binary) }),
        // Go's module data.
        (".noptrdata", binary.data().last().map(|data| (data.address, data.size))),
    ];
    let header = |(address, size): (u64, u64)| {
        let stored = binary.loaded_from(ElfAddress(address))?;
        let size = size.min(stored.end - stored.start);
        let words = [u64::from(elf::SHT_PROGBITS.0) << 32, 0, address, stored.start, size, 0, 0, 0];
        Some(*pod::from_bytes(bytemuck::bytes_of(&words)).ok()?.0)
    };
    extents.into_iter().filter_map(|(name, extent)| Some((name, header(extent?)?))).collect()
}

fn read(binary: &Binary, address: u64, size: u64) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    let part = binary.stream_at(ElfAddress(address))?;
    part.take(size.min(MAX_READ_BYTES)).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}

fn words(binary: &Binary, address: u64, count: u64) -> Option<Vec<u32>> {
    Some(
        read(binary, address, 4 * count)?
            .chunks_exact(4)
            .map(bytemuck::pod_read_unaligned)
            .collect(),
    )
}

/// Only the hash tables tell how long the symbol table is.
fn symbol_count(binary: &Binary, dynamic: &Dynamic) -> Option<u64> {
    if let Some(table) = dynamic.get(elf::DT_HASH) {
        return Some((*words(binary, table, 2)?.get(1)?).into());
    }
    let table = dynamic.get(elf::DT_GNU_HASH)?;
    let [buckets, first_hashed, filter_words] =
        words(binary, table, 3)?.first_chunk()?.map(u64::from);
    let buckets_at = table.checked_add(16 + 8 * filter_words)?;
    let last_chain = u64::from(words(binary, buckets_at, buckets)?.into_iter().max()?);
    let chain_at = buckets_at.checked_add(4 * (buckets + last_chain.checked_sub(first_hashed)?))?;
    let length = words(binary, chain_at, 1024)?.iter().position(|hash| hash & 1 != 0)?;
    Some(last_chain + length as u64 + 1)
}

/// A static program may have no index of its `.eh_frame`. The section starts with the entry that
/// every x86-64 assembler writes, and each entry's length leads to the next.
fn find_eh_frame(binary: &Binary) -> Option<(u64, u64)> {
    const AFTER_LENGTH: &[u8] = b"\0\0\0\0\x01zR\0\x01\x78\x10";
    binary.data().chain(binary.code()).take(4).find_map(|segment| {
        // It is among the last sections of its segment.
        let from = segment.address + segment.size.saturating_sub(MAX_READ_BYTES);
        let bytes = read(binary, from, MAX_READ_BYTES)?;
        let starts = memchr::memmem::find_iter(&bytes, AFTER_LENGTH).take(16);
        starts.filter_map(|at| at.checked_sub(4)).find_map(|start| {
            let (mut end, mut entries) = (start, 0);
            while let length @ 1.. = u32::from_le_bytes(*bytes.get(end..)?.first_chunk()?) {
                (end, entries) = (end + 4 + length as usize, entries + 1);
            }
            (entries > 1).then_some((from + start as u64, (end - start) as u64))
        })
    })
}
