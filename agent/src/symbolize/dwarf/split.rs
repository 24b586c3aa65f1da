//! Split DWARF: units whose entries lie in a `.dwo` file or a `.dwp` package.

use std::path::{Path, PathBuf};

use gimli::{DebugAddrBase, DebugRngListsBase, Dwarf, DwarfPackage, DwoId, SectionId, Unit};

use super::file::{DwarfFile, Part};
use super::texts::Text;
use super::{Files, Lookup, Query};
use crate::binary::{Binary, Bytes};

/// What stays of such a unit in the binary.
pub struct Skeleton {
    id: DwoId,
    /// The compiler's folder, and the file's name from there.
    path: [Text; 2],
    low_pc: u64,
    addresses_base: DebugAddrBase,
    ranges_base: DebugRngListsBase,
    positions: Vec<usize>,
}

impl Skeleton {
    pub fn new(unit: &Unit<Bytes>, id: DwoId, path: [Text; 2], positions: Vec<usize>) -> Self {
        let (addresses_base, ranges_base) = (unit.addr_base, unit.rnglists_base);
        Self { id, path, low_pc: unit.low_pc, addresses_base, ranges_base, positions }
    }

    fn in_package(
        &self,
        package: &DwarfFile,
        main: &Dwarf<Bytes>,
        query: Query,
        lookup: &mut Lookup,
    ) -> Option<()> {
        let section = |id| Ok::<_, gimli::Error>(package.bytes(id));
        let units = DwarfPackage::load(section, package.bytes(SectionId::DebugTypes)).ok()?;
        self.walk(package, &units.find_cu(self.id, main).ok()??, query, lookup)
    }

    fn in_own_file(
        &self,
        binary: &Binary,
        main: &Dwarf<Bytes>,
        query: Query,
        lookup: &mut Lookup,
    ) -> Option<()> {
        let built: PathBuf = self.path.iter().map(|&part| lookup.texts.get(part)).collect();
        let folder = binary.path().parent()?;
        let paths = [folder.join(&built), folder.join(built.file_name()?)];
        paths.iter().find_map(|path| {
            let file = Binary::open(&binary.root()?, path).ok()?;
            let file = DwarfFile::new(&file, Part::Split, lookup.budgets);
            let mut dwarf = file.dwarf();
            dwarf.make_dwo(main);
            self.walk(&file, &dwarf, query, lookup)
        })
    }

    /// None unless `dwarf` has the unit with our id.
    fn walk(
        &self,
        file: &DwarfFile,
        dwarf: &Dwarf<Bytes>,
        query: Query,
        lookup: &mut Lookup,
    ) -> Option<()> {
        let headers = dwarf.units().map_while(Result::ok);
        let mut unit = (headers.take_while(|_| lookup.budgets.check().is_some()))
            .filter_map(|header| Some(file.unit(dwarf, header.offset().0)?.0))
            .find(|unit| unit.dwo_id == Some(self.id))?;
        (unit.low_pc, unit.addr_base) = (self.low_pc, self.addresses_base);
        if unit.header.version() < 5 {
            unit.rnglists_base = self.ranges_base;
        }
        let own: Vec<u64> = self.positions.iter().map(|&at| query.addresses[at]).collect();
        lookup.calls.forget(&self.positions);
        let query = Query { addresses: &own, ..query };
        lookup.walk(unit.unit_ref(dwarf), Part::Split, query, &self.positions);
        Some(())
    }
}

pub fn walk(
    files: &Files,
    main: &DwarfFile,
    skeletons: &[Skeleton],
    query: Query,
    lookup: &mut Lookup,
) {
    let package = [files.binary, files.debug].into_iter().find_map(|file| {
        Binary::open(&file.root()?, &Path::with_added_extension(file.path(), "dwp")).ok()
    });
    let mut package = package.map(|file| DwarfFile::new(&file, Part::Split, lookup.budgets));
    let main = main.dwarf();
    for skeleton in skeletons {
        let packaged = package.as_mut().and_then(|package| {
            package.release();
            skeleton.in_package(package, &main, query, lookup)
        });
        if packaged.is_none() {
            skeleton.in_own_file(files.binary, &main, query, lookup);
        }
    }
}
