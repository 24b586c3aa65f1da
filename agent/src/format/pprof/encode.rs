//! The model as pprof. Mappings, locations and functions are numbered from 1 in table order, which
//! Parca insists on.

use super::writer::{Counter, ShortVarint, Sink, Writer};
use super::{field, times};
use crate::profile::{
    Function, FunctionId, Id, Label, LabelsId, Location, LocationId, Mapping, MappingId, Profile,
    StackId, StringId, ValueType, Waker,
};

/// Plain protobuf, in a few allocations whatever the profile's size.
pub fn encode(profile: &Profile) -> Vec<u8> {
    let encoder = Encoder::new(profile);
    let mut counter = Counter::default();
    encoder.profile(&mut counter);
    let mut writer = Writer::new(counter);
    encoder.profile(&mut writer);
    writer.finish()
}

pub fn encoded_len(profile: &Profile) -> usize {
    let mut counter = Counter::default();
    Encoder::new(profile).profile(&mut counter);
    counter.size
}

struct Encoder<'a> {
    profile: &'a Profile,
    location_ids: Vec<ShortVarint>,
    /// The size of each stack's packed location ids.
    stack_sizes: Vec<usize>,
    times: Vec<times::Column>,
}

impl<'a> Encoder<'a> {
    fn new(profile: &'a Profile) -> Self {
        let location_ids: Vec<_> =
            profile.locations.iter().map(|(id, _)| ShortVarint::new(number(id) as u32)).collect();
        let size =
            |stack: &[LocationId]| stack.iter().map(|id| location_ids[id.index()].size()).sum();
        let stack_sizes = profile.stacks.iter().map(|(_, stack)| size(stack)).collect();
        Self { profile, location_ids, stack_sizes, times: times::encode(profile) }
    }

    fn profile(&self, out: &mut impl Sink) {
        use field::profile::*;
        let profile = self.profile;
        for &kind in &profile.sample_types {
            out.nested(SAMPLE_TYPE, |out| value_type(out, kind));
        }
        for (sample, values) in profile.rows() {
            out.nested(SAMPLE, |out| {
                self.sample(out, sample.stack, sample.labels, values);
                if let Some(Waker { stack, labels }) = sample.waker {
                    out.nested(field::sample::WAKER, |out| self.sample(out, stack, labels, &[]));
                }
            });
        }
        for (id, row) in profile.mappings.iter() {
            out.nested(MAPPING, |out| mapping(out, id, row));
        }
        for (id, row) in profile.locations.iter() {
            out.nested(LOCATION, |out| self.location(out, id, row));
        }
        for (id, row) in profile.functions.iter() {
            out.nested(FUNCTION, |out| function(out, id, row));
        }
        for index in 0..profile.strings.len() {
            out.bytes(STRING, profile.strings.bytes(StringId::at(index)));
        }
        string(out, DROP_FRAMES, profile.drop_frames);
        string(out, KEEP_FRAMES, profile.keep_frames);
        out.number(TIME_NANOS, profile.time_nanos as u64);
        out.number(DURATION_NANOS, profile.duration_nanos as u64);
        if let Some(kind) = profile.period_type {
            out.nested(PERIOD_TYPE, |out| value_type(out, kind));
        }
        out.number(PERIOD, profile.period as u64);
        if !profile.comments.is_empty() {
            out.nested(COMMENT, |out| {
                profile.comments.iter().for_each(|id| out.varint(id.0.into()))
            });
        }
        string(out, DEFAULT_SAMPLE_TYPE, profile.default_sample_type);
        string(out, DOC_URL, profile.doc_url);
        self.times.iter().for_each(|column| out.nested(TIMES, |out| column.write(out)));
    }

    fn sample(&self, out: &mut impl Sink, id: StackId, labels: LabelsId, values: &[i64]) {
        use field::sample::*;
        let stack = &self.profile.stacks[id];
        if !stack.is_empty() {
            let ids = self.location_ids.as_slice();
            let size = self.stack_sizes[id.index()];
            out.packed(LOCATION_ID, size, stack.iter().map(|id| ids[id.index()]));
        }
        if !values.is_empty() {
            out.nested(VALUE, |out| values.iter().for_each(|&value| out.varint(value as u64)));
        }
        for row in &self.profile.labels[labels] {
            out.nested(LABEL, |out| label(out, row));
        }
    }

    fn location(&self, out: &mut impl Sink, id: LocationId, location: &Location) {
        use field::location::*;
        out.number(ID, number(id));
        out.number(MAPPING_ID, location.mapping.map_or(0, number));
        out.number(ADDRESS, location.address);
        for line in &self.profile.lines[location.lines] {
            out.nested(LINE, |out| {
                out.number(field::line::FUNCTION_ID, number(line.function));
                out.number(field::line::LINE, line.line as u64);
                out.number(field::line::COLUMN, line.column as u64);
            });
        }
        out.number(IS_FOLDED, location.is_folded.into());
    }
}

fn number(id: impl Id) -> u64 {
    id.index() as u64 + 1
}

#[inline]
fn string(out: &mut impl Sink, field: usize, id: StringId) {
    out.number(field, id.0.into());
}

fn value_type(out: &mut impl Sink, kind: ValueType) {
    string(out, field::value_type::NAME, kind.name);
    string(out, field::value_type::UNIT, kind.unit);
}

fn label(out: &mut impl Sink, label: &Label) {
    use field::label::*;
    string(out, KEY, label.key);
    string(out, TEXT, label.text);
    out.number(NUMBER, label.number as u64);
    string(out, UNIT, label.unit);
}

fn mapping(out: &mut impl Sink, id: MappingId, mapping: &Mapping) {
    use field::mapping::*;
    out.number(ID, number(id));
    out.number(START, mapping.start);
    out.number(LIMIT, mapping.limit);
    out.number(FILE_OFFSET, mapping.file_offset);
    string(out, FILE, mapping.file);
    string(out, BUILD_ID, mapping.build_id);
    out.number(HAS_FUNCTIONS, mapping.has_functions.into());
    out.number(HAS_FILENAMES, mapping.has_filenames.into());
    out.number(HAS_LINE_NUMBERS, mapping.has_line_numbers.into());
    out.number(HAS_INLINE_FRAMES, mapping.has_inline_frames.into());
    string(out, field::FILE_ID, mapping.file_id);
}

fn function(out: &mut impl Sink, id: FunctionId, function: &Function) {
    use field::function::*;
    out.number(ID, number(id));
    string(out, NAME, function.name);
    string(out, SYSTEM_NAME, function.system_name);
    string(out, FILE, function.file);
    out.number(START_LINE, function.start_line as u64);
    string(out, field::FILE_ID, function.file_id);
}
