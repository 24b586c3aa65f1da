//! Inlined frames, files and lines from DWARF, for one sorted batch of addresses.
//!
//! Nothing is indexed and nothing is kept. Each stage notes what it needs from the next section,
//! and that is then read in order of offset: units, the entries that they refer to, line tables,
//! strings. So a compressed section streams past once, and memory follows the largest unit.

mod calls;
mod file;
mod lines;
mod origins;
mod place;
mod qualified;
mod scopes;
mod split;
mod texts;
mod units;

use std::ops::Range;

use self::calls::Calls;
use self::file::{DwarfFile, Part};
use self::lines::{Lines, Table};
use self::origins::Origins;
use self::texts::Texts;
use self::units::Units;
use super::budgets::Budgets;
use super::symbol_cache::Frame;
use crate::binary::Binary;

pub struct Files<'a> {
    /// The one that runs. The paths of split DWARF are followed in its root.
    pub binary: &'a Binary,
    pub debug: &'a Binary,
    /// What dwz moved out of `debug`.
    pub supplement: Option<&'a Binary>,
}

/// The addresses that are asked about.
#[derive(Clone, Copy)]
struct Query<'a> {
    addresses: &'a [u64],
    /// The entries of functions that the linker dropped point below this.
    code_start: u64,
}

impl Query<'_> {
    fn positions_in(self, range: gimli::Range) -> Range<usize> {
        let (Some(&first), Some(&last)) = (self.addresses.first(), self.addresses.last()) else {
            return 0..0;
        };
        if range.begin < self.code_start || range.end <= first || range.begin > last {
            return 0..0;
        }
        let start = self.addresses.partition_point(|&address| address < range.begin);
        start..start + self.addresses[start..].partition_point(|&address| address < range.end)
    }
}

/// All that has been learnt so far.
struct Lookup<'a> {
    budgets: &'a Budgets,
    calls: Calls,
    origins: Origins,
    texts: Texts,
}

/// Calls `found` with each covered address's position and frames, innermost first. The outermost
/// frame may have no name. Damage costs the frames of one unit, or of all later ones.
pub fn find(
    files: &Files,
    addresses: &[u64],
    budgets: &Budgets,
    found: &mut dyn FnMut(usize, &[Frame]),
) -> Option<()> {
    let query = Query { addresses, code_start: files.debug.code_start() };
    let mut main = DwarfFile::new(files.debug, Part::Main, budgets);
    let mut supplement =
        files.supplement.map(|file| DwarfFile::new(file, Part::Supplement, budgets));
    let (calls, origins, texts) =
        (Calls::new(addresses.len()), Origins::default(), Texts::default());
    let mut lookup = Lookup { budgets, calls, origins, texts };

    let (mut units, mut tables, mut skeletons) =
        (Units::new(&main, query, budgets), vec![], vec![]);
    while let Some(hit) = units.next(&mut main, budgets) {
        let dwarf = main.dwarf();
        let Some((unit, root)) = main.unit(&dwarf, hit.offset) else { continue };
        let unit = unit.unit_ref(&dwarf);
        let own: Vec<u64> = hit.positions.iter().map(|&position| addresses[position]).collect();
        let own_query = Query { addresses: &own, ..query };
        lookup.walk(unit, Part::Main, own_query, &hit.positions);
        let folder = lookup.texts.note(unit, Part::Main, root.folder, budgets);
        if let Some(id) = unit.dwo_id {
            let name = lookup.texts.note(unit, Part::Main, root.split_name, budgets);
            let path = [folder, name];
            skeletons.push(split::Skeleton::new(&unit, id, path, hit.positions.clone()));
        }
        tables.extend(root.lines.map(|offset| Table { offset, folder, positions: hit.positions }));
    }
    if !skeletons.is_empty() {
        lookup.texts.read(&mut main, budgets);
        split::walk(files, &main, &skeletons, query, &mut lookup);
    }
    let Lookup { calls, mut origins, mut texts, .. } = lookup;
    origins.follow(&mut main, &mut texts, budgets);
    let lines = Lines::read(&mut main, tables, query, &calls, &mut texts, budgets);
    texts.read(&mut main, budgets);
    if let Some(supplement) = &mut supplement {
        origins.follow(supplement, &mut texts, budgets);
        texts.read(supplement, budgets);
    }
    drop((main, supplement));
    let paths = lines.paths(&texts, budgets);
    let qualified_names = origins.qualified_names(&texts, budgets);
    budgets.outcome().ok()?;

    let mut frames = Vec::new();
    for position in 0..addresses.len() {
        let mut place = lines.place(position);
        let frame = |function, start_line, place: place::Place| {
            let file = lines.file(position, place.file);
            let (file, md5) = file.map_or(("", None), |file| (&paths[file], lines.md5(file)));
            Frame { function, file, md5, line: place.line, column: place.column, start_line }
        };
        frames.clear();
        for call in calls.at(position) {
            let (name, start_line) = origins.describe(call.origin, &texts, &qualified_names);
            frames.push(frame(name, start_line, place));
            place = call.site;
        }
        if frames.is_empty() && place.file.is_some() {
            frames.push(frame("", 0, place));
        }
        if !frames.is_empty() {
            found(position, &frames);
        }
    }
    Some(())
}
