//! What has been found out about one binary's addresses, with each name held once.

use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexSet;

use super::demangle::demangle;
use super::file_ids::SourceIds;
use crate::profile::{
    Function, FunctionId, Id, Line, LinesId, LocationId, Profile, Slices, StringId, Strings,
};

#[derive(Clone, Copy, Debug, Default)]
pub struct Frame<'a> {
    pub function: &'a str,
    pub file: &'a str,
    /// Of the file's text.
    pub md5: Option<&'a [u8; 16]>,
    pub line: u32,
    pub column: u32,
    pub start_line: u32,
}

/// How much is known of an address, in rising order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Detail {
    Offset,
    Name,
    Lines,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mangling {
    Mangled,
    Plain,
}

#[derive(Default)]
pub struct SymbolCache {
    by_address: HashMap<u64, (LinesId, Detail)>,
    lines: Slices<LinesId, Line>,
    /// Here a `file_id` is just the MD5, since several roots may share a binary.
    functions: IndexSet<Function, RandomState>,
    strings: Strings,
    demangled: HashMap<StringId, StringId>,
    text_bytes: usize,
}

impl SymbolCache {
    pub fn has(&self, address: u64) -> bool {
        self.by_address.contains_key(&address)
    }

    pub fn lacking(&self, addresses: &[u64]) -> Vec<u64> {
        addresses.iter().copied().filter(|&address| !self.has(address)).collect()
    }

    /// Roughly, with the room that its tables have grown into.
    pub fn bytes(&self) -> usize {
        let rows = self.by_address.len() + self.lines.item_count() + self.functions.len();
        (self.text_bytes + 32 * (rows + self.strings.len())) * 3 / 2
    }

    pub fn add_name(&mut self, address: u64, function: &str, mangling: Mangling, detail: Detail) {
        self.add(address, &[Frame { function, ..Frame::default() }], mangling, detail);
    }

    /// `frames` are innermost first.
    pub fn add(&mut self, address: u64, frames: &[Frame], mangling: Mangling, detail: Detail) {
        let lines = frames.iter().map(|frame| {
            let linked = self.text(frame.function);
            let name = match (mangling, self.demangled.get(&linked)) {
                (Mangling::Plain, _) => linked,
                (Mangling::Mangled, Some(&name)) => name,
                (Mangling::Mangled, None) => {
                    let name = self.text(&demangle(frame.function));
                    *self.demangled.entry(linked).or_insert(name)
                }
            };
            let system_name = if name == linked { StringId::default() } else { linked };
            let (file, start_line) = (self.text(frame.file), frame.start_line.into());
            let file_id = frame.md5.map(|md5| self.text(&hex::encode(md5))).unwrap_or_default();
            let (index, _) = self.functions.insert_full(Function {
                name,
                system_name,
                file,
                file_id,
                start_line,
            });
            Line {
                function: FunctionId::at(index),
                line: frame.line.into(),
                column: frame.column.into(),
            }
        });
        let lines: smallvec::SmallVec<[Line; 8]> = lines.collect();
        self.by_address.insert(address, (self.lines.intern(&lines), detail));
    }

    fn text(&mut self, text: &str) -> StringId {
        let count = self.strings.len();
        let id = self.strings.intern(text);
        self.text_bytes += if id.index() == count { text.len() } else { 0 };
        id
    }
}

/// Copies cached names into a profile.
pub struct ProfileWriter<'a> {
    profile: &'a mut Profile,
    functions: HashMap<Function, FunctionId>,
    source_ids: SourceIds,
    /// Bytes that may still be added. Each binary has a budget, but a profile has many binaries.
    room: usize,
}

impl<'a> ProfileWriter<'a> {
    pub fn new(profile: &'a mut Profile, room: usize, source_ids: SourceIds) -> Self {
        Self { profile, source_ids, functions: HashMap::default(), room }
    }

    /// None if the address is not cached, or no room for it.
    pub fn copy(&mut self, cache: &SymbolCache, address: u64, to: LocationId) -> Option<Detail> {
        let &(lines, detail) = cache.by_address.get(&address).filter(|_| self.room > 0)?;
        let lines = cache.lines[lines].iter().map(|line| {
            let known = cache.functions[line.function.index()];
            let [name, system_name, file] = [known.name, known.system_name, known.file]
                .map(|text| self.text(&cache.strings[text]));
            let file_id = self.source_id(to, file, &cache.strings[known.file_id]);
            let function = self.function(Function { name, system_name, file, file_id, ..known });
            Line { function, ..*line }
        });
        let lines: smallvec::SmallVec<[Line; 8]> = lines.collect();
        self.room = self.room.saturating_sub(size_of_val(&*lines));
        self.set(to, &lines, detail);
        Some(detail)
    }

    fn text(&mut self, text: &str) -> StringId {
        let count = self.profile.strings.len();
        let id = self.profile.strings.intern(text);
        // Twice, for the room that the table grows into.
        self.room = self.room.saturating_sub(if id.index() == count { 2 * text.len() } else { 0 });
        id
    }

    fn source_id(&mut self, location: LocationId, file: StringId, md5: &str) -> StringId {
        let mapping = self.profile.locations[location].mapping;
        let Some(mapping) = mapping.filter(|_| file != StringId::default()) else {
            return StringId::default();
        };
        let before = self.profile.strings.len();
        let id = self.source_ids.get(&mut self.profile.strings, mapping, file, md5);
        let added = if id.index() >= before { self.profile.strings[id].len() } else { 0 };
        self.room = self.room.saturating_sub(2 * added);
        id
    }

    /// One frame that has only a name.
    pub fn name(&mut self, location: LocationId, name: &str) {
        let name = self.profile.strings.intern(name);
        let function = self.function(Function { name, ..Function::default() });
        self.set(location, &[Line { function, ..Line::default() }], Detail::Offset);
    }

    pub fn name_by_offset(&mut self, location: LocationId, offset: u64) {
        let mapping = self.profile.locations[location].mapping;
        let path = mapping.map_or("", |id| &self.profile.strings[self.profile.mappings[id].file]);
        self.name(location, &format!("{}+{offset:#x}", path.rsplit('/').next().unwrap_or(path)));
    }

    fn set(&mut self, location: LocationId, lines: &[Line], detail: Detail) {
        self.profile.locations[location].lines = self.profile.lines.intern(lines);
        let Some(mapping) = self.profile.locations[location].mapping else { return };
        let (mapping, has_lines) = (&mut self.profile.mappings[mapping], detail == Detail::Lines);
        mapping.has_functions = true;
        mapping.has_filenames |= has_lines;
        mapping.has_line_numbers |= has_lines;
        mapping.has_inline_frames |= has_lines;
    }

    fn function(&mut self, function: Function) -> FunctionId {
        *self.functions.entry(function).or_insert_with(|| self.profile.functions.push(function))
    }
}
