//! OTLP profiles, in the layout of opentelemetry-proto 1.10 and later.

use indexmap::{IndexMap, IndexSet};
use opentelemetry_proto::tonic::collector::profiles::v1development::ExportProfilesServiceRequest;
use opentelemetry_proto::tonic::common::v1::{AnyValue, InstrumentationScope, KeyValue, any_value};
use opentelemetry_proto::tonic::profiles::v1development as otlp;
use opentelemetry_proto::tonic::resource::v1::Resource;
use prost::Message;

use crate::profile::contract::sample_type::SAMPLES;
use crate::profile::label::{self, LabelSpec, Source};
use crate::profile::{Id, Label, LabelsId, Profile, Timed, ValueType};

/// A time that counts for more than this, as that of a sampled wait may, is not worth repeating.
const MAX_REPEATS: i64 = 100;
/// One sample cannot be split between requests, and each of its times takes 8 bytes.
const MAX_TIMES_OF_SAMPLE: i64 = 50_000;

const MAPPING_BUILD_ID: &str = "process.executable.build_id.gnu";

/// An export request: a resource for each set of labels, and in it a profile for each sample type.
pub fn encode(profile: &Profile) -> Vec<u8> {
    let (attributes, links) = Default::default();
    let mut encoder = Encoder { profile, strings: IndexSet::from([""]), attributes, links };
    let mut resources: IndexMap<Vec<Label>, Vec<usize>> = IndexMap::new();
    for (row, sample) in profile.samples.iter().enumerate() {
        resources.entry(resource_labels(profile, sample.labels)).or_default().push(row);
    }
    let resource_profiles =
        resources.iter().map(|(labels, rows)| encoder.resource(labels, rows)).collect();
    ExportProfilesServiceRequest { resource_profiles, dictionary: Some(encoder.dictionary()) }
        .encode_to_vec()
}

/// Those of a sample's labels that say which resource it belongs to.
pub fn resource_labels(profile: &Profile, labels: LabelsId) -> Vec<Label> {
    labels_of(profile, labels, false)
}

fn labels_of(profile: &Profile, labels: LabelsId, of_samples: bool) -> Vec<Label> {
    let is_wanted = |label: &Label| {
        let spec = label::find_pushed(&profile.strings[label.key]);
        spec.is_some_and(|spec| spec.source == Source::Sample) == of_samples
            && !spec.is_some_and(LabelSpec::is_link)
    };
    profile.labels[labels].iter().copied().filter(is_wanted).collect()
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Value<'a> {
    Text(&'a str),
    Number(i64),
}

impl From<Value<'_>> for AnyValue {
    fn from(value: Value) -> Self {
        // Pyroscope resolves no index into the string table here.
        let value = match value {
            Value::Text(text) => any_value::Value::StringValue(text.to_owned()),
            Value::Number(number) => any_value::Value::IntValue(number),
        };
        Self { value: Some(value) }
    }
}

struct Encoder<'a> {
    profile: &'a Profile,
    strings: IndexSet<&'a str>,
    attributes: IndexSet<(&'a str, Value<'a>)>,
    links: IndexSet<([u8; 16], [u8; 8])>,
}

impl<'a> Encoder<'a> {
    fn convert(&self, label: &Label) -> (&'a str, Value<'a>) {
        let (key, text) = (&self.profile.strings[label.key], &self.profile.strings[label.text]);
        let spec = label::find_pushed(key);
        let name = spec.map_or(key, |spec| spec.otlp_name);
        let number = if text.is_empty() {
            Some(label.number)
        } else {
            text.parse().ok().filter(|_| spec.is_some_and(|spec| spec.is_number))
        };
        (name, number.map_or(Value::Text(text), Value::Number))
    }

    fn string(&mut self, text: &'a str) -> i32 {
        self.strings.insert_full(text).0 as i32
    }

    fn attribute(&mut self, attribute: (&'a str, Value<'a>)) -> i32 {
        self.attributes.insert_full(attribute).0 as i32 + 1
    }

    /// An id that is missing, or no hexadecimal number of its size, is all zeroes.
    fn link(&mut self, labels: LabelsId) -> i32 {
        fn id<const N: usize>(profile: &Profile, labels: LabelsId, key: &str) -> [u8; N] {
            let label = label::find(key).and_then(|spec| profile.label(labels, spec.pushed_name()));
            let decode = |label: &Label| {
                let (digits, mut id) = (profile.strings[label.text].replace('-', ""), [0; N]);
                // Some tracers have trace ids of 64 bits.
                let start = if digits.len() == 16 { N - 8 } else { 0 };
                hex::decode_to_slice(digits, &mut id[start..]).ok().map(|()| id)
            };
            label.and_then(decode).unwrap_or([0; N])
        }
        let link =
            (id(self.profile, labels, label::TRACE_ID), id(self.profile, labels, label::SPAN_ID));
        if link == Default::default() { 0 } else { self.links.insert_full(link).0 as i32 + 1 }
    }

    fn value_type(&mut self, kind: ValueType) -> otlp::ValueType {
        let [type_strindex, unit_strindex] =
            [kind.name, kind.unit].map(|text| self.string(&self.profile.strings[text]));
        otlp::ValueType { type_strindex, unit_strindex }
    }

    fn resource(&mut self, labels: &[Label], rows: &[usize]) -> otlp::ResourceProfiles {
        let attributes = labels.iter().map(|label| self.convert(label)).map(|(key, value)| {
            KeyValue { key: key.to_owned(), value: Some(value.into()), ..KeyValue::default() }
        });
        let resource = Resource { attributes: attributes.collect(), ..Resource::default() };
        let scope = InstrumentationScope {
            name: env!("CARGO_PKG_NAME").into(),
            version: env!("CARGO_PKG_VERSION").into(),
            ..InstrumentationScope::default()
        };
        let profiles = (0..self.profile.sample_types.len())
            .map(|column| self.column(column, rows))
            .filter(|profile| !profile.samples.is_empty())
            .collect();
        otlp::ResourceProfiles {
            resource: Some(resource),
            scope_profiles: vec![otlp::ScopeProfiles {
                scope: Some(scope),
                profiles,
                schema_url: String::new(),
            }],
            schema_url: String::new(),
        }
    }

    fn column(&mut self, column: usize, rows: &[usize]) -> otlp::Profile {
        let profile = self.profile;
        // Pyroscope refuses a sample with several values, so times can only be given where they
        // stand for the value too.
        let is_counted =
            |timed: &Timed| timed.length == 0 && (1..=MAX_REPEATS).contains(&timed.amount);
        let has_times = profile.type_of(column).1 == SAMPLES.1
            && profile.times.of(column).is_some()
            && rows.iter().all(|&row| {
                let times = profile.times.of_row(column, row);
                times.iter().all(is_counted)
                    && times.iter().map(|timed| timed.amount).sum::<i64>() <= MAX_TIMES_OF_SAMPLE
            });
        let last = profile.time_nanos.saturating_add(profile.duration_nanos.max(1) - 1);
        let timestamps = |row| {
            let times = profile.times.of_row(column, row).iter().filter(|_| has_times);
            let time = |timed: &Timed| timed.start.clamp(profile.time_nanos, last) as u64;
            times
                .flat_map(|timed| std::iter::repeat_n(time(timed), timed.amount as usize))
                .collect()
        };
        let sample = |&row: &usize| {
            let value = profile.values[row * profile.sample_types.len() + column];
            let labels = labels_of(profile, profile.samples[row].labels, true);
            (value != 0).then(|| otlp::Sample {
                stack_index: profile.samples[row].stack.index() as i32,
                attribute_indices: labels.iter().map(|l| self.attribute(self.convert(l))).collect(),
                values: if has_times { Vec::new() } else { vec![value] },
                timestamps_unix_nano: timestamps(row),
                link_index: self.link(profile.samples[row].labels),
            })
        };
        otlp::Profile {
            samples: rows.iter().filter_map(sample).collect(),
            sample_type: Some(self.value_type(profile.sample_types[column])),
            period_type: profile.period_type.map(|kind| self.value_type(kind)),
            period: profile.period,
            time_unix_nano: profile.time_nanos as u64,
            duration_nano: profile.duration_nanos as u64,
            ..otlp::Profile::default()
        }
    }

    fn dictionary(mut self) -> otlp::ProfilesDictionary {
        let profile = self.profile;
        let strings = &profile.strings;
        let mapping_table = table(profile.mappings.iter().map(|(_, mapping)| {
            let build_id = Some(&strings[mapping.build_id]).filter(|id| !id.is_empty());
            let build_id = build_id.map(|id| self.attribute((MAPPING_BUILD_ID, Value::Text(id))));
            otlp::Mapping {
                memory_start: mapping.start,
                memory_limit: mapping.limit,
                file_offset: mapping.file_offset,
                filename_strindex: self.string(&strings[mapping.file]),
                attribute_indices: Vec::from_iter(build_id),
            }
        }));
        let functions = profile.functions.iter().map(|(_, function)| otlp::Function {
            name_strindex: self.string(&strings[function.name]),
            system_name_strindex: self.string(&strings[function.system_name]),
            filename_strindex: self.string(&strings[function.file]),
            start_line: function.start_line,
        });
        // Parca 0.28 reads the entry before the one that a line names. So each function stands
        // twice, and lines name the second.
        let function_table = table(functions.flat_map(|function| [function; 2]));
        let location_table = table(profile.locations.iter().map(|(id, location)| {
            let kind = profile.frame_kind(id).otlp_type();
            let lines = profile.lines_of(id).iter().map(|line| otlp::Line {
                function_index: 2 * position(line.function),
                line: line.line,
                column: line.column,
            });
            otlp::Location {
                mapping_index: location.mapping.map_or(0, position),
                address: location.address,
                lines: lines.collect(),
                attribute_indices: vec![self.attribute(("profile.frame.type", Value::Text(kind)))],
            }
        }));
        // Our own stack 0 is the empty one already.
        let stacks = profile.stacks.iter().map(|(_, stack)| otlp::Stack {
            location_indices: stack.iter().copied().map(position).collect(),
        });
        let attributes = std::mem::take(&mut self.attributes).into_iter();
        let attribute_table = table(attributes.map(|(key, value)| otlp::KeyValueAndUnit {
            key_strindex: self.string(key),
            value: Some(value.into()),
            unit_strindex: 0,
        }));
        otlp::ProfilesDictionary {
            mapping_table,
            location_table,
            function_table,
            // The first has empty ids: zeroes of full length are allowed too, but Parca refuses those.
            link_table: table(self.links.iter().map(|(trace, span)| otlp::Link {
                trace_id: trace.to_vec(),
                span_id: span.to_vec(),
            })),
            string_table: self.strings.into_iter().map(str::to_owned).collect(),
            attribute_table,
            stack_table: stacks.collect(),
        }
    }
}

/// Every table starts with an empty entry, which stands for "none".
fn table<T: Default>(rows: impl IntoIterator<Item = T>) -> Vec<T> {
    [T::default()].into_iter().chain(rows).collect()
}

fn position(id: impl Id) -> i32 {
    id.index() as i32 + 1
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_become_links_after_the_zero_value() {
        let uuid = "0af76519-16cd-43dd-8448-eb211c80319c";
        let ids = [("", ""), (uuid, "00f067aa0ba902b7"), ("00000000000000ff", ""), ("req-1", "7")];
        let mut profile = crate::format::folded::read(b"a 1\nb 1\nc 1\nd 1").unwrap();
        for (row, (trace, span)) in ids.into_iter().enumerate() {
            let labels = [("trace.id", trace), ("span.id", span)];
            let labels = labels.map(|(key, text)| profile.text_label(key, text));
            profile.samples[row].labels = profile.labels.intern(&labels);
        }
        let request = ExportProfilesServiceRequest::decode(&*encode(&profile)).unwrap();
        let samples = &request.resource_profiles[0].scope_profiles[0].profiles[0].samples;
        assert_eq!(Vec::from_iter(samples.iter().map(|it| it.link_index)), [0, 1, 2, 0]);
        assert!(samples.iter().all(|sample| sample.attribute_indices.is_empty()));
        let links = request.dictionary.unwrap().link_table;
        let text = |link: &otlp::Link| hex::encode([&link.trace_id[..], &link.span_id].concat());
        let padded = format!("{:032x}{:016}", 0xff, 0);
        let due = ["", "0af7651916cd43dd8448eb211c80319c00f067aa0ba902b7", &padded];
        assert_eq!(Vec::from_iter(links.iter().map(text)), due);
    }
}
