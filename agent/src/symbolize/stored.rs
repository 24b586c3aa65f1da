//! Naming a stored profile afterwards, with the files that its build ids lead to.

use std::path::Path;
use std::sync::Arc;

use super::diagnostics::Missing;
use super::{Naming, Source, Symbolizer};
use crate::binary::{Binary, BuildId, FileId, Segment};
use crate::profile::{FrameKind, Id, Line, LinesId, Mapping, Profile, StringId};

const PAGE_BYTES: u64 = 4096;

pub struct Resymbolized {
    /// Locations that had no source lines.
    pub lacking: usize,
    pub improved: usize,
    pub naming: Naming,
}

impl Symbolizer {
    /// No location ends up with less than it had.
    pub fn improve(
        &mut self,
        profile: &mut Profile,
        progress: &dyn Fn(usize, usize),
    ) -> Resymbolized {
        let lacking = profile.locations.iter().filter_map(|(id, location)| {
            let mapping = location.mapping?;
            let is_code = location.address != 0 && rank(profile, location.lines) < Rank::Lines;
            is_code.then_some((id, mapping, location.lines))
        });
        let lacking: Vec<_> = lacking.collect();
        let mut ids = vec![None; profile.mappings.len()];
        for &(_, mapping, _) in &lacking {
            ids[mapping.index()].get_or_insert_with(|| {
                BuildId::parse(&profile.strings[profile.mappings[mapping].build_id])
            });
        }
        let find = |symbolizer: &Self, position: usize| {
            let mapping = &profile.mappings[Id::at(position)];
            symbolizer.source_of(
                mapping,
                &FileId::parse(&profile.strings[mapping.file_id]).unwrap_or_default(),
                profile.strings[mapping.file].as_ref(),
                ids[position].as_ref()?.as_ref()?,
            )
        };
        for (position, id) in ids.iter().enumerate() {
            if let Some(Some(id)) = id
                && self.downloads.is_some()
                && find(self, position).is_none()
            {
                self.downloads.iter_mut().for_each(|downloads| downloads.ask(id));
            }
        }
        self.wait_for_downloads(progress);
        let sources: Vec<_> =
            (0..ids.len()).map(|at| find(self, at).unwrap_or(Source::Missing)).collect();

        let mut unimproved: Vec<_> =
            profile.mappings.iter().map(|(id, &old)| Some((id, old))).collect();
        lacking.iter().for_each(|&(id, ..)| profile.locations[id].lines = LinesId::default());
        let mut naming = self.name_locations(profile, &sources, progress);
        let mut improved = 0;
        for &(id, mapping, old) in &lacking {
            if rank(profile, profile.locations[id].lines) > rank(profile, old).max(Rank::Offset) {
                improved += 1;
                unimproved[mapping.index()] = None;
            } else {
                profile.locations[id].lines = old;
            }
        }
        // pprof does not try to name a mapping that claims to have its functions.
        unimproved.into_iter().flatten().for_each(|(id, old)| profile.mappings[id] = old);
        naming.revise(|id, _| {
            let location = &profile.locations[id];
            let is_generated = profile.mapping_kind(location.mapping?) == FrameKind::Generated;
            (rank(profile, location.lines) < Rank::Name && !is_generated)
                .then_some(Missing::DebugFile)
        });
        Resymbolized { lacking: lacking.len(), improved, naming }
    }

    fn source_of(
        &self,
        mapping: &Mapping,
        file_id: &FileId,
        path: &Path,
        id: &BuildId,
    ) -> Option<Source> {
        let (roots, path) = (file_id.roots(&[]), std::path::absolute(path).unwrap_or_default());
        let here = roots
            .iter()
            .flat_map(|root| Binary::open(root, &path))
            .find(|file| file.build_id() == Some(id));
        let file = Arc::new(here.or_else(|| self.files.as_ref()?.find_by_id(id, None))?);
        if file.has_section(".text") || file.section_addresses(".text").is_none() {
            return Some(Source::Binary(file));
        }
        Some(Source::DebugFile { start: start_in(&file, mapping)?, file })
    }
}

/// objcopy leaves a debug file no true offsets. A loader maps a segment whole, so its size tells.
fn start_in(debug: &Binary, mapping: &Mapping) -> Option<u64> {
    let pages =
        |start: u64, size: u64| (start % PAGE_BYTES).saturating_add(size).div_ceil(PAGE_BYTES);
    let mapped = pages(0, mapping.limit.wrapping_sub(mapping.start));
    let is_mapped = |code: &Segment| {
        // Where the first segment is code, the loader maps the whole file with it.
        pages(code.address, code.size) == mapped
            || mapping.file_offset == 0 && code.address == debug.base()
    };
    let mut candidates = debug.code().filter(is_mapped);
    let code = candidates.next().filter(|_| candidates.next().is_none())?;
    Some(code.address - code.address % PAGE_BYTES)
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Nothing,
    Offset,
    Name,
    Lines,
}

fn rank(profile: &Profile, lines: LinesId) -> Rank {
    let of_line = |line: &Line| {
        let function = &profile.functions[line.function];
        let name = &profile.strings[function.name];
        let offset = name.rsplit_once("+0x").map(|(_, offset)| u64::from_str_radix(offset, 16));
        if name.is_empty() || offset.is_some_and(|offset| offset.is_ok()) {
            Rank::Offset
        } else if function.file == StringId::default() {
            Rank::Name
        } else {
            Rank::Lines
        }
    };
    profile.lines[lines].iter().map(of_line).max().unwrap_or(Rank::Nothing)
}
