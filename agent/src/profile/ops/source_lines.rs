//! A profile's frames by source line.

use foldhash::fast::RandomState;
use indexmap::IndexMap;

use super::costs::Keys;
use super::frames::{Frames, NameId};
use crate::profile::{Profile, StringId};

/// Two functions on one line, as a closure and its parent may be, do not share a cost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SourceLine {
    pub function: NameId,
    pub file: StringId,
    /// Zero if the profile does not say.
    pub number: i64,
}

pub struct SourceLines {
    /// Each with the line on which its function starts.
    lines: IndexMap<SourceLine, i64, RandomState>,
    /// Each location's lines. An inlined call has one, and the code inlined there another.
    pub keys: Keys,
}

impl SourceLines {
    pub fn new(profile: &Profile, frames: &Frames) -> Self {
        let mut lines = IndexMap::default();
        let keys = Keys::new(profile, |location, keys| {
            for (depth, &function) in frames.keys.of(location).iter().enumerate() {
                let line = profile.lines_of(location).get(depth);
                let known = line.map(|line| profile.functions[line.function]).unwrap_or_default();
                let number = line.map_or(0, |line| line.line.max(0));
                let entry = lines.entry(SourceLine { function, file: known.file, number });
                keys.push(entry.index() as u32);
                entry.or_insert(known.start_line);
            }
        });
        Self { lines, keys }
    }

    pub fn get(&self, key: u32) -> SourceLine {
        *self.lines.get_index(key as usize).expect("the key is one of ours").0
    }

    pub fn key(&self, line: SourceLine) -> Option<u32> {
        self.lines.get_index_of(&line).map(|index| index as u32)
    }

    pub fn start_of_function(&self, line: SourceLine) -> Option<i64> {
        self.lines.get(&line).copied().filter(|&start| start > 0)
    }
}
