//! One file's DWARF sections, and opening a unit in them.

use std::cell::RefCell;
use std::sync::Arc;

use gimli::{
    Abbreviations, AttributeValue, DebugAbbrev, DebugAbbrevOffset, DebugInfoOffset,
    DebuggingInformationEntry, Dwarf, Reader, SectionId, Unit, UnitHeader, UnitType,
    constants as dw,
};

use super::Budgets;
use crate::binary::{Binary, Bytes, Section};

/// gimli's parsed abbreviations and file tables take up to so many times their bytes in the file.
pub const PARSED_GROWTH: usize = 128;
/// More than this is not kept of a section that can be read again.
const KEPT_BYTES: usize = 256 << 10;

/// Locations and macros are never read, but gimli cuts each unit's part of them out of a package.
const READ: [SectionId; 15] = [
    SectionId::DebugAbbrev,
    SectionId::DebugAddr,
    SectionId::DebugAranges,
    SectionId::DebugCuIndex,
    SectionId::DebugInfo,
    SectionId::DebugLine,
    SectionId::DebugLineStr,
    SectionId::DebugLoc,
    SectionId::DebugLocLists,
    SectionId::DebugMacinfo,
    SectionId::DebugMacro,
    SectionId::DebugRanges,
    SectionId::DebugRngLists,
    SectionId::DebugStr,
    SectionId::DebugStrOffsets,
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Part {
    Main,
    Supplement,
    /// A `.dwo` or `.dwp`.
    Split,
}

pub struct DwarfFile {
    pub part: Part,
    sections: [Section; READ.len()],
    absent: Section,
    /// Where the units seen so far start, and last where the next one does.
    starts: Vec<usize>,
    last_abbreviations: RefCell<Option<(usize, Arc<Abbreviations>)>>,
    max_abbreviation_bytes: usize,
}

/// What a unit's first entry says, beyond what [`Unit`] holds.
pub struct UnitRoot<'a> {
    pub entry: DebuggingInformationEntry<Bytes<'a>>,
    pub folder: Option<AttributeValue<Bytes<'a>>>,
    pub split_name: Option<AttributeValue<Bytes<'a>>>,
    pub lines: Option<usize>,
}

impl DwarfFile {
    pub fn new(file: &Binary, part: Part, budgets: &Budgets) -> Self {
        let open = |id: SectionId| {
            let name = if part == Part::Split { id.dwo_name() } else { Some(id.name()) };
            name.and_then(|name| file.section_within(name, &budgets.memory)).unwrap_or_default()
        };
        Self {
            part,
            sections: READ.map(open),
            absent: Section::default(),
            starts: vec![0],
            last_abbreviations: RefCell::default(),
            max_abbreviation_bytes: budgets.memory.limit() / PARSED_GROWTH,
        }
    }

    pub fn bytes(&self, id: SectionId) -> Bytes<'_> {
        let position = READ.iter().position(|&read| read == id);
        position.map_or(&self.absent, |position| &self.sections[position]).bytes()
    }

    pub fn dwarf(&self) -> Dwarf<Bytes<'_>> {
        let Ok(dwarf) = Dwarf::load(|id| Ok::<_, std::convert::Infallible>(self.bytes(id)));
        dwarf
    }

    /// Reading goes on at `offset` of this section.
    pub fn move_to(&mut self, id: SectionId, offset: usize) {
        for (&read, section) in READ.iter().zip(&mut self.sections) {
            if read == id {
                section.move_to(offset);
            }
        }
        self.release();
    }

    pub fn release(&mut self) {
        let large = |section: &&mut Section| section.releasable_bytes() > KEPT_BYTES;
        self.sections.iter_mut().filter(large).for_each(Section::release);
    }

    /// Moves to the unit that holds `offset`, and gives its extent.
    pub fn move_to_unit(
        &mut self,
        offset: usize,
        budgets: &Budgets,
    ) -> Option<std::ops::Range<usize>> {
        while let Some(&next) = self.starts.last().filter(|&&next| next <= offset) {
            budgets.spend(16)?;
            budgets.memory.take(2 * size_of::<usize>())?;
            self.move_to(SectionId::DebugInfo, next);
            let mut rest = self.bytes(SectionId::DebugInfo).from(next).ok()?;
            let (length, format) = rest.read_initial_length().ok()?;
            rest.skip(length).ok()?;
            self.starts.push(next + usize::from(format.initial_length_size()) + length);
        }
        let after = self.starts.partition_point(|&start| start <= offset);
        self.move_to(SectionId::DebugInfo, self.starts[after - 1]);
        Some(self.starts[after - 1]..self.starts[after])
    }

    pub fn unit<'a>(
        &self,
        dwarf: &Dwarf<Bytes<'a>>,
        offset: usize,
    ) -> Option<(Unit<Bytes<'a>>, UnitRoot<'a>)> {
        let header = dwarf.unit_header(DebugInfoOffset(offset)).ok()?;
        let abbreviations = self.abbreviations(dwarf, header.debug_abbrev_offset())?;
        open_unit(dwarf, header, abbreviations)
    }

    fn abbreviations(
        &self,
        dwarf: &Dwarf<Bytes>,
        DebugAbbrevOffset(offset): DebugAbbrevOffset,
    ) -> Option<Arc<Abbreviations>> {
        let mut bytes = gimli::Section::reader(&dwarf.debug_abbrev).from(offset).ok()?;
        // In a package, offsets count from each unit's own part of the section.
        let key = bytes.offset_id().0 as usize;
        let mut last = self.last_abbreviations.borrow_mut();
        if last.as_ref().is_none_or(|(known, _)| *known != key) {
            bytes.truncate(bytes.len().min(self.max_abbreviation_bytes)).ok()?;
            let parsed = DebugAbbrev::from(bytes).abbreviations(DebugAbbrevOffset(0)).ok()?;
            *last = Some((key, Arc::new(parsed)));
        }
        last.as_ref().map(|(_, abbreviations)| abbreviations.clone())
    }
}

/// Unlike [`Unit::new`], this touches neither strings nor the line table.
fn open_unit<'a>(
    dwarf: &Dwarf<Bytes<'a>>,
    header: UnitHeader<Bytes<'a>>,
    abbreviations: Arc<Abbreviations>,
) -> Option<(Unit<Bytes<'a>>, UnitRoot<'a>)> {
    let entry = header.entry(&abbreviations, header.root_offset()).ok()?;
    let (encoding, kind) = (header.encoding(), dwarf.file_type);
    let mut unit = Unit {
        abbreviations,
        name: None,
        comp_dir: None,
        low_pc: 0,
        str_offsets_base: gimli::DebugStrOffsetsBase::default_for_encoding_and_file(encoding, kind),
        addr_base: gimli::DebugAddrBase(0),
        loclists_base: gimli::DebugLocListsBase(0),
        rnglists_base: gimli::DebugRngListsBase::default_for_encoding_and_file(encoding, kind),
        line_program: None,
        dwo_id: match header.type_() {
            UnitType::Skeleton(id) | UnitType::SplitCompilation(id) => Some(id),
            _ => None,
        },
        header,
    };
    let mut lines = None;
    for attribute in entry.attrs() {
        match attribute.value() {
            AttributeValue::DebugStrOffsetsBase(base) => unit.str_offsets_base = base,
            AttributeValue::DebugAddrBase(base) => unit.addr_base = base,
            AttributeValue::DebugRngListsBase(base) => unit.rnglists_base = base,
            AttributeValue::DwoId(id) => unit.dwo_id = Some(id),
            AttributeValue::DebugLineRef(offset) => lines = Some(offset.0),
            _ => {}
        }
    }
    let low_pc = entry.attr_value(dw::DW_AT_low_pc);
    unit.low_pc = low_pc.and_then(|pc| dwarf.attr_address(&unit, pc).ok()?).unwrap_or(0);
    let folder = entry.attr_value(dw::DW_AT_comp_dir);
    let split_name =
        entry.attr_value(dw::DW_AT_dwo_name).or_else(|| entry.attr_value(dw::DW_AT_GNU_dwo_name));
    Some((unit, UnitRoot { entry, folder, split_name, lines }))
}
