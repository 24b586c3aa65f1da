//! The function and the inlined calls around each address, from a unit's entries.

use gimli::{Abbreviation, AttributeValue, DebuggingInformationEntry, UnitRef, constants as dw};

use super::file::Part;
use super::origins::OpenUnit;
use super::place::Place;
use super::scopes::sibling;
use super::{Lookup, Query};
use crate::binary::Bytes;
use crate::limits::binaries::MAX_INLINE_DEPTH;

pub struct Call {
    pub origin: usize,
    /// Where the caller called it.
    pub site: Place,
    caller: Option<usize>,
    /// The function that it all is inlined into.
    outermost: usize,
}

pub struct Calls {
    all: Vec<Call>,
    /// For each wanted address.
    innermost: Vec<Option<usize>>,
}

impl Calls {
    pub fn new(addresses: usize) -> Self {
        Self { all: Vec::new(), innermost: vec![None; addresses] }
    }

    /// Innermost first.
    pub fn at(&self, position: usize) -> impl Iterator<Item = &Call> {
        let call = |index: Option<usize>| index.map(|index| &self.all[index]);
        std::iter::successors(call(self.innermost[position]), move |inner| call(inner.caller))
    }

    pub fn forget(&mut self, positions: &[usize]) {
        positions.iter().for_each(|&position| self.innermost[position] = None);
    }

    fn lacks_any(&self, positions: &[usize]) -> bool {
        positions.iter().any(|&position| self.innermost[position].is_none())
    }
}

struct Walk<'a, 'd> {
    unit: UnitRef<'a, Bytes<'d>>,
    origins: OpenUnit<'a, 'd>,
    /// This unit's addresses, and their positions among all.
    query: Query<'a>,
    positions: &'a [usize],
    /// The enclosing calls that are hit, each with its depth in the tree of entries.
    open: Vec<(isize, usize)>,
    unplaced: usize,
    entry: DebuggingInformationEntry<Bytes<'d>>,
}

impl Lookup<'_> {
    pub fn walk(&mut self, unit: UnitRef<Bytes>, part: Part, query: Query, positions: &[usize]) {
        let (open, entry) = Default::default();
        let origins = OpenUnit::new(unit, part);
        let mut walk =
            Walk { unit, origins, query, positions, open, unplaced: positions.len(), entry };
        // GCC nests a local class's methods in the class and function that declare them. That is
        // rare, so the first pass skips both.
        for is_skipping in [true, false] {
            let has_skipped = walk.run(self, is_skipping);
            if has_skipped != Some(true) || !self.calls.lacks_any(positions) {
                break;
            }
        }
    }
}

impl<'d> Walk<'_, 'd> {
    /// Says whether it skipped anything.
    fn run(&mut self, lookup: &mut Lookup, is_skipping: bool) -> Option<bool> {
        let unit = self.unit.unit;
        let mut entries = unit.entries_raw(None).ok()?;
        let (mut base_depth, mut has_skipped) = (0, false);
        self.open.clear();
        while !entries.is_empty() {
            let (offset, depth) = (entries.next_offset(), base_depth + entries.next_depth());
            while self.open.pop_if(|(open, _)| *open >= depth).is_some() {}
            if self.open.is_empty() && self.unplaced == 0 {
                break;
            }
            let Some(kind) = entries.read_abbreviation().ok()? else {
                lookup.budgets.spend(1)?;
                continue;
            };
            lookup.budgets.spend(1 + kind.attributes().len())?;
            let sibling = if self.may_be_hit(kind) {
                (self.entry.tag, self.entry.offset) = (kind.tag(), offset);
                entries.read_attributes(kind.attributes(), &mut self.entry.attrs).ok()?;
                let is_hit = self.place(lookup, depth)?;
                self.entry.attr_value(dw::DW_AT_sibling).filter(|_| !is_hit)
            } else if is_skipping && kind.has_children() && !is_scope(kind) {
                sibling(&mut entries, kind)?
            } else {
                entries.skip_attributes(kind.attributes()).ok()?;
                None
            };
            if let Some(AttributeValue::UnitRef(next)) = sibling
                && is_skipping
                && next > offset
                && let Ok(later) = unit.entries_raw(Some(next))
            {
                (entries, base_depth, has_skipped) = (later, depth, true);
            }
        }
        Some(has_skipped)
    }

    fn may_be_hit(&self, kind: &Abbreviation) -> bool {
        let is_call = match kind.tag() {
            dw::DW_TAG_subprogram => true,
            dw::DW_TAG_inlined_subroutine => (1..MAX_INLINE_DEPTH).contains(&self.open.len()),
            _ => false,
        };
        let is_extent = |name| name == dw::DW_AT_low_pc || name == dw::DW_AT_ranges;
        is_call && kind.attributes().iter().any(|spec| is_extent(spec.name()))
    }

    /// Makes the current entry the innermost call of its addresses, and says whether it has any.
    fn place(&mut self, lookup: &mut Lookup, depth: isize) -> Option<bool> {
        let Lookup { budgets, calls, origins, texts } = lookup;
        let is_inlined = self.entry.tag == dw::DW_TAG_inlined_subroutine;
        let caller = self.open.last().map(|&(_, call)| call).filter(|_| is_inlined);
        let owner = caller.map(|caller| calls.all[caller].outermost);
        let (index, mut is_hit) = (calls.all.len(), false);
        for range in self.unit.die_ranges(&self.entry).into_iter().flatten().map_while(Result::ok) {
            let inside = self.query.positions_in(range);
            budgets.spend(1 + inside.len())?;
            for &position in &self.positions[inside] {
                let innermost = &mut calls.innermost[position];
                if *innermost != Some(index)
                    && innermost.map(|call| calls.all[call].outermost) == owner
                {
                    self.unplaced -= usize::from(innermost.is_none());
                    (*innermost, is_hit) = (Some(index), true);
                }
            }
        }
        if is_hit {
            let number = |name| self.entry.attr(name).and_then(|value| value.udata_value());
            let site = Place {
                file: number(dw::DW_AT_call_file),
                line: number(dw::DW_AT_call_line).unwrap_or(0) as u32,
                column: number(dw::DW_AT_call_column).unwrap_or(0) as u32,
            };
            let origin = origins.add(&mut self.origins, &self.entry, texts, budgets);
            calls.all.push(Call { origin, site, caller, outermost: owner.unwrap_or(index) });
            self.open.push((depth, index));
            budgets.memory.take(4 * size_of::<Call>())?;
        }
        Some(is_hit)
    }
}

/// Whether functions and inlined calls usually lie below such an entry.
fn is_scope(kind: &Abbreviation) -> bool {
    !matches!(
        kind.tag(),
        dw::DW_TAG_class_type
            | dw::DW_TAG_structure_type
            | dw::DW_TAG_union_type
            | dw::DW_TAG_enumeration_type
            | dw::DW_TAG_subroutine_type
            | dw::DW_TAG_subprogram
            | dw::DW_TAG_inlined_subroutine
            | dw::DW_TAG_call_site
            | dw::DW_TAG_GNU_call_site
    )
}
