//! Names from a symbol table, which is read once from end to end and never held.

use std::cmp::Reverse;
use std::io::{BufReader, Read};

use crate::binary::Binary;

pub const SYMBOL_BYTES: usize = 24;
const STT_NOTYPE: u8 = 0;
const STT_FUNC: u8 = 2;
const STT_GNU_IFUNC: u8 = 10;
const STB_LOCAL: u8 = 0;
/// So many other names of one function are compared with the best so far.
const MAX_ALIASES: usize = 8;
const KEPT_BYTES: usize = 512 << 10;

#[derive(Clone, Copy)]
pub enum Table {
    Full,
    Dynamic,
}

impl Table {
    /// Those of the symbols and of their names.
    fn sections(self) -> (&'static str, &'static str) {
        match self {
            Self::Full => (".symtab", ".strtab"),
            Self::Dynamic => (".dynsym", ".dynstr"),
        }
    }
}

#[derive(Clone, Copy)]
struct Symbol {
    start: u64,
    size: u64,
    name: u32,
    is_local: bool,
}

/// For each of the sorted `addresses`, the symbol that holds it. A symbol without a size, as
/// assembly has them, only counts if `function_start` says that the function starts there, or says
/// nothing and the table lists every function.
pub fn find(
    file: &Binary,
    table: Table,
    addresses: &[u64],
    function_start: &dyn Fn(u64) -> Option<u64>,
    found: &mut dyn FnMut(usize, &str),
) -> Option<()> {
    addresses.first()?;
    let (symbols, strings) = table.sections();
    let mut strings = file.section(strings)?;
    // Each symbol is noted at the first address at or after its start.
    let mut nearest = vec![smallvec::SmallVec::<[Symbol; 1]>::new(); addresses.len()];
    for symbol in functions(file.stream(symbols)?) {
        let Some(known) = nearest.get_mut(addresses.partition_point(|&at| at < symbol.start))
        else {
            continue;
        };
        match known.first().map(|first| symbol.start.cmp(&first.start)) {
            Some(std::cmp::Ordering::Less) => {}
            Some(std::cmp::Ordering::Equal) if known.len() > MAX_ALIASES => {}
            Some(std::cmp::Ordering::Equal) => known.push(symbol),
            _ => *known = smallvec::smallvec![symbol],
        }
    }
    let is_start = |start, address| {
        function_start(address).map_or(matches!(table, Table::Full), |known| known == start)
    };
    let mut current = None;
    for (index, (&address, aliases)) in addresses.iter().zip(&nearest).enumerate() {
        if let Some(first) = aliases.first() {
            let size = aliases.iter().map(|alias| alias.size).max().unwrap_or(0);
            let named = |alias: &Symbol| {
                let name = strings.bytes().text_at(alias.name as usize).ok()?;
                let underscores = name.bytes().take_while(|&byte| byte == b'_').count();
                Some(((Reverse(alias.size), underscores, alias.is_local, name.len()), name))
            };
            let best = aliases.iter().filter_map(named).min();
            current = best.map(|(_, name)| (first.start, size, name));
            if strings.releasable_bytes() > KEPT_BYTES {
                strings.release();
            }
        }
        if let Some((start, size, name)) = &current
            && !name.is_empty()
            && (address - start < *size || *size == 0 && is_start(*start, address))
        {
            found(index, name);
        }
    }
    Some(())
}

/// Symbols and relocations alike take three words.
pub fn entries(table: impl Read) -> impl Iterator<Item = [u64; 3]> {
    let mut table = BufReader::with_capacity(SYMBOL_BYTES << 11, table);
    std::iter::from_fn(move || {
        let mut entry = [0; SYMBOL_BYTES];
        table.read_exact(&mut entry).ok().map(|()| bytemuck::cast::<_, [u64; 3]>(entry))
    })
}

fn functions(table: impl Read) -> impl Iterator<Item = Symbol> {
    entries(table).filter_map(|[head, start, size]| {
        let (name, info, section) = (head as u32, (head >> 32) as u8, (head >> 48) as u16);
        let is_local = info >> 4 == STB_LOCAL;
        let is_function = match info & 0xf {
            STT_FUNC | STT_GNU_IFUNC => true,
            // A local one is a label within a function.
            STT_NOTYPE => !is_local,
            _ => false,
        };
        (is_function && section != 0).then_some(Symbol { start, size, name, is_local })
    })
}

/// Where the functions start, sorted. For small tables.
pub fn starts(file: &Binary, table: Table) -> Vec<u64> {
    let functions = file.stream(table.sections().0).into_iter().flat_map(functions);
    let starts: std::collections::BTreeSet<_> = functions.map(|symbol| symbol.start).collect();
    starts.into_iter().collect()
}
