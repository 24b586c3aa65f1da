//! `puts@plt`: the stubs through which a binary calls other libraries.

use foldhash::HashMap;
use gimli::Reader;
use iced_x86::{Code, Decoder, DecoderOptions};

use super::symbols::{self, SYMBOL_BYTES, Table};
use crate::binary::{Binary, ElfAddress};

const SECTIONS: [&str; 4] = [".plt", ".plt.sec", ".plt.got", ".iplt"];

/// What leads from a stub to its relocation.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Link {
    /// It jumps through this word of the offset table.
    Slot(u64),
    /// It hands the lazy binder this position in `.rela.plt`.
    Position(u64),
}

pub fn stubs(binary: &Binary) -> Vec<std::ops::Range<u64>> {
    SECTIONS.iter().filter_map(|name| binary.section_addresses(name)).collect()
}

/// The function that the stub at each of `addresses` leads to. `symbols` has the full symbol table.
pub fn targets(binary: &Binary, symbols: &Binary, addresses: &[u64]) -> Vec<Option<String>> {
    let links: Vec<_> = addresses.iter().map(|&address| link_at(binary, address)).collect();
    let mut relocations: HashMap<_, _> = links.iter().flatten().map(|&link| (link, None)).collect();
    for name in [".rela.plt", ".rela.dyn", ".rela.iplt"] {
        let Some(table) = binary.stream(name).filter(|_| relocations.values().any(Option::is_none))
        else {
            continue;
        };
        for (position, [slot, info, addend]) in (0..).zip(symbols::entries(table)) {
            let position = (name == ".rela.plt").then_some(Link::Position(position));
            for link in [Link::Slot(slot)].into_iter().chain(position) {
                relocations.entry(link).and_modify(|known| *known = Some((info >> 32, addend)));
            }
        }
    }
    let found = |link: &Option<Link>| relocations[link.as_ref()?];
    // A function that picks its code by the CPU is known only by the address of its chooser.
    let choosers = links.iter().filter_map(found).filter(|&(symbol, _)| symbol == 0);
    let mut choosers: Vec<u64> = choosers.map(|(_, address)| address).collect();
    choosers.sort_unstable();
    let mut chooser_names = HashMap::default();
    for (file, table) in [(symbols, Table::Full), (binary, Table::Dynamic)] {
        symbols::find(file, table, &choosers, &|_| None, &mut |position, name| {
            chooser_names.insert(choosers[position], name.to_owned());
        });
    }
    let name = |(symbol, addend)| match symbol {
        0 => chooser_names.get(&addend).cloned(),
        _ => dynamic_name(binary, symbol as usize),
    };
    links.iter().map(|link| name(found(link)?)).collect()
}

/// A stub's frame is always a leaf, so `address` is the start of an instruction.
fn link_at(binary: &Binary, address: u64) -> Option<Link> {
    let mut buffer = [0; 16];
    let code = binary.read(ElfAddress(address), &mut buffer);
    for instruction in Decoder::with_ip(64, code, address, DecoderOptions::NONE) {
        match instruction.code() {
            Code::Jmp_rm64 => return Some(Link::Slot(instruction.memory_displacement64())),
            Code::Pushq_imm32 => return Some(Link::Position(instruction.immediate32to64() as u64)),
            Code::Endbr64 | Code::Mov_r32_imm32 => {}
            _ => break,
        }
    }
    None
}

fn dynamic_name(binary: &Binary, symbol: usize) -> Option<String> {
    let name =
        binary.section(".dynsym")?.bytes().from(symbol * SYMBOL_BYTES).ok()?.read_u32().ok()?;
    binary.section(".dynstr")?.bytes().text_at(name as usize).ok()
}
