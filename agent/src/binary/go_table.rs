//! Go's `pclntab`, which even a stripped Go program keeps: functions, frame sizes, lines and
//! inlining. The layouts of Go 1.18 and later are read.

use std::ops::Range;

use gimli::{Reader, Result};

use super::{Binary, Bytes, ElfAddress, Section, go_module};
use crate::limits::binaries::{MAX_FDE_BYTES, MAX_INLINE_DEPTH};

const GO_1_18: u32 = 0xffff_fff0;
const GO_1_20: u32 = 0xffff_fff1;

fn is_magic(word: u32) -> bool {
    [GO_1_18, GO_1_20].contains(&word)
}

pub struct GoTable {
    section: Section,
    has_start_lines: bool,
    functions: usize,
    text_start: u64,
    /// Offsets of the tables within the section.
    names: usize,
    units: usize,
    files: usize,
    pc_values: usize,
    index: usize,
    /// What the functions' data, their inlining trees among it, is counted from.
    function_data: Option<Section>,
}

pub struct GoFunction {
    pub addresses: Range<u64>,
    /// The runtime's own tracebacks end here.
    pub is_top_frame: bool,
    /// It sets the stack pointer in a way that its frame sizes do not tell.
    pub writes_sp: bool,
    name: u32,
    frame_sizes: u32,
    files: u32,
    lines: u32,
    unit: u32,
    start_line: u32,
    inline_indexes: u32,
    inline_tree: Option<u32>,
}

pub struct GoFrame {
    pub function: String,
    pub file: String,
    pub line: u32,
    pub start_line: u32,
}

impl GoTable {
    pub fn of(binary: &Binary) -> Option<Self> {
        let names = [".gopclntab", ".data.rel.ro.gopclntab"];
        let section = (names.iter().find_map(|name| binary.section(name)))
            .or_else(|| binary.section_at(go_module::find_table(binary, is_magic)?))?;
        let mut header = section.bytes();
        let magic = header.read_u32().ok().filter(|&magic| is_magic(magic))?;
        header.skip(4).ok()?;
        let mut words = [0; 8];
        for word in &mut words {
            *word = header.read_u64().ok()? as usize;
        }
        let [functions, _, text_start, names, units, files, pc_values, index] = words;
        if words[3..].iter().any(|&offset| offset > section.len()) || functions > section.len() / 8
        {
            return None;
        }
        let has_start_lines = magic == GO_1_20;
        let module = go_module::find(binary, section.address, names as u64, has_start_lines);
        let text_start = (module.as_ref().map(|module| module.text))
            .or(Some(text_start as u64).filter(|&start| start != 0))
            .or_else(|| Some(binary.section_addresses(".text")?.start))?;
        let function_data = module.and_then(|module| binary.section_at(module.function_data));
        Some(Self {
            section,
            has_start_lines,
            functions,
            text_start,
            names,
            units,
            files,
            pc_values,
            index,
            function_data,
        })
    }

    pub fn releasable_bytes(&self) -> usize {
        self.function_data.iter().chain([&self.section]).map(Section::releasable_bytes).sum()
    }

    pub fn release(&mut self) {
        self.function_data.iter_mut().chain([&mut self.section]).for_each(Section::release);
    }

    fn at(&self, table: usize, offset: usize) -> Result<Bytes<'_>> {
        self.section.bytes().from(table + offset)
    }

    fn start_of(&self, position: usize) -> Option<u64> {
        let offset = self.at(self.index, position * 8).ok()?.read_u32().ok()?;
        self.text_start.checked_add(offset.into())
    }

    /// The functions that overlap `addresses`, in order.
    pub fn functions_in(&self, addresses: Range<u64>) -> impl Iterator<Item = GoFunction> {
        let starts_below =
            |at: u32| self.start_of(at as usize).is_some_and(|s| s <= addresses.start);
        let first = rootward_ebpf::tables::last_where::<32>(0, self.functions as u32, starts_below);
        (first as usize..self.functions)
            .take((addresses.end - addresses.start) as usize + 1)
            .map_while(|position| self.function(position))
            // Out of order, many could each span all of the addresses.
            .take_while(|function| function.addresses.start <= function.addresses.end)
            .take_while(move |function| function.addresses.start < addresses.end)
            .filter(move |function| function.addresses.end > addresses.start)
    }

    fn function(&self, position: usize) -> Option<GoFunction> {
        const INLINE_INDEX_TABLE: u32 = 2;
        const INLINE_TREE_DATA: u8 = 3;
        let offset = self.at(self.index, position * 8 + 4).ok()?.read_u32().ok()?;
        let record = self.at(self.index, offset as usize).ok()?;
        let field = |index: usize| record.from(index * 4).ok()?.read_u32().ok();
        let (start_line, last) = if self.has_start_lines { (field(9)?, 10) } else { (0, 9) };
        let [_, flags, _, data_count] = field(last)?.to_le_bytes();
        let table_count = field(7)?;
        let inline_indexes = (table_count > INLINE_INDEX_TABLE)
            .then(|| field(last + 1 + INLINE_INDEX_TABLE as usize));
        let inline_tree = (data_count > INLINE_TREE_DATA)
            .then(|| field(last + 1 + table_count as usize + usize::from(INLINE_TREE_DATA)));
        Some(GoFunction {
            addresses: self.start_of(position)?..self.start_of(position + 1)?,
            is_top_frame: flags & 1 != 0,
            writes_sp: flags & 2 != 0,
            name: field(1)?,
            frame_sizes: field(4)?,
            files: field(5)?,
            lines: field(6)?,
            unit: field(8)?,
            start_line,
            inline_indexes: inline_indexes.flatten().unwrap_or(0),
            inline_tree: inline_tree.flatten().filter(|&offset| offset != u32::MAX),
        })
    }

    pub fn name(&self, function: &GoFunction) -> String {
        self.name_at(function.name).unwrap_or_default()
    }

    fn name_at(&self, offset: u32) -> Option<String> {
        self.section.bytes().text_at(self.names + offset as usize).ok()
    }

    /// How far the stack pointer is below the return address, throughout the function.
    pub fn frame_sizes(&self, function: &GoFunction) -> impl Iterator<Item = (Range<u64>, i32)> {
        self.values(function.frame_sizes, function.addresses.start)
    }

    /// Decodes pairs of varints: a zigzag change of the value, then how many bytes it holds for.
    fn values(&self, table: u32, start: u64) -> impl Iterator<Item = (Range<u64>, i32)> {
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

    fn value_at(&self, function: &GoFunction, table: u32, address: u64) -> Option<u32> {
        let mut values = self.values(table, function.addresses.start);
        values.find(|(span, _)| address < span.end)?.1.try_into().ok()
    }

    fn file_at(&self, function: &GoFunction, address: u64) -> Option<String> {
        let number =
            function.unit.checked_add(self.value_at(function, function.files, address)?)?;
        let offset = self.at(self.units, number as usize * 4).ok()?.read_u32().ok()?;
        self.section.bytes().text_at(self.files + offset as usize).ok()
    }

    /// The name, call site and first line of the innermost call that is inlined at `address`.
    fn inlined_call(&self, function: &GoFunction, address: u64) -> Option<(String, u64, u32)> {
        let (size, name_field) = if self.has_start_lines { (16, 1) } else { (20, 3) };
        let index = self.value_at(function, function.inline_indexes, address)? as usize;
        let call = self.function_data.as_ref()?.bytes();
        let call = call.from(function.inline_tree? as usize + index * size).ok()?;
        let field = |index: usize| call.from(index * 4).ok()?.read_u32().ok();
        let site = function.addresses.start.checked_add(field(name_field + 1)?.into())?;
        let start_line = if self.has_start_lines { field(3)? } else { 0 };
        Some((self.name_at(field(name_field)?)?, site, start_line))
    }

    /// Innermost first. Empty outside Go's code.
    pub fn frames_at(&self, ElfAddress(mut address): ElfAddress) -> Vec<GoFrame> {
        let mut frames = Vec::new();
        let Some(function) = self.functions_in(address..address.saturating_add(1)).next() else {
            return frames;
        };
        loop {
            let file = self.file_at(&function, address).unwrap_or_default();
            let line = self.value_at(&function, function.lines, address).unwrap_or(0);
            match self.inlined_call(&function, address) {
                Some((name, site, start_line)) if frames.len() < MAX_INLINE_DEPTH => {
                    frames.push(GoFrame { function: name, file, line, start_line });
                    address = site;
                }
                _ => {
                    let start_line = function.start_line;
                    frames.push(GoFrame { function: self.name(&function), file, line, start_line });
                    return frames;
                }
            }
        }
    }
}
