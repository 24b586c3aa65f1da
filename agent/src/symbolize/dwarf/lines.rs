//! Files and lines, from the line tables of the units that are hit.

use std::ops::Range;

use foldhash::HashMap;
use gimli::{
    ColumnType, DebugLineOffset, IncompleteLineProgram, LineInstruction, LineRow, Reader, SectionId,
};

use super::calls::Calls;
use super::file::{DwarfFile, PARSED_GROWTH, Part};
use super::place::Place;
use super::texts::{Text, Texts};
use super::{Budgets, Query};
use crate::binary::Bytes;

pub struct Table {
    pub offset: usize,
    /// Where the compiler ran.
    pub folder: Text,
    pub positions: Vec<usize>,
}

pub struct Lines {
    /// For each wanted address, its table's offset and its place.
    places: Vec<(Option<usize>, Place)>,
    /// By table and number, positions in `paths`.
    files: HashMap<(usize, u64), usize>,
    /// Each part is relative to the one before.
    paths: Vec<[Text; 3]>,
    /// For each path.
    checksums: Vec<Option<[u8; 16]>>,
}

impl Lines {
    pub fn read(
        file: &mut DwarfFile,
        mut tables: Vec<Table>,
        query: Query,
        calls: &Calls,
        texts: &mut Texts,
        budgets: &Budgets,
    ) -> Self {
        let places = vec![Default::default(); query.addresses.len()];
        let mut lines =
            Self { places, files: HashMap::default(), paths: Vec::new(), checksums: Vec::new() };
        tables.sort_by_key(|table| table.offset);
        for table in tables.iter().take_while(|_| budgets.check().is_some()) {
            file.move_to(SectionId::DebugLine, table.offset);
            let Some(mut program) = open(file, table.offset, budgets) else { continue };
            let own: Vec<u64> = table.positions.iter().map(|&at| query.addresses[at]).collect();
            let mut unplaced = own.len();
            run(&mut program, Query { addresses: &own, ..query }, budgets, |inside, place| {
                for &position in &table.positions[inside] {
                    let known = &mut lines.places[position].1;
                    if known.file.is_none() {
                        (*known, unplaced) = (place, unplaced - 1);
                    }
                }
                unplaced > 0
            });
            let (dwarf, header) = (file.dwarf(), program.header());
            for &position in &table.positions {
                lines.places[position].0 = Some(table.offset);
                let places =
                    calls.at(position).map(|call| call.site).chain([lines.place(position)]);
                for number in places.filter_map(|place| place.file) {
                    let Some(entry) = header.file(number) else { continue };
                    lines.files.entry((table.offset, number)).or_insert_with(|| {
                        // Folder 0 is the compiler's own.
                        let folder =
                            entry.directory(header).filter(|_| entry.directory_index() != 0);
                        let mut note = |value| texts.note_value(&dwarf, Part::Main, value, budgets);
                        lines.paths.push([
                            table.folder,
                            note(folder),
                            note(Some(entry.path_name())),
                        ]);
                        // An assembler writes zeros for a file whose checksum it was not told.
                        lines.checksums.push(Some(*entry.md5()).filter(|&md5| md5 != [0; 16]));
                        lines.paths.len() - 1
                    });
                }
            }
        }
        lines
    }

    pub fn place(&self, position: usize) -> Place {
        self.places[position].1
    }

    /// A position in [`Self::paths`].
    pub fn file(&self, position: usize, number: Option<u64>) -> Option<usize> {
        self.files.get(&(self.places[position].0?, number?)).copied()
    }

    pub fn md5(&self, file: usize) -> Option<&[u8; 16]> {
        self.checksums[file].as_ref()
    }

    pub fn paths(&self, texts: &Texts, budgets: &Budgets) -> Vec<String> {
        let join = |parts: &[Text; 3]| {
            let path: std::path::PathBuf = parts.iter().map(|&part| texts.get(part)).collect();
            // This drops each `.` but a first. A `..` stays, since it may follow a symlink.
            let path = path.components().collect::<std::path::PathBuf>().display().to_string();
            budgets.memory.take(path.len()).map(|()| path)
        };
        self.paths.iter().map_while(join).collect()
    }
}

fn open<'a>(
    file: &'a DwarfFile,
    offset: usize,
    budgets: &Budgets,
) -> Option<IncompleteLineProgram<Bytes<'a>>> {
    let mut header = file.bytes(SectionId::DebugLine).from(offset).ok()?;
    let (_, format) = header.read_initial_length().ok()?;
    if header.read_u16().ok()? >= 5 {
        header.skip(2).ok()?;
    }
    let parsed_bytes = header.read_length(format).ok()?.saturating_mul(PARSED_GROWTH);
    if parsed_bytes / PARSED_GROWTH > header.len() {
        return None;
    }
    budgets.memory.take(parsed_bytes)?;
    budgets.memory.give_back(parsed_bytes);
    file.dwarf().debug_line.program(DebugLineOffset(offset), 8, None, None).ok()
}

/// Calls `visit` for each row that holds wanted addresses, for as long as it wants more.
fn run(
    program: &mut IncompleteLineProgram<Bytes>,
    query: Query,
    budgets: &Budgets,
    mut visit: impl FnMut(Range<usize>, Place) -> bool,
) -> Option<()> {
    let mut instructions = program.header().instructions();
    let mut row = LineRow::new(program.header());
    let mut previous: Option<LineRow> = None;
    // The first wanted address that the sequence has not passed. None in a dropped function's.
    let mut next_wanted = None;
    let from = |address| {
        let position = query.addresses.partition_point(|&query| query < address);
        query.addresses.get(position).copied()
    };
    while let Some(instruction) = instructions.next_instruction(program.header()).ok()? {
        budgets.spend(1)?;
        // No compiler defines files this way, and each would take memory.
        if matches!(instruction, LineInstruction::DefineFile(_))
            || !row.execute(instruction, program).ok()?
        {
            continue;
        }
        match previous {
            None => next_wanted = from(row.address()).filter(|_| row.address() >= query.code_start),
            Some(previous) if next_wanted.is_some_and(|next| next < row.address()) => {
                let range = gimli::Range { begin: previous.address(), end: row.address() };
                let inside = query.positions_in(range);
                budgets.spend(inside.len())?;
                visit(inside, place_of(&previous)).then_some(())?;
                next_wanted = from(row.address());
            }
            Some(_) => {}
        }
        previous = Some(row).filter(|row| !row.end_sequence());
        row.reset(program.header());
    }
    Some(())
}

fn place_of(row: &LineRow) -> Place {
    let column = match row.column() {
        ColumnType::LeftEdge => 0,
        ColumnType::Column(column) => column.get() as u32,
    };
    let line = row.line().map_or(0, |line| line.get() as u32);
    Place { file: Some(row.file_index()), line, column }
}
