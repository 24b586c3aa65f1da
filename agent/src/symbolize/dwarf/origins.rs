//! Functions' names, which lie at the end of a chain of references from the code's own entry.

use foldhash::HashMap;
use gimli::{AttributeValue, DebuggingInformationEntry, UnitOffset, UnitRef, constants as dw};

use super::Budgets;
use super::file::{DwarfFile, Part};
use super::qualified::QualifiedName;
use super::scopes::Scopes;
use super::texts::{Text, Texts};
use crate::binary::Bytes;

/// Concrete, abstract, early (with LTO) and declared make four.
const MAX_REFERENCES: usize = 8;

#[derive(Default)]
struct Origin {
    linkage_name: Text,
    name: Text,
    /// A position in [`Origins::qualified`].
    qualified: Option<u32>,
    line: u32,
    /// Whether the last unit on the way that has a language is C++. Those that dwz makes have none.
    is_cpp: bool,
    /// An entry in another unit that has yet to be read.
    next: Option<(Part, usize)>,
}

#[derive(Default)]
pub struct Origins {
    all: Vec<Origin>,
    qualified: Vec<QualifiedName>,
}

/// A unit in which origins are looked up.
pub struct OpenUnit<'a, 'd> {
    part: Part,
    is_cpp: Option<bool>,
    scopes: Scopes<'a, 'd>,
    qualified: HashMap<UnitOffset, Option<u32>>,
}

impl<'a, 'd> OpenUnit<'a, 'd> {
    pub fn new(unit: UnitRef<'a, Bytes<'d>>, part: Part) -> Self {
        const CPP: [gimli::DwLang; 6] = [
            dw::DW_LANG_C_plus_plus,
            dw::DW_LANG_C_plus_plus_03,
            dw::DW_LANG_C_plus_plus_11,
            dw::DW_LANG_C_plus_plus_14,
            dw::DW_LANG_C_plus_plus_17,
            dw::DW_LANG_C_plus_plus_20,
        ];
        let root = unit.entry(unit.header.root_offset()).ok();
        let is_cpp = match root.and_then(|root| root.attr_value(dw::DW_AT_language)) {
            Some(AttributeValue::Language(language)) => Some(CPP.contains(&language)),
            _ => None,
        };
        Self { part, is_cpp, scopes: Scopes::new(unit), qualified: HashMap::default() }
    }
}

/// Fills in origins from one unit.
struct Reader<'r, 'a, 'd> {
    unit: &'r mut OpenUnit<'a, 'd>,
    qualified: &'r mut Vec<QualifiedName>,
    texts: &'r mut Texts,
    budgets: &'r Budgets,
}

impl Origins {
    pub fn add<'d>(
        &mut self,
        unit: &mut OpenUnit<'_, 'd>,
        entry: &DebuggingInformationEntry<Bytes<'d>>,
        texts: &mut Texts,
        budgets: &Budgets,
    ) -> usize {
        let mut origin = Origin::default();
        let mut reader = Reader { unit, qualified: &mut self.qualified, texts, budgets };
        if let Some(next) = reader.take_from(entry, &mut origin) {
            reader.follow(next, &mut origin);
        }
        self.all.push(origin);
        self.all.len() - 1
    }

    /// The names that are put together, once their strings have been read.
    pub fn qualified_names(&self, texts: &Texts, budgets: &Budgets) -> Vec<String> {
        let text = |name: &QualifiedName| {
            let text = budgets.check().map(|()| name.text(texts))?;
            budgets.memory.take(text.capacity()).map(|()| text)
        };
        self.qualified.iter().map_while(text).collect()
    }

    /// The name and the first line.
    pub fn describe<'t>(
        &self,
        origin: usize,
        texts: &'t Texts,
        qualified_names: &'t [String],
    ) -> (&'t str, u32) {
        let Origin { linkage_name, name, qualified, line, .. } = self.all[origin];
        let qualified = qualified.and_then(|position| qualified_names.get(position as usize));
        (qualified.map_or_else(|| texts.get(linkage_name.or(name)), String::as_str), line)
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
            let pending = self.all.iter_mut().filter_map(|origin| {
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
                let unit = &mut OpenUnit::new(unit.unit_ref(&dwarf), part);
                let mut reader = Reader { unit, qualified: &mut self.qualified, texts, budgets };
                for (offset, origin) in inside {
                    reader.follow(UnitOffset(*offset - extent.start), origin);
                }
            }
        }
        Some(())
    }
}

impl<'d> Reader<'_, '_, 'd> {
    fn follow(&mut self, mut offset: UnitOffset, origin: &mut Origin) -> Option<()> {
        for _ in 0..MAX_REFERENCES {
            offset = self.take_from(&self.unit.scopes.unit.entry(offset).ok()?, origin)?;
        }
        None
    }

    /// Takes what `origin` still lacks, and gives the next entry to look at if that is in this unit.
    fn take_from(
        &mut self,
        entry: &DebuggingInformationEntry<Bytes<'d>>,
        origin: &mut Origin,
    ) -> Option<UnitOffset> {
        let (unit, part, budgets) = (self.unit.scopes.unit, self.unit.part, self.budgets);
        budgets.spend(entry.attrs().len())?;
        origin.is_cpp = self.unit.is_cpp.unwrap_or(origin.is_cpp);
        let either = |one, other| entry.attr_value(one).or_else(|| entry.attr_value(other));
        if origin.line == 0 {
            let line = entry.attr(dw::DW_AT_decl_line).and_then(|line| line.udata_value());
            origin.line = line.unwrap_or(0) as u32;
        }
        if let Some(name) = either(dw::DW_AT_linkage_name, dw::DW_AT_MIPS_linkage_name) {
            let name = self.texts.note(unit, part, Some(name), budgets);
            origin.linkage_name = origin.linkage_name.or(name);
        }
        if origin.linkage_name.or(origin.name) == Text::Absent {
            origin.name = self.texts.note(unit, part, entry.attr_value(dw::DW_AT_name), budgets);
        }
        if origin.linkage_name != Text::Absent && origin.line != 0 {
            return None;
        }
        match either(dw::DW_AT_abstract_origin, dw::DW_AT_specification) {
            Some(AttributeValue::UnitRef(offset)) => return Some(offset),
            Some(AttributeValue::DebugInfoRef(offset)) => {
                match offset.to_unit_offset(&unit.header) {
                    Some(offset) => return Some(offset),
                    None => origin.next = Some((part, offset.0)),
                }
            }
            Some(AttributeValue::DebugInfoRefSup(offset)) => {
                origin.next = Some((Part::Supplement, offset.0))
            }
            None if origin.is_cpp && origin.linkage_name == Text::Absent => {
                origin.qualified = self.qualify(entry);
            }
            _ => {}
        }
        None
    }

    fn qualify(&mut self, entry: &DebuggingInformationEntry<Bytes<'d>>) -> Option<u32> {
        let OpenUnit { part, scopes, qualified: known, .. } = self.unit;
        *known.entry(entry.offset).or_insert_with(|| {
            self.qualified.push(QualifiedName::of(entry, scopes, *part, self.texts, self.budgets)?);
            Some(self.qualified.len() as u32 - 1)
        })
    }
}
