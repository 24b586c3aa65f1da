//! Where a probe can go: a symbol by its name, or a USDT point.

use std::io::{BufRead, BufReader, Read};

use foldhash::HashMap;
use object::read::elf::NoteIterator;
use object::{LittleEndian as LE, elf, pod};

use super::{Binary, ElfAddress};
use crate::limits::binaries::{MAX_HEADER_BYTES, MAX_NAME_BYTES};
use crate::limits::memory::MAX_PROBE_POINTS;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SymbolKind {
    Function,
    /// Its address is that of the code which chooses the function.
    IndirectFunction,
    Data,
}

#[derive(Clone, Copy, Debug)]
pub struct NamedSymbol {
    /// A position in the names that were asked for.
    pub name: usize,
    pub address: ElfAddress,
    pub kind: SymbolKind,
}

#[derive(Clone, Debug)]
pub struct UsdtPoint {
    pub provider: String,
    pub name: String,
    pub address: ElfAddress,
    /// The program skips the point while this counter is 0.
    pub semaphore: Option<ElfAddress>,
    /// Such as `8@%rdi -4@16(%rsp)`.
    pub arguments: String,
}

impl Binary {
    /// The symbols with one of these names, one for each address, in the order of `names`. A symbol
    /// for which `is_first_name` holds counts as having the first.
    pub fn symbols_named(
        &self,
        names: &[&str],
        is_first_name: impl Fn(&[u8]) -> bool,
    ) -> Vec<NamedSymbol> {
        let mut found = Vec::<NamedSymbol>::new();
        for (symbols, strings) in [(".dynsym", ".dynstr"), (".symtab", ".strtab")] {
            let offsets = self.stream(strings).map(|it| find_names(it, names, &is_first_name));
            let Some(offsets) = offsets.filter(|offsets| !offsets.is_empty()) else { continue };
            let Some(mut table) = self.stream(symbols).map(BufReader::new) else { continue };
            let mut entry = [0; size_of::<elf::Sym64<LE>>()];
            while found.len() <= MAX_PROBE_POINTS && table.read_exact(&mut entry).is_ok() {
                let Ok((symbol, _)) = pod::from_bytes::<elf::Sym64<LE>>(&entry) else { break };
                let kind = match symbol.st_type() {
                    elf::STT_FUNC => SymbolKind::Function,
                    elf::STT_GNU_IFUNC => SymbolKind::IndirectFunction,
                    elf::STT_OBJECT => SymbolKind::Data,
                    _ => continue,
                };
                let address = ElfAddress(symbol.st_value.get(LE));
                if let Some(&name) = offsets.get(&symbol.st_name.get(LE).into())
                    && symbol.st_shndx.get(LE) != elf::SHN_UNDEF
                    && found.iter().all(|known| known.address != address)
                {
                    found.push(NamedSymbol { name, address, kind });
                }
            }
        }
        found.sort_by_key(|symbol| symbol.name);
        found
    }

    pub fn usdt_points(&self) -> Vec<UsdtPoint> {
        let mut bytes = Vec::new();
        let _ = (self.stream(".note.stapsdt"))
            .map(|notes| notes.take(MAX_HEADER_BYTES).read_to_end(&mut bytes));
        let notes = NoteIterator::<elf::FileHeader64<LE>>::new(LE, 4, &bytes).into_iter().flatten();
        let notes = notes.map_while(Result::ok).filter(|note| note.name() == b"stapsdt");
        notes.filter_map(|note| self.usdt_point(note.desc())).collect()
    }

    fn usdt_point(&self, note: &[u8]) -> Option<UsdtPoint> {
        let (words, texts) = note.split_at_checked(24)?;
        let [address, base, semaphore] = bytemuck::pod_read_unaligned::<[u64; 3]>(words);
        // A tool that moves the sections after linking leaves the notes as they were.
        let moved = self.section_addresses(".stapsdt.base").map(|it| it.start.wrapping_sub(base));
        let place = |address: u64| ElfAddress(address.wrapping_add(moved.unwrap_or(0)));
        let mut texts = texts.split(|&byte| byte == 0).map(|it| String::from_utf8_lossy(it).into());
        Some(UsdtPoint {
            provider: texts.next()?,
            name: texts.next()?,
            arguments: texts.next()?,
            address: place(address),
            semaphore: (semaphore != 0).then(|| place(semaphore)),
        })
    }
}

/// Where the names begin in a table of strings. A linker lets one be the tail of another.
fn find_names(
    strings: impl Read,
    names: &[&str],
    is_first_name: impl Fn(&[u8]) -> bool,
) -> HashMap<u64, usize> {
    let mut strings = BufReader::with_capacity(64 << 10, strings);
    let (mut found, mut text, mut start) = (HashMap::default(), Vec::new(), 0);
    while found.len() < 64 * MAX_PROBE_POINTS
        && let Ok(length @ 1..) =
            (&mut strings).take(MAX_NAME_BYTES as u64).read_until(0, &mut text)
    {
        let whole = text.strip_suffix(&[0]).unwrap_or_default();
        if is_first_name(whole) {
            found.insert(start, 0);
        }
        for (position, name) in names.iter().enumerate() {
            if let Some(head) = whole.strip_suffix(name.as_bytes()) {
                found.insert(start + head.len() as u64, position);
            }
        }
        start += length as u64;
        text.clear();
    }
    found
}
