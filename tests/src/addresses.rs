//! Random addresses in a binary, as a profile without names, and other symbolizers' word on them.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use object::read::elf::ElfFile64;
use object::{Object, ObjectSection, ObjectSymbol, ReadCache, SymbolKind};
use prost::Message as _;
use serde_json::Value;
use tempfile::TempDir;

use crate::{CommandExt, Frame, Profile, proto, rootward, scratch};

pub struct Addresses {
    addresses: Vec<u64>,
    /// The file with the DWARF.
    debug: PathBuf,
    /// Names of one function are told apart by taste alone.
    starts: HashMap<String, Vec<u64>>,
    folder: TempDir,
}

type Elf<'a> = ElfFile64<'a, object::Endianness, &'a ReadCache<File>>;

impl Addresses {
    /// Up to `count` distinct addresses, evenly from the bytes of `binary`'s functions.
    pub fn pick(binary: &Path, debug: &Path, count: usize) -> Self {
        let files = [binary, debug].map(|path| ReadCache::new(File::open(path).expect("no file")));
        let [code, symbols] = files.each_ref().map(|file| Elf::parse(file).expect("no ELF file"));
        let text = code.section_by_name(".text").expect("no .text");
        let (mut starts, mut functions) = (HashMap::<_, Vec<_>>::new(), BTreeSet::new());
        for symbol in symbols.symbols().filter(|symbol| symbol.kind() == SymbolKind::Text) {
            let name = symbol.name().expect("a symbol has a name");
            starts.entry(name.to_owned()).or_default().push(symbol.address());
            functions.extend((symbol.size() > 0).then(|| (symbol.address(), symbol.size())));
        }
        let is_in_function = |&address: &u64| {
            let last = functions.range(..=(address, u64::MAX)).next_back();
            last.is_some_and(|(start, size)| address - start < *size)
        };
        let mut random = fastrand::Rng::with_seed(1);
        let mut seen = BTreeSet::new();
        let tries = (0..count * 20).map(|_| text.address() + random.u64(..text.size()));
        let addresses: Vec<_> =
            tries.filter(is_in_function).filter(|&at| seen.insert(at)).take(count).collect();

        let (folder, id) = (scratch(), code.build_id().ok().flatten().expect("no build id"));
        let (file_offset, size) = text.file_range().expect("no code");
        let mapping = proto::Mapping {
            id: 1,
            memory_start: text.address(),
            memory_limit: text.address() + size,
            file_offset,
            filename: 3,
            build_id: 4,
            ..Default::default()
        };
        let strings = ["", "samples", "count", &binary.to_string_lossy(), &hex::encode(id)];
        let profile = nameless_profile(&addresses, mapping, strings.map(String::from).to_vec());
        fs::write(folder.path().join("in.pb"), profile.encode_to_vec()).expect("cannot write");
        Self { addresses, debug: debug.to_owned(), starts, folder }
    }

    pub fn count(&self) -> usize {
        self.addresses.len()
    }

    /// The arguments with which `rootward` names them.
    pub fn arguments(&self) -> [PathBuf; 4] {
        let file = |name| self.folder.path().join(name);
        ["symbolize".into(), file("in.pb"), "-o".into(), file("out.pb.gz")]
    }

    pub fn rootward(&self) -> Command {
        let mut command = rootward();
        command.args(self.arguments());
        command
    }

    /// What that wrote: one sample for each address.
    pub fn named(&self) -> Profile {
        Profile::read(self.folder.path().join("out.pb.gz"))
    }

    pub fn llvm_symbolizer(&self) -> Command {
        let mut command = Command::new("llvm-symbolizer-22");
        command.args(["--inlines", "--no-debuginfod", "--obj"]).arg(&self.debug);
        command.args(self.addresses.iter().map(|address| format!("{address:#x}")));
        command
    }

    /// Describes each address where [`Self::named`] differs from llvm-symbolizer in its frames'
    /// number, functions, files or lines.
    pub fn disagreements(&self) -> Vec<String> {
        let output = self.llvm_symbolizer().args(["--no-demangle", "--output-style=JSON"]).output();
        let answers: Vec<Value> =
            serde_json::from_slice(&output.expect("cannot run llvm-symbolizer-22").stdout)
                .expect("llvm-symbolizer gave no JSON");
        let frames = |answer: &Value| {
            answer["Symbol"].as_array().expect("no frames").iter().map(their_frame).collect()
        };
        self.compare(answers.iter().map(frames).collect())
    }

    /// The same for addr2line of GNU binutils.
    pub fn disagreements_with_addr2line(&self) -> Vec<String> {
        let mut command = Command::new("addr2line");
        command.args(["--addresses", "--functions", "--inlines", "--exe"]).arg(&self.debug);
        command.args(self.addresses.iter().map(|address| format!("{address:#x}")));
        let output = format!("\n{}", command.succeeds().stdout);
        let frame = |pair: &[&str]| {
            let (file, line) = pair[1].split(" (disc").next()?.rsplit_once(':')?;
            let line = line.parse().ok().filter(|&line| line != 0);
            Some((pair[0].to_owned(), line.map(|line| (file.into(), line))))
        };
        let frames = |answer: &str| {
            answer.lines().skip(1).collect::<Vec<_>>().chunks_exact(2).filter_map(frame).collect()
        };
        self.compare(output.split("\n0x").skip(1).map(frames).collect())
    }

    fn compare(&self, answers: Vec<Vec<(String, Place)>>) -> Vec<String> {
        let named = self.named();
        assert_eq!((named.samples.len(), answers.len()), (self.count(), self.count()));
        let all = named.samples.iter().zip(answers).zip(&self.addresses);
        let differences = all.filter_map(|((sample, theirs), address)| {
            let ours: Vec<_> = sample.frames.iter().rev().map(|frame| our_frame(frame)).collect();
            let is_same = ours.len() == theirs.len()
                && ours.iter().zip(&theirs).all(|(a, b)| self.is_alias(&a.0, &b.0) && a.1 == b.1);
            (!is_same).then(|| format!("{address:#x}\n  ours   {ours:?}\n  theirs {theirs:?}"))
        });
        differences.collect()
    }

    fn is_alias(&self, ours: &str, theirs: &str) -> bool {
        let starts = self.starts.get(ours).zip(self.starts.get(theirs));
        // They leave a C++ function that has no linkage name without its scopes and parameters.
        ours == theirs
            || format!("::{ours}").contains(&format!("::{theirs}("))
            || starts.is_some_and(|(one, other)| one.iter().any(|at| other.contains(at)))
    }
}

type Place = Option<(PathBuf, i64)>;

fn our_frame(frame: &Frame) -> (String, Place) {
    let name = if frame.system_name.is_empty() { &frame.name } else { &frame.system_name };
    (name.clone(), (frame.line != 0).then(|| (frame.file.clone().into(), frame.line)))
}

/// Without a line, its file may be a guess from the symbol table.
fn their_frame(frame: &Value) -> (String, Place) {
    let text = |key: &str| frame[key].as_str().unwrap_or_default().to_owned();
    let line = frame["Line"].as_i64().filter(|&line| line != 0);
    (text("FunctionName"), line.map(|line| (text("FileName").into(), line)))
}

fn nameless_profile(
    addresses: &[u64],
    mapping: proto::Mapping,
    string_table: Vec<String>,
) -> proto::Profile {
    let location =
        |(id, &address)| proto::Location { id, mapping_id: 1, address, ..Default::default() };
    let sample = |id| proto::Sample { location_id: vec![id], value: vec![1], label: vec![] };
    proto::Profile {
        sample_type: vec![proto::ValueType { r#type: 1, unit: 2 }],
        sample: (1..=addresses.len() as u64).map(sample).collect(),
        location: (1..).zip(addresses).map(location).collect(),
        mapping: vec![mapping],
        string_table,
        ..Default::default()
    }
}
