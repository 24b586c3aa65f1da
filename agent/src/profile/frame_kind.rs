//! The kinds of frame. pprof has no field for one, so a location's mapping tells it. Stored files
//! hold the mappings' names: none may change.

use super::{Function, Line, Location, LocationId, MappingId, Profile};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FrameKind {
    /// Machine code in a file.
    Native,
    /// Machine code that a JIT compiler made.
    Generated,
    Kernel,
    /// Stands for no code, as `[truncated: REASON]` does. It has no mapping.
    Note,
    Python,
    Jvm,
    Node,
    Ruby,
    Php,
    Perl,
}

/// Each kind with the file name of its mapping, if it has one of its own, and OTLP's
/// `profile.frame.type`.
const TABLE: [(FrameKind, Option<&str>, &str); 10] = [
    (FrameKind::Native, None, "native"),
    (FrameKind::Generated, Some("[jit]"), "native"),
    (FrameKind::Kernel, Some("[kernel.kallsyms]"), "kernel"),
    (FrameKind::Note, None, "native"),
    (FrameKind::Python, Some("[python]"), "cpython"),
    (FrameKind::Jvm, Some("[jvm]"), "jvm"),
    (FrameKind::Node, Some("[node]"), "v8js"),
    (FrameKind::Ruby, Some("[ruby]"), "ruby"),
    (FrameKind::Php, Some("[php]"), "php"),
    (FrameKind::Perl, Some("[perl]"), "perl"),
];

impl FrameKind {
    pub fn mapping_name(self) -> Option<&'static str> {
        TABLE[self as usize].1
    }

    pub fn otlp_type(self) -> &'static str {
        TABLE[self as usize].2
    }
}

impl Profile {
    pub fn mapping_kind(&self, mapping: MappingId) -> FrameKind {
        let file = self.strings.bytes(self.mappings[mapping].file);
        let row = TABLE.iter().find(|(_, name, _)| name.map(str::as_bytes) == Some(file));
        row.map_or(FrameKind::Native, |&(kind, ..)| kind)
    }

    pub fn frame_kind(&self, location: LocationId) -> FrameKind {
        let is_in_brackets =
            |line: &Line| self.strings.bytes(self.functions[line.function].name).starts_with(b"[");
        match self.locations[location].mapping {
            Some(mapping) => self.mapping_kind(mapping),
            None if self.lines_of(location).iter().any(is_in_brackets) => FrameKind::Note,
            None => FrameKind::Native,
        }
    }

    /// A new location that has a name and nothing else.
    pub fn named_location(&mut self, name: &str) -> LocationId {
        let location = self.locations.push(Location::default());
        self.name_location(location, name);
        location
    }

    pub fn name_location(&mut self, location: LocationId, name: &str) {
        let name = self.strings.intern(name);
        let function = self.functions.push(Function { name, ..Function::default() });
        self.locations[location].lines = self.lines.intern(&[Line { function, ..Line::default() }]);
    }
}
