//! Go's `pclntab`, which even a stripped Go program keeps: its functions, and the values that go
//! with each of their instructions. All four layouts since Go 1.2 are read.

use std::ops::Range;

use gimli::{Reader, Result};

use super::go_module::{self, Module};
use super::{Binary, Bytes, Section};
use crate::limits::binaries::MAX_FDE_BYTES;

/// By the first version that has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Layout {
    Go2,
    Go16,
    Go18,
    Go20,
}

impl Layout {
    fn of(magic: u32) -> Option<Self> {
        match magic {
            0xffff_fffb => Some(Self::Go2),
            0xffff_fffa => Some(Self::Go16),
            0xffff_fff0 => Some(Self::Go18),
            0xffff_fff1 => Some(Self::Go20),
            _ => None,
        }
    }

    /// Addresses became offsets of half the size in Go 1.18.
    fn address_bytes(self) -> usize {
        if self < Self::Go18 { 8 } else { 4 }
    }
}

/// Before Go 1.17 functions have no flags, and the runtime knows these by name.
const TOP_FRAMES: [&str; 3] = ["runtime.goexit", "runtime.rt0_go", "runtime.gogo"];
const STACK_SWITCHERS: [&str; 12] = [
    "runtime.mcall",
    "runtime.morestack",
    "runtime.clone",
    "runtime.systemstack",
    "runtime.onM",
    "runtime.asmcgocall",
    "runtime.cgocallback",
    "runtime.cgocallback_gofunc",
    "runtime.nanotime",
    "runtime.nanotime1",
    "runtime.walltime",
    "runtime.walltime1",
];

pub struct GoTable {
    section: Section,
    pub(super) layout: Layout,
    pub(super) module: Option<Module>,
    functions: usize,
    text_start: u64,
    /// Offsets of the tables within the section.
    names: usize,
    units: usize,
    files: usize,
    pc_values: usize,
    index: usize,
    /// What the index counts the offsets of functions' records from.
    records: usize,
}

pub struct GoFunction {
    pub addresses: Range<u64>,
    /// The runtime's own tracebacks end here.
    pub is_top_frame: bool,
    /// It sets the stack pointer in a way that its frame sizes do not tell.
    pub writes_sp: bool,
    pub(super) files: u32,
    pub(super) lines: u32,
    pub(super) start_line: u32,
    name: u32,
    frame_sizes: u32,
    unit: u32,
    /// Where the list of its other tables is in the section. That of its data follows.
    tables: usize,
    table_count: u32,
    data_count: u8,
}

impl GoTable {
    pub fn of(binary: &Binary) -> Option<Self> {
        let (names, is_magic) =
            ([".gopclntab", ".data.rel.ro.gopclntab"], |word| Layout::of(word).is_some());
        // The section may be there and empty.
        let named = names.iter().filter_map(|name| binary.section(name)).find(|it| it.len() > 0);
        let section =
            named.or_else(|| binary.section_at(go_module::find_table(binary, is_magic)?))?;
        let mut header = section.bytes();
        let layout = Layout::of(header.read_u32().ok()?)?;
        header.skip(4).ok()?;
        let mut words = [0; 8];
        for word in &mut words {
            *word = header.read_u64().ok()? as usize;
        }
        let functions = Some(words[0]).filter(|&count| count <= section.len() / 8)?;
        let offsets = match layout {
            Layout::Go2 => {
                let files = section.bytes().from(24 + 16 * functions).ok()?.read_u32().ok()?;
                [0, files as usize, 0, 0, 16]
            }
            Layout::Go16 => *words[2..].first_chunk()?,
            Layout::Go18 | Layout::Go20 => *words[3..].first_chunk()?,
        };
        let [names, units, files, pc_values, index] =
            Some(offsets).filter(|all| all.iter().all(|&offset| offset <= section.len()))?;
        let has_module = layout >= Layout::Go18;
        let mut table = Self {
            module: has_module
                .then(|| Module::find(binary, section.address, names as u64))
                .flatten(),
            section,
            layout,
            functions,
            text_start: 0,
            names,
            units,
            files,
            pc_values,
            index,
            records: if layout == Layout::Go2 { 0 } else { index },
        };
        table.text_start = table.find_text(binary, words[2] as u64)?;
        Some(table)
    }

    /// A wrong start would give every address another function's name, so none is guessed.
    fn find_text(&self, binary: &Binary, in_header: u64) -> Option<u64> {
        let offsets = self.start_of(0)?..self.start_of(self.functions)?;
        let fits = |&start: &u64| {
            let ends = [offsets.start, offsets.end.wrapping_sub(1)];
            ends.iter().all(|&offset| binary.is_code(start.wrapping_add(offset)))
        };
        if self.layout < Layout::Go18 {
            return Some(0).filter(fits);
        }
        let in_module = self.module.iter().flat_map(|module| module.text(offsets.clone()));
        // A C linker puts other code before Go's, which makes the section longer.
        let is_all_go = |text: &Range<u64>| (text.end - text.start).abs_diff(offsets.end) < 64;
        let section = binary.section_addresses(".text").filter(is_all_go).map(|text| text.start);
        in_module.chain([in_header]).chain(section).filter(|&start| start != 0).find(fits)
    }

    pub fn releasable_bytes(&self) -> usize {
        self.section.releasable_bytes()
    }

    pub fn release(&mut self) {
        self.section.release();
    }

    fn at(&self, table: usize, offset: usize) -> Result<Bytes<'_>> {
        self.section.bytes().from(table.saturating_add(offset))
    }

    /// A word that is as wide as an address is in this layout.
    fn word(&self, table: usize, position: usize) -> Option<u64> {
        let width = self.layout.address_bytes();
        self.at(table, position * width).ok()?.read_uint(width).ok()
    }

    fn start_of(&self, position: usize) -> Option<u64> {
        self.text_start.checked_add(self.word(self.index, 2 * position)?)
    }

    /// The functions that overlap `addresses`, in order.
    pub fn functions_in(&self, addresses: Range<u64>) -> impl Iterator<Item = GoFunction> {
        let starts_below =
            |at: u32| self.start_of(at as usize).is_some_and(|s| s <= addresses.start);
        let first = rootward_ebpf::tables::last_where::<32>(0, self.functions as u32, starts_below);
        (first as usize..self.functions)
            .take(((addresses.end - addresses.start) as usize).saturating_add(1))
            .map_while(|position| self.function(position))
            // Out of order, many could each span all of the addresses.
            .take_while(|function| function.addresses.start <= function.addresses.end)
            .take_while(move |function| function.addresses.start < addresses.end)
            .filter(move |function| function.addresses.end > addresses.start)
    }

    fn function(&self, position: usize) -> Option<GoFunction> {
        let offset = self.word(self.index, 2 * position + 1)? as usize;
        let record = self.records.checked_add(offset)?;
        // A record repeats where its function starts, which shows that this is one.
        if self.word(record, 0)? != self.word(self.index, 2 * position)? {
            return None;
        }
        let fields = record + self.layout.address_bytes();
        let field = |index: usize| self.at(fields, index * 4).ok()?.read_u32().ok();
        let (unit, start_line, last) = match self.layout {
            Layout::Go2 => (0, 0, 7),
            Layout::Go16 | Layout::Go18 => (field(7)?, 0, 8),
            Layout::Go20 => (field(7)?, field(8)?, 9),
        };
        let [kind, flags, _, data_count] = field(last)?.to_le_bytes();
        let name = field(0)?;
        let known = (self.layout < Layout::Go18).then(|| self.name_at(name)).flatten();
        let is_among = |names: &[&str]| known.as_deref().is_some_and(|it| names.contains(&it));
        Some(GoFunction {
            addresses: self.start_of(position)?..self.start_of(position + 1)?,
            is_top_frame: flags & 1 != 0 || is_among(&TOP_FRAMES),
            writes_sp: flags & 2 != 0 || is_among(&STACK_SWITCHERS),
            name,
            frame_sizes: field(3)?,
            files: field(4)?,
            lines: field(5)?,
            unit,
            start_line,
            tables: fields + 4 * (last + 1),
            table_count: field(6)?,
            // Before Go 1.12 the count has the whole field.
            data_count: if data_count == 0 && self.layout == Layout::Go2 {
                kind
            } else {
                data_count
            },
        })
    }

    /// One of the function's `PCDATA` tables.
    pub(super) fn table(&self, function: &GoFunction, number: u32) -> Option<u32> {
        let table = self.at(function.tables, 4 * number as usize).ok()?.read_u32().ok();
        table.filter(|&table| number < function.table_count && table != 0)
    }

    /// One of its `FUNCDATA`: an address, or since Go 1.18 an offset.
    pub(super) fn data(&self, function: &GoFunction, number: u8) -> Option<u64> {
        let list = function.tables + 4 * function.table_count as usize;
        let (list, none) = match self.layout < Layout::Go18 {
            true => (list.next_multiple_of(8), 0),
            false => (list, u32::MAX.into()),
        };
        let data = self.word(list, number.into())?;
        (number < function.data_count && data != none).then_some(data)
    }

    pub fn name(&self, function: &GoFunction) -> String {
        self.name_at(function.name).unwrap_or_default()
    }

    pub(super) fn name_at(&self, offset: u32) -> Option<String> {
        self.section.bytes().text_at(self.names + offset as usize).ok()
    }

    /// Whether a name starts there. Before Go 1.16 they lie among other things, and this cannot tell.
    pub(super) fn starts_name(&self, offset: u32) -> bool {
        let before = |offset: u32| self.at(self.names, offset as usize).ok()?.read_u8().ok();
        self.layout == Layout::Go2 || offset.checked_sub(1).is_none_or(|at| before(at) == Some(0))
    }

    pub(super) fn file(&self, function: &GoFunction, number: u32) -> Option<String> {
        let number = function.unit.checked_add(number)?;
        let offset = self.at(self.units, number as usize * 4).ok()?.read_u32().ok()?;
        self.section.bytes().text_at(self.files + offset as usize).ok()
    }

    /// How far the stack pointer is below the return address, throughout the function.
    pub fn frame_sizes(&self, function: &GoFunction) -> impl Iterator<Item = (Range<u64>, i32)> {
        self.values(function.frame_sizes, function.addresses.start)
    }

    /// Decodes pairs of varints: a zigzag change of the value, then how many bytes it holds for.
    pub(super) fn values(&self, table: u32, start: u64) -> impl Iterator<Item = (Range<u64>, i32)> {
        let mut bytes = self.at(self.pc_values, table as usize).ok().filter(|_| table != 0);
        let (mut address, mut value) = (start, -1i32);
        let next = move || {
            let bytes = bytes.as_mut()?;
            let change = bytes.read_uleb128_u32().ok().filter(|&n| n != 0 || address == start)?;
            value = value.wrapping_add((change >> 1) as i32 ^ -((change & 1) as i32));
            let from = address;
            let length = bytes.read_uleb128_u32().ok().filter(|&length| length != 0)?;
            address = address.checked_add(length.into())?;
            Some((from..address, value))
        };
        std::iter::from_fn(next).take(MAX_FDE_BYTES / 2)
    }

    /// None where it is negative.
    pub(super) fn value_at(&self, function: &GoFunction, table: u32, address: u64) -> Option<u32> {
        let mut values = self.values(table, function.addresses.start);
        values.find(|(span, _)| address < span.end)?.1.try_into().ok()
    }
}
