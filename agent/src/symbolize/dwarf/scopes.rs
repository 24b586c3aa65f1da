//! Which entries of a unit lie around another. An entry does not know its parent, so this descends
//! from the unit's root, and reads each level at most once.

use std::ops::{ControlFlow, Range};

use foldhash::HashMap;
use gimli::{Abbreviation, AttributeValue, EntriesRaw, UnitOffset, UnitRef, constants as dw};

use super::Budgets;
use crate::binary::Bytes;

const MAX_DEPTH: usize = 64;
/// A function's parameters and a closure's methods come before this many other entries.
const FIRST_CHILDREN: usize = 64;

pub struct Scopes<'a, 'd> {
    pub unit: UnitRef<'a, Bytes<'d>>,
    /// Whether the unit has more than functions and variables. Known once [`Self::around`] was asked.
    pub has_types: bool,
    /// For each entry, the extents of its children that have children.
    nested: HashMap<UnitOffset, Vec<Range<usize>>>,
}

impl<'a, 'd> Scopes<'a, 'd> {
    pub fn new(unit: UnitRef<'a, Bytes<'d>>) -> Self {
        Self { unit, has_types: false, nested: HashMap::default() }
    }

    /// Outermost first, without the unit's own entry.
    pub fn around(&mut self, entry: UnitOffset, budgets: &Budgets) -> Option<Vec<UnitOffset>> {
        let (mut scopes, mut parent) = (Vec::new(), self.unit.header.root_offset());
        while scopes.len() < MAX_DEPTH {
            if !self.nested.contains_key(&parent) {
                let extents = self.read_nested(parent, budgets).unwrap_or_default();
                self.nested.insert(parent, extents);
            }
            let extents = &self.nested[&parent];
            let before = &extents[..extents.partition_point(|extent| extent.start < entry.0)];
            let Some(extent) = before.last().filter(|extent| entry.0 < extent.end) else {
                return Some(scopes);
            };
            parent = UnitOffset(extent.start);
            scopes.push(parent);
        }
        None
    }

    fn read_nested(&mut self, parent: UnitOffset, budgets: &Budgets) -> Option<Vec<Range<usize>>> {
        let (mut extents, mut has_types) = (Vec::<Range<usize>>::new(), false);
        self.each_child(parent, budgets, |offset, kind| {
            if let Some(last) = extents.last_mut() {
                last.end = last.end.min(offset.0);
            }
            if kind.has_children() {
                extents.push(offset.0..usize::MAX);
            }
            has_types |= !matches!(kind.tag(), dw::DW_TAG_subprogram | dw::DW_TAG_variable);
            match extents.len() * 2 * size_of::<Range<usize>>() < budgets.memory.limit() / 16 {
                true => ControlFlow::Continue(()),
                false => ControlFlow::Break(()),
            }
        })?;
        self.has_types |= has_types && parent == self.unit.header.root_offset();
        Some(extents)
    }

    pub fn first_children(&self, parent: UnitOffset, budgets: &Budgets) -> Option<Vec<UnitOffset>> {
        let mut offsets = Vec::new();
        self.each_child(parent, budgets, |offset, kind| {
            let is_body = [dw::DW_TAG_lexical_block, dw::DW_TAG_inlined_subroutine];
            if offsets.len() == FIRST_CHILDREN || is_body.contains(&kind.tag()) {
                return ControlFlow::Break(());
            }
            offsets.push(offset);
            ControlFlow::Continue(())
        })?;
        Some(offsets)
    }

    fn each_child(
        &self,
        parent: UnitOffset,
        budgets: &Budgets,
        mut visit: impl FnMut(UnitOffset, &Abbreviation) -> ControlFlow<()>,
    ) -> Option<()> {
        let unit = self.unit.unit;
        let mut entries = unit.entries_raw(Some(parent)).ok()?;
        let kind = entries.read_abbreviation().ok()??;
        entries.skip_attributes(kind.attributes()).ok()?;
        let mut depth = usize::from(kind.has_children());
        while depth > 0 && !entries.is_empty() {
            let offset = entries.next_offset();
            let kind = entries.read_abbreviation().ok()?;
            budgets.spend(1 + kind.map_or(0, |kind| kind.attributes().len()))?;
            let Some(kind) = kind else {
                depth -= 1;
                continue;
            };
            if depth == 1 && visit(offset, kind).is_break() {
                break;
            }
            match sibling(&mut entries, kind)? {
                Some(AttributeValue::UnitRef(next)) if next > offset && kind.has_children() => {
                    entries = unit.entries_raw(Some(next)).ok()?;
                }
                _ => depth += usize::from(kind.has_children()),
            }
        }
        Some(())
    }
}

/// Reads past an entry's attributes.
pub fn sibling<'d>(
    entries: &mut EntriesRaw<Bytes<'d>>,
    kind: &Abbreviation,
) -> Option<Option<AttributeValue<Bytes<'d>>>> {
    let specs = kind.attributes();
    let at = specs.iter().rposition(|spec| spec.name() == dw::DW_AT_sibling);
    entries.skip_attributes(&specs[..at.unwrap_or(specs.len())]).ok()?;
    let Some(at) = at else { return Some(None) };
    let value = entries.read_attribute(specs[at]).ok()?.raw_value();
    entries.skip_attributes(&specs[at + 1..]).ok()?;
    Some(Some(value))
}
