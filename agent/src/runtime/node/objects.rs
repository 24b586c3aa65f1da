//! What is kept of V8's scripts, functions and code.

use std::sync::{Arc, OnceLock};

use super::maglev::Calls;
use super::pieces::Pieces;
use super::positions::{Exits, Position, Table};
use super::script::{Characters, LineColumn, Lines, Outline};
use crate::runtime::{ByAddress, Function};

pub struct Script {
    pub path: Box<str>,
    pub characters: Characters,
    /// If the walker sent the source.
    pub outline: Option<Outline>,
    pub line_offset: i32,
    pub lines: OnceLock<Lines>,
}

pub struct JsFunction {
    pub script: Arc<Script>,
    pub name: Option<Box<str>>,
    pub start: u32,
    pub table: Box<[u8]>,
    /// Made when a sample first has it.
    pub described: OnceLock<(ByAddress<Function>, Table<Position>)>,
}

pub struct RawCode {
    pub kind: u64,
    pub pieces: Pieces,
    pub outer: Option<Arc<JsFunction>>,
    pub inlined: Vec<Option<Arc<JsFunction>>>,
    pub decoded: OnceLock<Code>,
}

pub enum Code {
    /// With the offsets of its bytecodes.
    Baseline(Table<i32>),
    Optimized {
        /// None if it has no table, or one that is too large.
        positions: Option<Table<Position>>,
        inlinings: Box<[(Position, Option<u32>)]>,
        exits: Exits,
        calls: Calls,
    },
    RegExp,
    Stub,
}

impl RawCode {
    /// The inlined functions are the first literals.
    pub fn literal(&self, index: u32) -> Option<&Arc<JsFunction>> {
        if (index as usize) < self.pieces.inlined.len() {
            self.inlined(index)
        } else {
            self.outer.as_ref()
        }
    }

    pub fn inlined(&self, index: u32) -> Option<&Arc<JsFunction>> {
        self.inlined.get(index as usize)?.as_ref()
    }
}

impl Script {
    pub fn bytes(&self) -> usize {
        self.outline.as_ref().map_or(0, Outline::bytes) + self.lines.get().map_or(0, Lines::bytes)
    }

    pub fn line(&self, LineColumn(line, _): LineColumn) -> u32 {
        (line + 1).saturating_add_signed(self.line_offset)
    }
}

impl JsFunction {
    /// One that has been moved is defined again.
    pub fn is(&self, other: &Self) -> bool {
        self.start == other.start && self.script.path == other.script.path
    }

    /// One that WebAssembly exports has none.
    pub fn has_positions(&self) -> bool {
        !self.table.is_empty()
    }

    pub fn describe(&self, lines: &Lines) -> Function {
        let place = lines.find(self.start);
        let mapped = lines.map.as_ref().zip(place);
        let own = (&*self.script.path, place.map_or(0, |place| self.script.line(place)));
        let (file, first_line) = mapped.and_then(|(map, place)| map.find(place)).unwrap_or(own);
        // A function starts at its parameters, which its name precedes.
        let original =
            self.name.as_ref().zip(mapped).and_then(|(name, (map, LineColumn(line, column)))| {
                map.name_at(LineColumn(
                    line,
                    column.checked_sub(name.encode_utf16().count() as u32)?,
                ))
            });
        let name =
            match (original.or(self.name.as_deref()), file.rsplit('/').next().unwrap_or(file)) {
                (Some(name), _) => name.into(),
                (None, "") => "(anonymous)".into(),
                (None, file) if first_line == 0 => format!("(anonymous {file})").into(),
                (None, file) => format!("(anonymous {file}:{first_line})").into(),
            };
        Function { name, file: file.into(), first_line, ..Function::default() }
    }
}
