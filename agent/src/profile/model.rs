//! The profile itself: pprof's model, with every stack and label set held once.

use super::table::{
    FunctionId, LabelsId, LinesId, LocationId, MappingId, Slices, StackId, StringId, Strings, Table,
};
use super::times::Times;

#[derive(Clone, Debug, Default)]
pub struct Profile {
    pub strings: Strings,
    pub sample_types: Vec<ValueType>,
    /// The first is the main executable.
    pub mappings: Table<MappingId, Mapping>,
    pub functions: Table<FunctionId, Function>,
    pub locations: Table<LocationId, Location>,
    /// Innermost inlined function first.
    pub lines: Slices<LinesId, Line>,
    /// Leaf first.
    pub stacks: Slices<StackId, LocationId>,
    pub labels: Slices<LabelsId, Label>,
    pub samples: Vec<Sample>,
    /// For each sample in turn, one value per sample type.
    pub values: Vec<i64>,
    /// When those values arose, if that is known.
    pub times: Times,
    pub time_nanos: i64,
    pub duration_nanos: i64,
    pub period_type: Option<ValueType>,
    pub period: i64,
    pub comments: Vec<StringId>,
    pub default_sample_type: StringId,
    pub drop_frames: StringId,
    pub keep_frames: StringId,
    pub doc_url: StringId,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct ValueType {
    pub name: StringId,
    pub unit: StringId,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Sample {
    pub stack: StackId,
    pub labels: LabelsId,
    /// Who ended the sample's waits. Waits with different wakers are different samples.
    pub waker: Option<Waker>,
}

/// A thread at the moment at which it woke another: for a lock, its holder as it let go.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Waker {
    /// In [`Profile::stacks`], where it may be the stack of no sample.
    pub stack: StackId,
    /// `process`, `pid`, `tid`, `thread` and the like, as on that thread's own samples.
    pub labels: LabelsId,
}

impl Sample {
    /// Its own and its waker's, for code that makes a new table of stacks.
    pub fn stacks_mut(&mut self) -> impl Iterator<Item = &mut StackId> {
        std::iter::once(&mut self.stack).chain(self.waker.as_mut().map(|waker| &mut waker.stack))
    }

    /// Likewise.
    pub fn labels_mut(&mut self) -> impl Iterator<Item = &mut LabelsId> {
        std::iter::once(&mut self.labels).chain(self.waker.as_mut().map(|waker| &mut waker.labels))
    }
}

/// A text label if `text` is not empty, else a number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Label {
    pub key: StringId,
    pub text: StringId,
    pub number: i64,
    pub unit: StringId,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Mapping {
    pub start: u64,
    pub limit: u64,
    pub file_offset: u64,
    pub file: StringId,
    pub build_id: StringId,
    /// What tells the file from others of its path; see `binary::FileId`. Only we write it.
    pub file_id: StringId,
    pub has_functions: bool,
    pub has_filenames: bool,
    pub has_line_numbers: bool,
    pub has_inline_frames: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Location {
    pub mapping: Option<MappingId>,
    /// In our own profiles, a caller's address lies inside its call instruction.
    pub address: u64,
    pub lines: LinesId,
    pub is_folded: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Line {
    pub function: FunctionId,
    pub line: i64,
    pub column: i64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Function {
    pub name: StringId,
    /// The mangled name, or empty: pprof mangles `name` further when the two are equal.
    pub system_name: StringId,
    pub file: StringId,
    /// As in [`Mapping`].
    pub file_id: StringId,
    pub start_line: i64,
}

impl Profile {
    pub fn value_type(&mut self, name: &str, unit: &str) -> ValueType {
        ValueType { name: self.strings.intern(name), unit: self.strings.intern(unit) }
    }

    pub fn text_label(&mut self, key: &str, text: &str) -> Label {
        Label { key: self.strings.intern(key), text: self.strings.intern(text), ..Label::default() }
    }

    pub fn number_label(&mut self, key: &str, number: i64) -> Label {
        Label { key: self.strings.intern(key), number, ..Label::default() }
    }

    pub fn push_sample(&mut self, sample: Sample, values: &[i64]) {
        assert_eq!(values.len(), self.sample_types.len(), "one value per sample type");
        self.samples.push(sample);
        self.values.extend_from_slice(values);
    }

    /// Each sample with its values.
    pub fn rows(&self) -> impl ExactSizeIterator<Item = (Sample, &[i64])> {
        let width = self.sample_types.len();
        let row = move |(index, &sample)| (sample, &self.values[index * width..][..width]);
        self.samples.iter().enumerate().map(row)
    }

    /// The position of the sample type called `name` among each sample's values.
    pub fn column(&self, name: &str) -> Option<usize> {
        self.sample_types.iter().position(|kind| &self.strings[kind.name] == name)
    }

    /// A location's frames, innermost first.
    pub fn lines_of(&self, location: LocationId) -> &[Line] {
        &self.lines[self.locations[location].lines]
    }

    pub fn label(&self, labels: LabelsId, key: &str) -> Option<&Label> {
        self.labels[labels].iter().find(|label| self.strings.bytes(label.key) == key.as_bytes())
    }
}
