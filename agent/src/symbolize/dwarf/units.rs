//! Which units hold the wanted addresses.

use std::collections::BTreeMap;

use super::file::DwarfFile;
use super::{Effort, Wanted};

pub struct Hit {
    pub offset: usize,
    /// Among the wanted addresses, sorted.
    pub positions: Vec<usize>,
}

/// Goes through the units in order. `.debug_aranges` spares opening those that it lists, but clang
/// writes none, and a program may mix compilers.
pub struct Units<'a> {
    claims: Claims<'a>,
    listed: BTreeMap<usize, Vec<usize>>,
    next_offset: usize,
}

/// Where units overlap, the first to claim an address has it.
struct Claims<'a> {
    wanted: Wanted<'a>,
    is_claimed: Vec<bool>,
    unclaimed: usize,
}

impl Claims<'_> {
    fn claim(&mut self, range: gimli::Range, into: &mut Vec<usize>, effort: &Effort) -> Option<()> {
        let positions = self.wanted.positions_in(range);
        effort.spend(1 + positions.len())?;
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
    pub fn new(file: &DwarfFile, wanted: Wanted<'a>, effort: &Effort) -> Self {
        let count = wanted.addresses.len();
        let claims = Claims { wanted, is_claimed: vec![false; count], unclaimed: count };
        let mut units = Self { claims, listed: BTreeMap::new(), next_offset: 0 };
        units.read_list(file, effort);
        units
    }

    fn read_list(&mut self, file: &DwarfFile, effort: &Effort) -> Option<()> {
        for header in file.dwarf().debug_aranges.headers().map_while(Result::ok) {
            effort.memory.take(64)?;
            let positions = self.listed.entry(header.debug_info_offset().0).or_default();
            let mut entries = header.entries();
            while let Ok(Some(entry)) = entries.next() {
                self.claims.claim(entry.range(), positions, effort)?;
            }
        }
        Some(())
    }

    /// Moves `file` to the next unit that is hit.
    pub fn next(&mut self, file: &mut DwarfFile, effort: &Effort) -> Option<Hit> {
        loop {
            effort.check()?;
            if self.claims.unclaimed == 0 {
                let mut later = self.listed.range(self.next_offset..);
                self.next_offset = *later.find(|(_, positions)| !positions.is_empty())?.0;
            }
            let unit = file.move_to_unit(self.next_offset, effort)?;
            self.next_offset = unit.end;
            let listed = self.listed.remove(&unit.start);
            let mut positions =
                listed.or_else(|| self.claim(file, unit.start, effort)).unwrap_or_default();
            if !positions.is_empty() {
                positions.sort_unstable();
                return Some(Hit { offset: unit.start, positions });
            }
        }
    }

    fn claim(&mut self, file: &DwarfFile, offset: usize, effort: &Effort) -> Option<Vec<usize>> {
        let dwarf = file.dwarf();
        let (unit, root) = file.unit(&dwarf, offset)?;
        let mut positions = Vec::new();
        for range in dwarf.die_ranges(&unit, &root.entry).ok()?.map_while(Result::ok) {
            self.claims.claim(range, &mut positions, effort)?;
        }
        Some(positions)
    }
}
