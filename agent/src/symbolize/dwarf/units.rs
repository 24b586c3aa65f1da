//! Which units hold the wanted addresses.

use std::collections::BTreeMap;

use super::file::DwarfFile;
use super::{Budgets, Query};

pub struct Hit {
    pub offset: usize,
    /// Among the wanted addresses, sorted.
    pub positions: Vec<usize>,
}

/// Goes through the units in order. `.debug_aranges` spares opening those that it lists, but clang
/// writes none, and a program may mix compilers.
pub struct Units<'a> {
    coverage: Coverage<'a>,
    listed: BTreeMap<usize, Vec<usize>>,
    next_offset: usize,
}

/// Where units overlap, the first to claim an address has it.
struct Coverage<'a> {
    query: Query<'a>,
    is_claimed: Vec<bool>,
    unclaimed: usize,
}

impl Coverage<'_> {
    fn claim(
        &mut self,
        range: gimli::Range,
        into: &mut Vec<usize>,
        budgets: &Budgets,
    ) -> Option<()> {
        let positions = self.query.positions_in(range);
        budgets.spend(1 + positions.len())?;
        for position in positions {
            if !std::mem::replace(&mut self.is_claimed[position], true) {
                self.unclaimed -= 1;
                into.push(position);
            }
        }
        Some(())
    }
}

impl<'a> Units<'a> {
    pub fn new(file: &DwarfFile, query: Query<'a>, budgets: &Budgets) -> Self {
        let count = query.addresses.len();
        let coverage = Coverage { query, is_claimed: vec![false; count], unclaimed: count };
        let mut units = Self { coverage, listed: BTreeMap::new(), next_offset: 0 };
        units.read_list(file, budgets);
        units
    }

    fn read_list(&mut self, file: &DwarfFile, budgets: &Budgets) -> Option<()> {
        for header in file.dwarf().debug_aranges.headers().map_while(Result::ok) {
            budgets.memory.take(64)?;
            let positions = self.listed.entry(header.debug_info_offset().0).or_default();
            let mut entries = header.entries();
            while let Ok(Some(entry)) = entries.next() {
                self.coverage.claim(entry.range(), positions, budgets)?;
            }
        }
        Some(())
    }

    /// Moves `file` to the next unit that is hit.
    pub fn next(&mut self, file: &mut DwarfFile, budgets: &Budgets) -> Option<Hit> {
        loop {
            budgets.check()?;
            if self.coverage.unclaimed == 0 {
                let mut later = self.listed.range(self.next_offset..);
                self.next_offset = *later.find(|(_, positions)| !positions.is_empty())?.0;
            }
            let unit = file.move_to_unit(self.next_offset, budgets)?;
            self.next_offset = unit.end;
            let listed = self.listed.remove(&unit.start);
            let mut positions =
                listed.or_else(|| self.claim(file, unit.start, budgets)).unwrap_or_default();
            if !positions.is_empty() {
                positions.sort_unstable();
                return Some(Hit { offset: unit.start, positions });
            }
        }
    }

    fn claim(&mut self, file: &DwarfFile, offset: usize, budgets: &Budgets) -> Option<Vec<usize>> {
        let dwarf = file.dwarf();
        let (unit, root) = file.unit(&dwarf, offset)?;
        let mut positions = Vec::new();
        for range in dwarf.die_ranges(&unit, &root.entry).ok()?.map_while(Result::ok) {
            self.coverage.claim(range, &mut positions, budgets)?;
        }
        Some(positions)
    }
}
