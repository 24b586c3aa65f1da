//! Looking things up in an ELF file: its symbols by name, and its dynamic section.

use std::io::{BufReader, Read};
use std::ops::Range;

use object::elf;

use super::{Binary, ElfAddress};
use crate::limits::runtimes::{MAX_SEARCHED_BYTES, MAX_SYMBOL_TABLE_BYTES};

const SYMBOL_BYTES: u64 = 24;
/// A longer name is none that a runtime looks for.
const MAX_NAME_BYTES: usize = 128;
const MAX_DYNAMIC_ENTRIES: usize = 512;
/// Linkers size the hash table for chains of a few symbols.
const MAX_HASH_CHAIN: u64 = 64;

pub fn word_at(binary: &Binary, address: u64) -> Option<u64> {
    bytes_at(binary, address).map(u64::from_le_bytes)
}

pub fn half_at(binary: &Binary, address: u64) -> Option<u64> {
    bytes_at(binary, address).map(|bytes| u32::from_le_bytes(bytes).into())
}

pub fn bytes_at<const N: usize>(binary: &Binary, address: u64) -> Option<[u8; N]> {
    binary.read(ElfAddress(address), &mut [0; N]).try_into().ok()
}

pub struct Relocation {
    pub address: u64,
    pub kind: elf::RelocationType,
    pub symbol: u64,
    pub addend: u64,
}

pub fn relocations(binary: &Binary) -> impl Iterator<Item = Relocation> {
    let sections = [".rela.dyn", ".rela.plt"].into_iter().filter_map(|name| binary.stream(name));
    sections.flat_map(|section| {
        let mut section = BufReader::new(section.take(MAX_SEARCHED_BYTES));
        std::iter::from_fn(move || {
            let mut words = [0u64; 3];
            section.read_exact(bytemuck::bytes_of_mut(&mut words)).ok()?;
            let [address, info, addend] = words;
            let kind = elf::RelocationType(info as u32);
            Some(Relocation { address, kind, symbol: info >> 32, addend })
        })
    })
}

/// The address in the binary that the word at `address` holds once it is loaded.
pub fn pointer_at(binary: &Binary, address: u64) -> Option<u64> {
    let is_it = |it: &Relocation| it.address == address && it.kind == elf::R_X86_64_RELATIVE;
    let written = word_at(binary, address).filter(|&word| word != 0);
    written.or_else(|| Some(relocations(binary).find(is_it)?.addend))
}

pub struct Dynamic<'a> {
    binary: &'a Binary,
    pub address: u64,
    entries: Vec<[u64; 2]>,
}

impl<'a> Dynamic<'a> {
    pub fn of(binary: &'a Binary) -> Option<Self> {
        let address = binary.section_addresses(".dynamic")?.start;
        let mut bytes = [0; 16 * MAX_DYNAMIC_ENTRIES];
        let entries = binary.read(ElfAddress(address), &mut bytes).chunks_exact(16);
        let entries = entries.map(bytemuck::pod_read_unaligned::<[u64; 2]>);
        Some(Self { binary, address, entries: entries.take_while(|&[tag, _]| tag != 0).collect() })
    }

    fn position(&self, tag: elf::DynamicTag) -> Option<usize> {
        self.entries.iter().position(|&[known, _]| known == tag.0 as u64)
    }

    fn get(&self, tag: elf::DynamicTag) -> Option<u64> {
        Some(self.entries[self.position(tag)?][1])
    }

    /// Where the loader leaves the address of its list of libraries.
    pub fn loader_list(&self) -> Option<u64> {
        Some(self.address.wrapping_add(16 * self.position(elf::DT_DEBUG)? as u64 + 8))
    }

    /// `library` ends with a zero byte.
    pub fn needs<const N: usize>(&self, library: &[u8; N]) -> bool {
        let name = |offset| bytes_at(self.binary, self.get(elf::DT_STRTAB)?.wrapping_add(offset));
        let mut needed = self.entries.iter().filter(|&&[tag, _]| tag == elf::DT_NEEDED.0 as u64);
        needed.any(|&[_, offset]| name(offset) == Some(*library))
    }

    /// The value of a relocation's symbol, unless another binary defines it.
    pub fn own_symbol(&self, index: u64) -> Option<u64> {
        let entry = self.get(elf::DT_SYMTAB)?.wrapping_add(SYMBOL_BYTES * index);
        let is_own = index == 0 || word_at(self.binary, entry)? >> 48 != 0;
        word_at(self.binary, entry.wrapping_add(8)).filter(|_| is_own)
    }

    /// Goes by the name's hash alone, in a few small reads, since every library is asked.
    pub fn may_export(&self, name: &str) -> bool {
        let hash = u64::from(elf::gnu_hash(name.as_bytes()));
        let search = || {
            let table = self.get(elf::DT_GNU_HASH)?;
            let half = |index: u64| half_at(self.binary, table.wrapping_add(4 * index));
            let [buckets, first_hashed, filter_words] =
                bytemuck::cast::<_, [u32; 3]>(bytes_at::<12>(self.binary, table)?).map(u64::from);
            let first_bucket = 4 + 2 * filter_words;
            let first =
                half(first_bucket + hash.checked_rem(buckets)?)?.checked_sub(first_hashed)?;
            for link in first..first + MAX_HASH_CHAIN {
                let found = half(first_bucket + buckets + link)?;
                if found | 1 == hash | 1 || found & 1 != 0 {
                    return Some(found | 1 == hash | 1);
                }
            }
            None
        };
        search() == Some(true)
    }
}

/// The defined symbols of both tables.
pub struct Symbols {
    tables: Vec<(Vec<[u64; 3]>, Vec<u8>)>,
}

pub struct Symbol<'a> {
    pub name: &'a str,
    pub addresses: Range<u64>,
}

impl Symbols {
    pub fn of(binary: &Binary) -> Self {
        let read = |section| {
            let mut bytes = Vec::new();
            binary
                .stream(section)?
                .take(MAX_SYMBOL_TABLE_BYTES + 1)
                .read_to_end(&mut bytes)
                .ok()?;
            (bytes.len() as u64 <= MAX_SYMBOL_TABLE_BYTES).then_some(bytes)
        };
        let table = |(symbols, names)| {
            let symbols = read(symbols)?;
            let symbols =
                symbols.chunks_exact(SYMBOL_BYTES as usize).map(bytemuck::pod_read_unaligned);
            let is_defined = |[head, ..]: &[u64; 3]| head >> 48 != 0;
            Some((symbols.filter(is_defined).collect(), read(names)?))
        };
        let tables = [(".dynsym", ".dynstr"), (".symtab", ".strtab")];
        Self { tables: tables.into_iter().filter_map(table).collect() }
    }

    /// Each with its head word, and the text from its name on.
    fn entries(&self) -> impl Iterator<Item = (u64, &[u8], Range<u64>)> {
        self.tables.iter().flat_map(|(symbols, names)| {
            symbols.iter().map(|&[head, start, size]| {
                let name = names.get(head as u32 as usize..).unwrap_or_default();
                (head, name, start..start.saturating_add(size))
            })
        })
    }

    pub fn find(&self, name: &str) -> Option<Range<u64>> {
        let is_it =
            |text: &[u8]| text.get(name.len()) == Some(&0) && text.starts_with(name.as_bytes());
        self.entries().find(|(_, text, _)| is_it(text)).map(|(.., addresses)| addresses)
    }

    /// Each by the rest of its name. One pass serves those who want many of a large table.
    pub fn starting_with<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = Symbol<'a>> {
        self.entries().filter_map(move |(_, text, addresses)| {
            let text = text.strip_prefix(prefix.as_bytes())?;
            let end = memchr::memchr(0, &text[..text.len().min(MAX_NAME_BYTES)])?;
            Some(Symbol { name: str::from_utf8(&text[..end]).ok()?, addresses })
        })
    }

    pub fn address(&self, name: &str) -> Option<u64> {
        self.find(name).map(|addresses| addresses.start)
    }

    /// A part or copy that the compiler made, such as `f.cold`, has the name of its original.
    pub fn functions(&self) -> impl Iterator<Item = Symbol<'_>> {
        let functions =
            self.entries().filter(|(head, ..)| (head >> 32) as u8 & 0xf == elf::STT_FUNC.0);
        functions.filter_map(|(_, text, addresses)| {
            let end = memchr::memchr2(0, b'.', &text[..text.len().min(MAX_NAME_BYTES)])?;
            Some(Symbol { name: str::from_utf8(&text[..end]).ok()?, addresses })
        })
    }
}
