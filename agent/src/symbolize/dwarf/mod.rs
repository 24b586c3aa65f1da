//! Inlined frames, files and lines from DWARF, for one sorted batch of addresses.
//!
//! Nothing is indexed and nothing is kept. Each stage notes what it needs from the next section,
//! and that is then read in order of offset: units, the entries that they refer to, line tables,
//! strings. So a compressed section streams past once, and memory follows the largest unit.

mod calls;
mod file;
mod lines;
mod origins;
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
use super::answers::Frame;
use super::effort::Effort;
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
struct Wanted<'a> {
    addresses: &'a [u64],
    /// The entries of functions that the linker dropped point below this.
    code_start: u64,
}

impl Wanted<'_> {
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
struct Findings<'a> {
    effort: &'a Effort,
    calls: Calls,
    origins: Origins,
    texts: Texts,
}

/// Calls `found` with each covered address's position and frames, innermost first. The outermost
/// frame may have no name. Damage costs the frames of one unit, or of all later ones.
pub fn find(
    files: &Files,
    addresses: &[u64],
    effort: &Effort,
    found: &mut dyn FnMut(usize, &[Frame]),
) -> Option<()> {
    let wanted = Wanted { addresses, code_start: files.debug.code_start() };
    let mut main = DwarfFile::new(files.debug, Part::Main, effort);
    let mut supplement =
        files.supplement.map(|file| DwarfFile::new(file, Part::Supplement, effort));
    let (calls, origins, texts) =
        (Calls::new(addresses.len()), Origins::default(), Texts::default());
    let mut findings = Findings { effort, calls, origins, texts };

    let (mut units, mut tables, mut skeletons) =
        (Units::new(&main, wanted, effort), vec![], vec![]);
    while let Some(hit) = units.next(&mut main, effort) {
        let dwarf = main.dwarf();
        let Some((unit, root)) = main.unit(&dwarf, hit.offset) else { continue };
        let unit = unit.unit_ref(&dwarf);
        let own: Vec<u64> = hit.positions.iter().map(|&position| addresses[position]).collect();
        let own_wanted = Wanted { addresses: &own, ..wanted };
        findings.walk(unit, Part::Main, own_wanted, &hit.positions);
        let folder = findings.texts.note(unit, Part::Main, root.folder, effort);
        if let Some(id) = unit.dwo_id {
            let name = findings.texts.note(unit, Part::Main, root.split_name, effort);
            let path = [folder, name];
            skeletons.push(split::Skeleton::new(&unit, id, path, hit.positions.clone()));
        }
        tables.extend(root.lines.map(|offset| Table { offset, folder, positions: hit.positions }));
    }
    if !skeletons.is_empty() {
        findings.texts.read(&mut main, effort);
        split::walk(files, &main, &skeletons, wanted, &mut findings);
    }
    let Findings { calls, mut origins, mut texts, .. } = findings;
    origins.follow(&mut main, &mut texts, effort);
    let lines = Lines::read(&mut main, tables, wanted, &calls, &mut texts, effort);
    texts.read(&mut main, effort);
    if let Some(supplement) = &mut supplement {
        origins.follow(supplement, &mut texts, effort);
        texts.read(supplement, effort);
    }
    drop((main, supplement));
    let paths = lines.paths(&texts, effort);
    effort.outcome().ok()?;

    let mut frames = Vec::new();
    for position in 0..addresses.len() {
        let mut place = lines.place(position);
        let frame = |function, start_line, place: lines::Place| {
            let file = lines.file(position, place.file).map_or("", |file| &paths[file]);
            Frame { function, file, line: place.line, column: place.column, start_line }
        };
        frames.clear();
        for call in calls.at(position) {
            let (name, start_line) = origins.describe(call.origin);
            frames.push(frame(texts.get(name), start_line, place));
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
