//! A pprof file as named stacks, values and labels.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::io::Read as _;
use std::path::Path;
use std::sync::Arc;

use prost::Message as _;

use crate::proto;

/// A decoded profile. Reading it checks that every id and string index leads somewhere.
#[derive(Clone, Debug)]
pub struct Profile {
    /// Each column's name and unit.
    pub sample_types: Vec<(String, String)>,
    pub samples: Vec<Sample>,
    pub raw: proto::Profile,
}

#[derive(Clone, Debug)]
pub struct Sample {
    /// From the root to the leaf, with inlined calls as frames of their own.
    pub frames: Vec<Arc<Frame>>,
    pub values: Vec<i64>,
    /// Numbers, such as `pid`, are in decimal.
    pub labels: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default)]
pub struct Frame {
    /// Empty where the location has no lines.
    pub name: String,
    pub system_name: String,
    pub file: String,
    pub line: i64,
    /// Whether it was inlined into the frame before it.
    pub inlined: bool,
    pub address: u64,
    /// The mapping's file name and build id, and the address as an offset in that file.
    pub binary: String,
    pub build_id: String,
    pub file_offset: u64,
}

impl Profile {
    #[track_caller]
    pub fn read(path: impl AsRef<Path>) -> Self {
        let path = path.as_ref();
        Self::decode(
            &fs::read(path)
                .unwrap_or_else(|error| panic!("cannot read {}: {error}", path.display())),
        )
    }

    /// Takes gzipped or plain bytes.
    pub fn decode(bytes: &[u8]) -> Self {
        if bytes.starts_with(&[0x1f, 0x8b]) {
            let mut plain = Vec::new();
            flate2::read::GzDecoder::new(bytes)
                .read_to_end(&mut plain)
                .expect("the profile is damaged gzip");
            return Self::decode(&plain);
        }
        Self::from_proto(proto::Profile::decode(bytes).expect("the profile is not pprof"))
    }

    fn from_proto(raw: proto::Profile) -> Self {
        assert_eq!(
            raw.string_table.first().map(String::as_str),
            Some(""),
            "string 0 must be empty"
        );
        let text = |index: i64| raw.string_table[index as usize].clone();
        let locations = frames_by_location(&raw);
        let samples = raw.sample.iter().map(|sample| {
            assert_eq!(
                sample.value.len(),
                raw.sample_type.len(),
                "a sample needs one value for each type"
            );
            let labels = sample.label.iter().map(|label| {
                (
                    text(label.key),
                    if label.str == 0 { label.num.to_string() } else { text(label.str) },
                )
            });
            Sample {
                frames: sample
                    .location_id
                    .iter()
                    .rev()
                    .flat_map(|id| locations[id].iter().cloned())
                    .collect(),
                values: sample.value.clone(),
                labels: labels.collect(),
            }
        });
        let sample_types =
            raw.sample_type.iter().map(|column| (text(column.r#type), text(column.unit))).collect();
        Self { sample_types, samples: samples.collect(), raw }
    }

    /// The index in [`Sample::values`] of a sample type, such as `off_cpu`.
    #[track_caller]
    pub fn column(&self, name: &str) -> usize {
        let found = self.sample_types.iter().position(|(column, _)| column == name);
        found.unwrap_or_else(|| panic!("no sample type {name} among {:?}", self.sample_types))
    }

    /// The total of a sample type, over the samples that `keep` accepts.
    #[track_caller]
    pub fn sum(&self, sample_type: &str, keep: impl Fn(&Sample) -> bool) -> i64 {
        let column = self.column(sample_type);
        self.samples.iter().filter(|sample| keep(sample)).map(|sample| sample.values[column]).sum()
    }

    /// How many CPU samples `keep` accepts.
    #[track_caller]
    pub fn count(&self, keep: impl Fn(&Sample) -> bool) -> i64 {
        self.sum("samples", keep)
    }

    /// A sample type's totals by stack, as `root;…;leaf`.
    pub fn folded(&self, sample_type: &str) -> BTreeMap<String, i64> {
        let column = self.column(sample_type);
        let mut totals = BTreeMap::new();
        for sample in self.samples.iter().filter(|sample| sample.values[column] != 0) {
            *totals.entry(sample.names().join(";")).or_default() += sample.values[column];
        }
        totals
    }

    /// The heaviest stacks, for the message of a failed assertion.
    pub fn describe(&self) -> String {
        let mut totals = HashMap::<String, Vec<i64>>::new();
        for sample in &self.samples {
            let sums =
                totals.entry(sample.describe()).or_insert_with(|| vec![0; sample.values.len()]);
            sums.iter_mut().zip(&sample.values).for_each(|(sum, value)| *sum += value);
        }
        let mut rows: Vec<_> = totals.into_iter().map(|(stack, sums)| (sums, stack)).collect();
        rows.sort_by(|one, other| other.cmp(one));
        rows.iter().take(6).map(|(sums, stack)| format!("{sums:?} {stack}\n")).collect()
    }
}

impl Sample {
    /// Every frame's name, from the root.
    pub fn names(&self) -> Vec<&str> {
        self.frames.iter().map(|frame| frame.name.as_str()).collect()
    }

    /// The same without the kernel's frames.
    pub fn user_names(&self) -> Vec<&str> {
        self.frames
            .iter()
            .filter(|frame| !frame.is_kernel())
            .map(|frame| frame.name.as_str())
            .collect()
    }

    /// Whether a function of this name is on the stack.
    pub fn has(&self, name: &str) -> bool {
        self.frames.iter().any(|frame| frame.name == name)
    }

    /// A label's value, or the empty string.
    pub fn label(&self, key: &str) -> &str {
        self.labels.get(key).map_or("", String::as_str)
    }

    pub fn is_whole(&self) -> bool {
        self.label("stack") == "whole"
    }

    /// The REASON of a root frame `[truncated: REASON]`.
    pub fn truncation(&self) -> Option<&str> {
        self.frames.first()?.name.strip_prefix("[truncated: ")?.strip_suffix(']')
    }

    /// One line, with recursion folded.
    pub fn describe(&self) -> String {
        let names = self.names();
        let runs = names.chunk_by(PartialEq::eq).map(|run| match run {
            [name] => name.to_string(),
            _ => format!("{} ×{}", run[0], run.len()),
        });
        format!(
            "{} ({}): {}",
            self.label("process"),
            self.label("stack"),
            runs.collect::<Vec<_>>().join(";")
        )
    }
}

impl Frame {
    pub fn is_kernel(&self) -> bool {
        self.address >= 0xffff_8000_0000_0000 || self.binary == "[kernel.kallsyms]"
    }
}

/// Each location's frames, outermost first.
fn frames_by_location(raw: &proto::Profile) -> HashMap<u64, Vec<Arc<Frame>>> {
    let text = |index: i64| raw.string_table[index as usize].clone();
    let functions: HashMap<_, _> =
        raw.function.iter().map(|function| (function.id, function)).collect();
    let mappings: HashMap<_, _> = raw.mapping.iter().map(|mapping| (mapping.id, mapping)).collect();
    let frames_of = |location: &proto::Location| {
        let mut place = Frame { address: location.address, ..Frame::default() };
        if location.mapping_id != 0 {
            let mapping = mappings[&location.mapping_id];
            place.binary = text(mapping.filename);
            place.build_id = text(mapping.build_id);
            place.file_offset = location
                .address
                .wrapping_sub(mapping.memory_start)
                .wrapping_add(mapping.file_offset);
        }
        if location.line.is_empty() {
            return vec![Arc::new(place)];
        }
        let calls = location.line.iter().rev().enumerate().map(|(depth, line)| {
            let function = functions[&line.function_id];
            let (name, system_name, file) =
                (text(function.name), text(function.system_name), text(function.filename));
            Arc::new(Frame {
                name,
                system_name,
                file,
                line: line.line,
                inlined: depth > 0,
                ..place.clone()
            })
        });
        calls.collect()
    };
    raw.location.iter().map(|location| (location.id, frames_of(location))).collect()
}
