//! Strings, noted where they are met and read later in order of offset.

use std::collections::BTreeMap;

use gimli::{AttributeValue, SectionId, UnitRef};

use super::Budgets;
use super::file::{DwarfFile, Part};
use crate::binary::Bytes;
use crate::profile::{StringId, Strings};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Text {
    #[default]
    Absent,
    Read(StringId),
    /// In the `.debug_str` of this file.
    At(Part, usize),
}

impl Text {
    pub fn or(self, other: Self) -> Self {
        if self == Self::Absent { other } else { self }
    }
}

#[derive(Default)]
pub struct Texts {
    strings: Strings,
    noted: BTreeMap<(Part, usize), Option<StringId>>,
}

impl Texts {
    pub fn note(
        &mut self,
        unit: UnitRef<Bytes>,
        part: Part,
        value: Option<AttributeValue<Bytes>>,
        budgets: &Budgets,
    ) -> Text {
        let value = value.and_then(|value| match value {
            AttributeValue::DebugStrOffsetsIndex(index) => {
                unit.string_offset(index).ok().map(AttributeValue::DebugStrRef)
            }
            other => Some(other),
        });
        match value {
            // A split file is closed as soon as its unit has been read.
            Some(AttributeValue::DebugStrRef(offset)) if part == Part::Split => {
                self.keep(*gimli::Section::reader(&unit.dwarf.debug_str), offset.0, budgets)
            }
            value => self.note_value(unit.dwarf, part, value, budgets),
        }
    }

    /// For values that need no unit, as in a line table.
    pub fn note_value(
        &mut self,
        dwarf: &gimli::Dwarf<Bytes>,
        part: Part,
        value: Option<AttributeValue<Bytes>>,
        budgets: &Budgets,
    ) -> Text {
        let place = match value {
            Some(AttributeValue::DebugStrRef(offset)) => (part, offset.0),
            Some(AttributeValue::DebugStrRefSup(offset)) => (Part::Supplement, offset.0),
            Some(AttributeValue::String(bytes)) => return self.keep(bytes, 0, budgets),
            Some(AttributeValue::DebugLineStrRef(offset)) => {
                return self.keep(
                    *gimli::Section::reader(&dwarf.debug_line_str),
                    offset.0,
                    budgets,
                );
            }
            _ => return Text::Absent,
        };
        self.noted.entry(place).or_default();
        Text::At(place.0, place.1)
    }

    fn keep(&mut self, bytes: Bytes, offset: usize, budgets: &Budgets) -> Text {
        intern(&mut self.strings, bytes, offset, budgets).map_or(Text::Absent, Text::Read)
    }

    /// Reads those that lie in `file`.
    pub fn read(&mut self, file: &mut DwarfFile, budgets: &Budgets) -> Option<()> {
        let in_file = self.noted.range_mut((file.part, 0)..=(file.part, usize::MAX));
        for (&(_, offset), text) in in_file.filter(|(_, text)| text.is_none()) {
            budgets.spend(64)?;
            file.move_to(SectionId::DebugStr, offset);
            *text = intern(&mut self.strings, file.bytes(SectionId::DebugStr), offset, budgets);
        }
        Some(())
    }

    /// Empty if it could not be read.
    pub fn get(&self, text: Text) -> &str {
        let id = match text {
            Text::Absent => None,
            Text::Read(id) => Some(id),
            Text::At(part, offset) => self.noted[&(part, offset)],
        };
        &self.strings[id.unwrap_or_default()]
    }
}

fn intern(
    strings: &mut Strings,
    bytes: Bytes,
    offset: usize,
    budgets: &Budgets,
) -> Option<StringId> {
    let text = bytes.text_at(offset).ok()?;
    strings.find(&text).or_else(|| {
        // Twice, for the room that the table grows into.
        budgets.memory.take(2 * text.len())?;
        Some(strings.intern(&text))
    })
}
