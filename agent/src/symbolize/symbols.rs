//! Names from a symbol table, which is read once from end to end and never held.

use std::cmp::Reverse;
use std::io::{BufReader, Read};

use crate::binary::Binary;

const SYMBOL_BYTES: usize = 24;
const STT_NOTYPE: u8 = 0;
const STT_FUNC: u8 = 2;
const STT_GNU_IFUNC: u8 = 10;
const STB_LOCAL: u8 = 0;
/// So many other names of one function are compared with the best so far.
const MAX_ALIASES: usize = 8;

#[derive(Clone, Copy)]
pub enum Table {
    Full,
    Dynamic,
}

#[derive(Clone, Copy)]
struct Symbol {
    start: u64,
    size: u64,
    name: u32,
    is_local: bool,
}

/// For each of the sorted `addresses`, the symbol that holds it. A symbol without a size, as
/// assembly has them, only counts if `function_start` says that the function starts there.
pub fn find(
    file: &Binary,
    table: Table,
    addresses: &[u64],
    function_start: &dyn Fn(u64) -> Option<u64>,
    found: &mut dyn FnMut(usize, &str),
) -> Option<()> {
    let (symbols, strings) = match table {
        Table::Full => (".symtab", ".strtab"),
        Table::Dynamic => (".dynsym", ".dynstr"),
    };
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
            strings.release();
        }
        if let Some((start, size, name)) = &current
            && !name.is_empty()
            && (address - start < *size || *size == 0 && function_start(address) == Some(*start))
        {
            found(index, name);
        }
    }
    Some(())
}

fn functions(table: impl Read) -> impl Iterator<Item = Symbol> {
    let mut table = BufReader::with_capacity(SYMBOL_BYTES << 11, table);
    let entries = std::iter::from_fn(move || {
        let mut entry = [0; SYMBOL_BYTES];
        table.read_exact(&mut entry).ok().map(|()| bytemuck::cast::<_, [u64; 3]>(entry))
    });
    entries.filter_map(|[head, start, size]| {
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
