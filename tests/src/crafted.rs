//! Writing a pprof file with chosen stacks, a sample at a time.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufWriter, Write as _};
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message as _;

use crate::proto;

/// All its functions are in one source file and one binary.
pub struct Crafted {
    /// All but the samples. It is written last.
    pub header: proto::Profile,
    path: PathBuf,
    out: BufWriter<GzEncoder<File>>,
    source: i64,
    strings: HashMap<String, i64>,
    functions: HashMap<String, u64>,
    locations: HashMap<String, u64>,
}

impl Crafted {
    /// The cost of one sample.
    pub const PERIOD: i64 = 10_000_000;

    /// A CPU profile, with the sample types `samples` and `cpu`.
    pub fn create(path: impl AsRef<Path>, source: impl AsRef<Path>) -> Self {
        let file = File::create(&path).expect("cannot create the profile");
        let out = BufWriter::new(GzEncoder::new(file, Compression::new(2)));
        let (header, strings, functions, locations) = Default::default();
        let path = path.as_ref().into();
        let mut new = Self { header, path, out, source: 0, strings, functions, locations };
        new.string("");
        new.source = new.string(&source.as_ref().to_string_lossy());
        for (name, unit) in [("samples", "count"), ("cpu", "nanoseconds")] {
            let kind = proto::ValueType { r#type: new.string(name), unit: new.string(unit) };
            new.header.sample_type.push(kind.clone());
            (new.header.period_type, new.header.period) = (Some(kind), Self::PERIOD);
        }
        let filename = new.string("/no/such/program");
        new.header.mapping.push(proto::Mapping {
            id: 1,
            memory_limit: 1 << 40,
            filename,
            has_functions: true,
            ..Default::default()
        });
        new
    }

    pub fn string(&mut self, text: &str) -> i64 {
        let table = &mut self.header.string_table;
        *self.strings.entry(text.into()).or_insert_with(|| {
            table.push(text.into());
            table.len() as i64 - 1
        })
    }

    /// `frames` is `NAME@LINE`, followed by `+NAME@LINE` for each call that was inlined there.
    pub fn location(&mut self, frames: &str) -> u64 {
        if let Some(&known) = self.locations.get(frames) {
            return known;
        }
        let lines = frames.rsplit('+').map(|frame| {
            let (name, line) = frame.split_once('@').unwrap_or((frame, "0"));
            let line = line.parse().expect("a line is a number");
            proto::Line { function_id: self.function(name), line, column: 0 }
        });
        let line = lines.collect();
        let id = self.header.location.len() as u64 + 1;
        let location =
            proto::Location { id, mapping_id: 1, address: id * 16, line, is_folded: false };
        self.header.location.push(location);
        self.locations.insert(frames.into(), id);
        id
    }

    fn function(&mut self, text: &str) -> u64 {
        let (name, table) = (self.string(text), &mut self.header.function);
        *self.functions.entry(text.into()).or_insert_with(|| {
            let id = table.len() as u64 + 1;
            table.push(proto::Function { id, name, filename: self.source, ..Default::default() });
            id
        })
    }

    /// `stack` is locations from the root, parted by `;`.
    pub fn add(mut self, stack: &str, count: i64, labels: &[(&str, &str)]) -> Self {
        let locations = stack.rsplit(';').map(|frames| self.location(frames)).collect();
        self.add_leaf_first(locations, count, labels);
        self
    }

    pub fn add_leaf_first(&mut self, location_id: Vec<u64>, count: i64, labels: &[(&str, &str)]) {
        let label = |&(key, text): &(&str, &str)| proto::Label {
            key: self.string(key),
            str: self.string(text),
            ..Default::default()
        };
        let (label, value) =
            (labels.iter().map(label).collect(), vec![count, count * Self::PERIOD]);
        let sample = vec![proto::Sample { location_id, value, label }];
        // Messages that follow each other are read as one.
        let part = proto::Profile { sample, ..Default::default() };
        self.append(&part.encode_to_vec());
    }

    pub(crate) fn append(&mut self, fields: &[u8]) {
        self.out.write_all(fields).expect("cannot write the profile");
    }

    pub fn finish(mut self) -> PathBuf {
        self.out.write_all(&self.header.encode_to_vec()).expect("cannot write the profile");
        let gzip = self.out.into_inner().expect("cannot write the profile");
        gzip.finish().expect("cannot write the profile");
        self.path
    }
}
