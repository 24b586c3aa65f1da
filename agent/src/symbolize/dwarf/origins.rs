//! Functions' names, which lie at the end of a chain of references from the code's own entry.

use gimli::{AttributeValue, DebuggingInformationEntry, UnitOffset, UnitRef, constants as dw};

use super::Budgets;
use super::file::{DwarfFile, Part};
use super::texts::{Text, Texts};
use crate::binary::Bytes;

/// Concrete, abstract, early (with LTO) and declared make four.
const MAX_REFERENCES: usize = 8;

#[derive(Default)]
struct Origin {
    linkage_name: Text,
    name: Text,
    line: u32,
    /// An entry in another unit that has yet to be read.
    next: Option<(Part, usize)>,
}

#[derive(Default)]
pub struct Origins(Vec<Origin>);

impl Origins {
    pub fn add(
        &mut self,
        unit: UnitRef<Bytes>,
        part: Part,
        entry: &DebuggingInformationEntry<Bytes>,
        texts: &mut Texts,
        budgets: &Budgets,
    ) -> usize {
        let mut origin = Origin::default();
        if let Some(next) = origin.take_from(unit, part, entry, texts, budgets) {
            origin.follow_in_unit(unit, part, next, texts, budgets);
        }
        self.0.push(origin);
        self.0.len() - 1
    }

    /// The name and the first line.
    pub fn describe(&self, origin: usize) -> (Text, u32) {
        let Origin { linkage_name, name, line, .. } = self.0[origin];
        (linkage_name.or(name), line)
    }

    /// Follows the references that lead into other units of `file`.
    pub fn follow(
        &mut self,
        file: &mut DwarfFile,
        texts: &mut Texts,
        budgets: &Budgets,
    ) -> Option<()> {
        let part = file.part;
        for _ in 0..MAX_REFERENCES {
            let pending = self.0.iter_mut().filter_map(|origin| {
                Some((origin.next.take_if(|(into, _)| *into == part)?.1, origin))
            });
            let mut pending: Vec<_> = pending.collect();
            pending.sort_unstable_by_key(|(offset, _)| *offset);
            let mut rest = &mut pending[..];
            while let Some(extent) =
                rest.first().and_then(|(at, _)| file.move_to_unit(*at, budgets))
            {
                budgets.check()?;
                let inside;
                (inside, rest) =
                    rest.split_at_mut(rest.partition_point(|(at, _)| *at < extent.end));
                let dwarf = file.dwarf();
                let Some((unit, _)) = file.unit(&dwarf, extent.start) else { continue };
                for (offset, origin) in inside {
                    let offset = UnitOffset(*offset - extent.start);
                    origin.follow_in_unit(unit.unit_ref(&dwarf), part, offset, texts, budgets);
                }
            }
        }
        Some(())
    }
}

impl Origin {
    fn follow_in_unit(
        &mut self,
        unit: UnitRef<Bytes>,
        part: Part,
        mut offset: UnitOffset,
        texts: &mut Texts,
        budgets: &Budgets,
    ) -> Option<()> {
        for _ in 0..MAX_REFERENCES {
            offset = self.take_from(unit, part, &unit.entry(offset).ok()?, texts, budgets)?;
        }
        None
    }

    /// Takes what it still lacks, and gives the next entry to look at if that is in the same unit.
    fn take_from(
        &mut self,
        unit: UnitRef<Bytes>,
        part: Part,
        entry: &DebuggingInformationEntry<Bytes>,
        texts: &mut Texts,
        budgets: &Budgets,
    ) -> Option<UnitOffset> {
        budgets.spend(entry.attrs().len())?;
        let either = |one, other| entry.attr_value(one).or_else(|| entry.attr_value(other));
        if self.line == 0 {
            let line = entry.attr(dw::DW_AT_decl_line).and_then(|line| line.udata_value());
            self.line = line.unwrap_or(0) as u32;
        }
        if let Some(name) = either(dw::DW_AT_linkage_name, dw::DW_AT_MIPS_linkage_name) {
            self.linkage_name = self.linkage_name.or(texts.note(unit, part, Some(name), budgets));
        }
        if self.linkage_name.or(self.name) == Text::Absent {
            self.name = texts.note(unit, part, entry.attr_value(dw::DW_AT_name), budgets);
        }
        if self.linkage_name != Text::Absent && self.line != 0 {
            return None;
        }
        match either(dw::DW_AT_abstract_origin, dw::DW_AT_specification)? {
            AttributeValue::UnitRef(offset) => return Some(offset),
            AttributeValue::DebugInfoRef(offset) => match offset.to_unit_offset(&unit.header) {
                Some(offset) => return Some(offset),
                None => self.next = Some((part, offset.0)),
            },
            AttributeValue::DebugInfoRefSup(offset) => {
                self.next = Some((Part::Supplement, offset.0))
            }
            _ => {}
        }
        None
    }
}
