//! Addresses to inlined frames: DWARF, symbol tables, Go and JIT code.

mod demangle;
mod symbols;

use std::path::PathBuf;
use std::sync::Arc;

use crate::binary::{Binary, FileOffset, Root};
use crate::profile::{Function, FunctionId, Line, LinesId, LocationId, Mapping, Profile};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Options {
    /// Searched by build id, before the host's own folder.
    pub debug_dirs: Vec<PathBuf>,
}

/// Where the names of one mapping come from.
#[derive(Clone, Debug)]
pub enum Source {
    Binary(Arc<Binary>),
    /// Generated code. `pid` is the one that the process knows itself by.
    PerfMap {
        root: Arc<Root>,
        pid: u32,
    },
    Missing,
}

/// What could not be named.
#[derive(Debug, Default)]
pub struct Naming {
    unnamed: Vec<LocationId>,
}

impl Naming {
    pub fn advice(&self, profile: &Profile) -> Option<String> {
        (self.unnamed.len() * 2 > profile.locations.len())
            .then(|| "Most frames have no name: install the binaries' debug files.".to_owned())
    }
}

pub struct Symbolizer {}

impl Symbolizer {
    pub fn new(_options: Options) -> Self {
        Self {}
    }

    /// Gives lines to every location that has none. `sources` has one entry for each mapping.
    pub fn name_locations(
        &mut self,
        profile: &mut Profile,
        sources: &[Source],
        progress: &dyn Fn(usize, usize),
    ) -> Naming {
        let mut wanted = vec![Vec::new(); sources.len()];
        for (id, location) in profile.locations.iter() {
            if let Some(mapping) = location.mapping.filter(|_| location.lines == LinesId::default())
            {
                let Mapping { start, file_offset, .. } = profile.mappings[mapping];
                let offset = location.address.wrapping_sub(start).wrapping_add(file_offset);
                wanted[mapping.0 as usize].push((offset, id));
            }
        }
        let mut naming = Naming::default();
        let mut functions = foldhash::HashMap::<Function, FunctionId>::default();
        for (index, (mut wanted, source)) in wanted.into_iter().zip(sources).enumerate() {
            progress(index, sources.len());
            wanted.sort_unstable();
            let mut names = vec![None; wanted.len()];
            if let Source::Binary(binary) = source {
                let address = |offset| binary.address_of(FileOffset(offset)).unwrap_or_default().0;
                let addresses: Vec<u64> =
                    wanted.iter().map(|&(offset, _)| address(offset)).collect();
                for table in [symbols::Table::Dynamic, symbols::Table::Full] {
                    let mut found = |at: usize, name: &str| names[at] = Some(name.to_owned());
                    symbols::find(binary, table, &addresses, &|_| None, &mut found);
                }
            }
            let mapping = crate::profile::MappingId(index as u32);
            profile.mappings[mapping].has_functions = true;
            let path = &profile.strings[profile.mappings[mapping].file];
            let file = path.rsplit('/').next().unwrap_or_default().to_owned();
            for ((offset, location), name) in wanted.into_iter().zip(names) {
                let name = name.unwrap_or_else(|| {
                    naming.unnamed.push(location);
                    format!("{file}+{offset:#x}")
                });
                let name = profile.strings.intern(&demangle::demangle(&name));
                let function = Function { name, ..Function::default() };
                let function =
                    *functions.entry(function).or_insert_with(|| profile.functions.push(function));
                profile.locations[location].lines =
                    profile.lines.intern(&[Line { function, ..Line::default() }]);
            }
        }
        naming
    }
}
