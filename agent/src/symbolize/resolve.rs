//! One binary's addresses to frames, from the best source that knows each.

use std::cell::LazyCell;
use std::sync::Arc;

use iced_x86::{Decoder, DecoderOptions};

use super::budgets::Budgets;
use super::demangle::demangle;
use super::symbol_cache::{Detail, Frame, Mangling, SymbolCache};
use super::symbols::{self, Table};
use super::{dwarf, plt};
use crate::binary::{Binary, BuildId, DebugFiles, ElfAddress, GoLines};
use crate::budget::MemoryBudget;
use crate::limits::binaries::MAX_NAME_BYTES;
use crate::unwind_info::FunctionBounds;

/// More of Go's tables than this are not held.
const KEPT_GO_BYTES: usize = 1 << 20;

/// A binary with the files that describe it.
pub struct DebugInfo {
    binary: Arc<Binary>,
    /// The binary itself, if it was not stripped.
    debug: Option<Arc<Binary>>,
    supplement: Option<Binary>,
}

impl DebugInfo {
    pub fn find(binary: &Arc<Binary>, files: Option<&DebugFiles>) -> Self {
        let debug = match binary.has_dwarf() {
            true => Some(binary.clone()),
            false => files.and_then(|files| files.find(binary)).map(Arc::new),
        };
        let supplement = debug.as_ref().and_then(|debug| files?.find_supplement(debug));
        Self { binary: binary.clone(), debug, supplement }
    }

    /// Grows as debug files turn up.
    pub fn completeness(&self) -> u8 {
        [self.debug.is_some(), self.has_dwarf(), self.supplement.is_some()]
            .map(u8::from)
            .iter()
            .sum()
    }

    pub fn has_dwarf(&self) -> bool {
        self.debug.as_ref().is_some_and(|debug| debug.has_dwarf())
    }

    pub fn is_compressed(&self) -> bool {
        let entries = self.debug.as_ref().and_then(|debug| debug.section(".debug_info"));
        entries.is_some_and(|section| section.is_compressed())
    }

    pub fn is_complete(&self) -> bool {
        self.has_dwarf() && self.missing_id().is_none()
    }

    /// The id of a file that would tell more.
    pub fn missing_id(&self) -> Option<BuildId> {
        match &self.debug {
            Some(debug) if debug.has_dwarf() => {
                DebugFiles::supplement_id(debug).filter(|_| self.supplement.is_none())
            }
            _ => self.binary.build_id().cloned(),
        }
    }

    /// Names the sorted `addresses`. DWARF and Go's tables are read only with `budgets`.
    /// Other names may take `room` bytes, past which addresses stay unnamed.
    pub fn resolve(
        &self,
        addresses: &[u64],
        budgets: Option<&Budgets>,
        room: usize,
        cache: &mut SymbolCache,
    ) {
        let (binary, debug) = (&*self.binary, self.debug.as_deref());
        budgets.and_then(|budgets| from_go(binary, addresses, budgets, cache));
        from_stubs(binary, debug.unwrap_or(binary), &cache.lacking(addresses), room, cache);

        let addresses = cache.lacking(addresses);
        let bounds = LazyCell::new(|| FunctionBounds::of(binary));
        let function_start = |address| bounds.around(ElfAddress(address)).map(|code| code.start);
        let held = MemoryBudget::new(room);
        let symbols = self.symbols(&addresses, &function_start, &held);
        let name_of = |position: usize| match &symbols[position] {
            Some(symbol) => (String::from(&**symbol), Detail::Name),
            None => {
                let start = function_start(addresses[position]).unwrap_or(addresses[position]);
                (format!("{}+{start:#x}", file_name(binary)), Detail::Offset)
            }
        };

        if let Some((debug, budgets)) =
            debug.filter(|_| self.has_dwarf() && !addresses.is_empty()).zip(budgets)
        {
            let files = dwarf::Files { binary, debug, supplement: self.supplement.as_ref() };
            dwarf::find(&files, &addresses, budgets, &mut |position, frames| {
                // The symbol is what callers know it by, and GCC gives local C++ functions their
                // full name only there.
                let (outer_name, detail) = name_of(position);
                let mut frames: smallvec::SmallVec<[Frame; 8]> = frames.iter().copied().collect();
                let outer = frames.last_mut().expect("a covered address has a frame");
                let is_named = detail == Detail::Name || !outer.function.is_empty();
                if detail == Detail::Name || !is_named {
                    outer.function = &outer_name;
                }
                frames.retain(|frame| !frame.function.is_empty());
                if is_named {
                    add_lines(cache, addresses[position], &frames, Mangling::Mangled, budgets);
                }
            });
        }
        let full = cache.bytes() + room;
        for (position, &address) in addresses.iter().enumerate() {
            let was_left_out = symbols[position].is_none() && held.is_exceeded();
            if !cache.has(address) && cache.bytes() < full && !was_left_out {
                let (name, detail) = name_of(position);
                let mangling =
                    if detail == Detail::Name { Mangling::Mangled } else { Mangling::Plain };
                cache.add_name(address, &name, mangling, detail);
            }
        }
    }

    fn symbols(
        &self,
        addresses: &[u64],
        function_start: &dyn Fn(u64) -> Option<u64>,
        held: &MemoryBudget,
    ) -> Vec<Option<Arc<str>>> {
        let mut names: Vec<Option<Arc<str>>> = vec![None; addresses.len()];
        let mut read = |file: &Binary, table| {
            let mut last: Arc<str> = "".into();
            symbols::find(file, table, addresses, function_start, &mut |position, name| {
                if *last != *name {
                    let Some(()) = held.take(name.len()) else { return };
                    last = name.into();
                }
                names[position].get_or_insert_with(|| last.clone());
            })
        };
        let full = [Some(&self.binary), self.debug.as_ref()];
        if full.into_iter().flatten().find_map(|file| read(file, Table::Full)).is_none() {
            read(&self.binary, Table::Dynamic);
            if let Some(mini) =
                addresses.first().and_then(|_| DebugFiles::mini_debug_info(&self.binary))
            {
                read(&mini, Table::Full);
            }
        }
        if self.binary.root().is_none() {
            name_jump_targets(&self.binary, addresses, function_start, &mut names);
        }
        names
    }
}

fn file_name(binary: &Binary) -> std::borrow::Cow<'_, str> {
    binary.path().file_name().unwrap_or_default().to_string_lossy()
}

fn add_lines(
    cache: &mut SymbolCache,
    address: u64,
    frames: &[Frame],
    mangling: Mangling,
    budgets: &Budgets,
) {
    let before = cache.bytes();
    if !budgets.memory.is_exceeded() {
        cache.add(address, frames, mangling, Detail::Lines);
        let _ = budgets.memory.take(cache.bytes() - before);
    }
}

fn from_go(
    binary: &Binary,
    addresses: &[u64],
    budgets: &Budgets,
    cache: &mut SymbolCache,
) -> Option<()> {
    let mut lines = GoLines::of(binary)?;
    for &address in addresses {
        budgets.check()?;
        let found = lines.frames_at(ElfAddress(address));
        let frames = found.iter().map(|frame| Frame {
            function: &frame.function,
            file: &frame.file,
            md5: None,
            line: frame.line,
            column: 0,
            start_line: frame.start_line,
        });
        let frames: Vec<_> = frames.filter(|frame| !frame.function.is_empty()).collect();
        if !frames.is_empty() {
            add_lines(cache, address, &frames, Mangling::Plain, budgets);
        }
        if lines.table.releasable_bytes() > KEPT_GO_BYTES {
            lines.table.release();
        }
    }
    Some(())
}

fn from_stubs(
    binary: &Binary,
    symbols: &Binary,
    addresses: &[u64],
    room: usize,
    cache: &mut SymbolCache,
) {
    let stubs = plt::stubs(binary);
    let is_in_stub = |address: &u64| stubs.iter().any(|stubs| stubs.contains(address));
    let addresses: Vec<u64> =
        addresses.iter().copied().filter(is_in_stub).take(room / MAX_NAME_BYTES).collect();
    for (&address, target) in addresses.iter().zip(plt::targets(binary, symbols, &addresses)) {
        let target =
            target.map_or_else(|| file_name(binary).into_owned(), |name| demangle(&name).into());
        cache.add_name(address, &format!("{target}@plt"), Mangling::Plain, Detail::Name);
    }
}

/// The vDSO's exported functions are mere jumps to ones that have no symbol.
fn name_jump_targets(
    binary: &Binary,
    addresses: &[u64],
    function_start: &dyn Fn(u64) -> Option<u64>,
    names: &mut [Option<Arc<str>>],
) {
    let exported = symbols::starts(binary, Table::Dynamic);
    symbols::find(binary, Table::Dynamic, &exported, function_start, &mut |position, name| {
        let (start, mut buffer) = (exported[position], [0; 32]);
        let code = binary.read(ElfAddress(start), &mut buffer);
        let mut instructions = Decoder::with_ip(64, code, start, DecoderOptions::NONE).into_iter();
        let branch = instructions.find(|found| found.flow_control() != iced_x86::FlowControl::Next);
        let Some(jump) = branch.filter(|branch| branch.is_jmp_short_or_near()) else { return };
        for (&address, known) in addresses.iter().zip(&mut *names) {
            if known.is_none() && function_start(address) == Some(jump.near_branch_target()) {
                *known = Some(name.into());
            }
        }
    });
}
