//! The scripts, functions and code that the walker has defined, put together from their pieces.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use foldhash::HashMap;
use rootward_ebpf::runtime::message::{ChainEnd, Definition, Entry, MAX_TEXT_BYTES};
use rootward_ebpf::runtime::node::Layout;
use rootward_ebpf::runtime::node::layout::{field, upper};
use rootward_ebpf::runtime::node::message::piece;

use super::frames;
use super::maglev::Calls;
use super::positions::{self, Exits, Position, Table};
use super::script::{Characters, LineColumn, Lines, Outline};
use crate::binary::ElfAddress;
use crate::budget::{TimeBudget, thread_time};
use crate::limits::runtimes::{
    MAX_SCRIPT_TIME, MAX_UNFINISHED_DEFINITIONS, MAX_V8_BYTES, SCRIPT_TIME_SHARE,
};
use crate::runtime::chain::{Chain, Instance};
use crate::runtime::namer::{Namer, Sample};
use crate::runtime::{ByAddress, Function, RuntimeFrame};

/// What a definition takes beyond its tables.
const OVERHEAD_BYTES: usize = 400;
/// No owner that the walker sends is larger.
const MAX_OWNER_BYTES: usize = 256 << 10;

/// The pieces of one owner that have come so far.
#[derive(Default)]
struct Pieces {
    /// By kind, with how many there were. None if one is missing.
    kinds: [(u64, Option<Vec<u8>>); piece::INLINED as usize],
    /// The ids of the inlined functions, by how many were left, and that of the outermost.
    inlined: Vec<(u64, u64)>,
    outer: u64,
}

impl Pieces {
    fn add(&mut self, kind: u64, index: u64, bytes: Option<&[u8]>) {
        let Some((count, all)) = self.kinds.get_mut(kind as usize) else { return };
        if index == 0 {
            (*count, *all) = (0, Some(Vec::new()));
        }
        match (all.as_mut(), bytes) {
            (Some(all), Some(bytes)) if index == *count && all.len() < MAX_OWNER_BYTES => {
                all.extend(bytes)
            }
            _ => *all = None,
        }
        *count += 1;
    }

    fn get(&self, kind: u64) -> Option<&[u8]> {
        self.kinds[kind as usize].1.as_deref()
    }

    fn name(&self) -> Option<String> {
        String::from_utf8(self.get(piece::NAME)?.into()).ok()
    }

    fn bytes(&self) -> usize {
        self.kinds.iter().flat_map(|(_, bytes)| bytes).map(Vec::len).sum()
    }
}

struct Script {
    path: Box<str>,
    characters: Characters,
    /// If the walker sent the source.
    outline: Option<Outline>,
    line_offset: i32,
    lines: OnceLock<Lines>,
}

pub struct JsFunction {
    script: Arc<Script>,
    name: Option<Box<str>>,
    start: u32,
    table: Box<[u8]>,
    /// Made when a sample first has it.
    described: OnceLock<(ByAddress<Function>, Table<Position>)>,
}

pub struct RawCode {
    kind: u64,
    pieces: Pieces,
    outer: Option<Arc<JsFunction>>,
    inlined: Vec<Option<Arc<JsFunction>>>,
    decoded: OnceLock<Code>,
}

pub enum Code {
    /// With the offsets of its bytecodes.
    Baseline(Table<i32>),
    Optimized {
        /// None if it has no table, or one that is too large.
        positions: Option<Table<Position>>,
        inlinings: Box<[(Position, Option<u32>)]>,
        exits: Exits,
        calls: Calls,
    },
    RegExp,
    Stub,
}

impl RawCode {
    pub fn outer(&self) -> Option<&Arc<JsFunction>> {
        self.outer.as_ref()
    }

    /// The inlined functions are the first literals.
    pub fn literal(&self, index: u32) -> Option<&Arc<JsFunction>> {
        if (index as usize) < self.pieces.inlined.len() {
            self.inlined(index)
        } else {
            self.outer()
        }
    }

    pub fn inlined(&self, index: u32) -> Option<&Arc<JsFunction>> {
        self.inlined.get(index as usize)?.as_ref()
    }
}

#[derive(Clone)]
enum Defined {
    Script(Arc<Script>),
    Function(Arc<JsFunction>),
    Code(Arc<RawCode>),
}

pub struct Definitions {
    unfinished: HashMap<u64, Pieces>,
    /// By id, each with the bytes that it takes.
    newer: HashMap<u64, (Defined, usize)>,
    older: HashMap<u64, (Defined, usize)>,
    newer_bytes: usize,
    script_time: TimeBudget,
    pub regexp: RuntimeFrame,
    pub wasm: RuntimeFrame,
}

impl Namer for Definitions {
    fn define(&mut self, Definition { id, first_line: kind, parts }: &Definition, bytes: &[u8]) {
        let [index, first, second, _] = parts.map(|part| part.address);
        if self.unfinished.len() > MAX_UNFINISHED_DEFINITIONS {
            self.unfinished.clear();
        }
        let pieces = self.unfinished.entry(*id).or_default();
        match *kind {
            piece::NAME => {
                let text = text(parts[3].format, bytes);
                pieces.add(*kind, index, text.as_ref().map(String::as_bytes));
            }
            piece::INLINED => {
                pieces.inlined.retain(|&(left, _)| left > second);
                pieces.inlined.push((second, first));
            }
            piece::OUTER => pieces.outer = first,
            // Only a first piece can be empty, unless it could not be read.
            piece::SOURCE..piece::INLINED => {
                pieces.add(*kind, index, Some(bytes).filter(|it| !it.is_empty() || index == 0))
            }
            _ => self.finish(*id, *kind, (first, second), bytes),
        }
    }

    fn chain(
        &mut self,
        instance: &Instance,
        entries: &[Entry],
        end: ChainEnd,
        sample: Sample,
    ) -> Chain {
        frames::join(&mut Names { definitions: self, instance, sample }, entries, end)
    }

    fn is_full(&self) -> bool {
        self.newer_bytes > MAX_V8_BYTES
    }

    fn age(&mut self) {
        (self.older, self.newer_bytes) = (std::mem::take(&mut self.newer), 0);
    }
}

impl Definitions {
    pub fn new() -> Self {
        let frame = |name: &str| {
            let function = Function { name: name.into(), ..Function::default() };
            RuntimeFrame { function: ByAddress(Arc::new(function)), line: 0 }
        };
        Self {
            unfinished: HashMap::default(),
            newer: HashMap::default(),
            older: HashMap::default(),
            newer_bytes: 0,
            script_time: TimeBudget::refilling(MAX_SCRIPT_TIME, SCRIPT_TIME_SHARE),
            regexp: frame("(regular expression)"),
            wasm: frame("(WebAssembly)"),
        }
    }

    fn get(&self, id: u64) -> Option<&Defined> {
        self.newer.get(&id).or_else(|| self.older.get(&id)).map(|(defined, _)| defined)
    }

    pub fn function(&self, id: u64) -> Option<Arc<JsFunction>> {
        if let Defined::Function(function) = self.get(id)? { Some(function.clone()) } else { None }
    }

    pub fn code(&self, id: u64) -> Option<Arc<RawCode>> {
        if let Defined::Code(code) = self.get(id)? { Some(code.clone()) } else { None }
    }

    fn finish(&mut self, id: u64, kind: u64, numbers: (u64, u64), bytes: &[u8]) {
        let pieces = self.unfinished.remove(&id).unwrap_or_default();
        if self.newer.contains_key(&id) {
            return;
        }
        let size = OVERHEAD_BYTES + if kind == piece::SCRIPT { 0 } else { pieces.bytes() };
        let defined = self.older.remove(&id);
        if let Some(defined) =
            defined.or_else(|| Some((self.assemble(kind, pieces, numbers, bytes)?, size)))
        {
            let lines = if let Defined::Script(script) = &defined.0 { script.bytes() } else { 0 };
            self.newer_bytes += defined.1 + lines;
            self.newer.insert(id, defined);
        }
    }

    fn assemble(
        &self,
        kind: u64,
        pieces: Pieces,
        (first, second): (u64, u64),
        bytes: &[u8],
    ) -> Option<Defined> {
        Some(match kind {
            piece::SCRIPT => {
                let word = bytes.get(field::SCRIPT_LINE_OFFSET as usize..)?.first_chunk()?;
                let line_offset = upper(u64::from_le_bytes(*word)) as i32;
                let characters = Characters {
                    address: first,
                    count: upper(second) as u32,
                    width: second as u32,
                };
                let outline =
                    pieces.get(piece::SOURCE).and_then(|it| Outline::of(it.into(), characters));
                let path = pieces.name().map(path_in).and_then(shown).unwrap_or_default();
                Defined::Script(Arc::new(Script {
                    path,
                    characters,
                    outline,
                    line_offset,
                    lines: OnceLock::new(),
                }))
            }
            piece::FUNCTION => {
                let Defined::Script(script) = self.get(first)?.clone() else { return None };
                let table = pieces.get(piece::POSITIONS).unwrap_or_default().into();
                let (name, start) = (pieces.name().and_then(shown), second as u32);
                Defined::Function(Arc::new(JsFunction {
                    script,
                    name,
                    start,
                    table,
                    described: OnceLock::new(),
                }))
            }
            _ => {
                // They count down to 1, so none is missing if the first has their number.
                let is_whole =
                    pieces.inlined.first().is_some_and(|it| it.0 == pieces.inlined.len() as u64);
                let inlined = pieces
                    .inlined
                    .iter()
                    .filter(|_| is_whole)
                    .map(|&(_, id)| self.function(id))
                    .collect();
                let outer = self.function(pieces.outer);
                Defined::Code(Arc::new(RawCode {
                    kind: first,
                    pieces,
                    outer,
                    inlined,
                    decoded: OnceLock::new(),
                }))
            }
        })
    }
}

/// The definitions, with the sample by which what they lack is read.
pub struct Names<'a, 'b> {
    pub definitions: &'a mut Definitions,
    pub instance: &'a Instance,
    pub sample: Sample<'b>,
}

impl Names<'_, '_> {
    fn layout(&self) -> &Layout {
        bytemuck::from_bytes(
            &bytemuck::bytes_of(&self.instance.build.layout)[..size_of::<Layout>()],
        )
    }

    pub fn decode<'c>(&mut self, code: &'c RawCode) -> &'c Code {
        code.decoded.get_or_init(|| {
            let (layout, pieces) = (self.layout(), &code.pieces);
            let table = |kind| pieces.get(kind).unwrap_or_default();
            let (decoded, bytes) = if code.kind == layout.baseline_kind {
                let mut sizes = vec![0; 3 * layout.bytecode_count.min(256) as usize];
                let binary = self.sample.module.binary();
                let sizes = binary
                    .map_or(&[][..], |it| it.read(ElfAddress(layout.bytecode_sizes), &mut sizes));
                let offsets = positions::bytecode_offsets(
                    table(piece::POSITIONS),
                    table(piece::BYTECODE),
                    sizes,
                );
                let bytes = offsets.bytes();
                (Code::Baseline(offsets), bytes)
            } else if code.kind > layout.baseline_kind {
                let positions = pieces
                    .get(piece::POSITIONS)
                    .filter(|it| !it.is_empty())
                    .map(|it| positions::source_positions(it, layout.major));
                let exits = Exits::new(table(piece::DEOPT_DATA));
                let calls = Calls::new(
                    table(piece::SAFEPOINTS),
                    table(piece::DEOPT_DATA),
                    table(piece::TRANSLATIONS),
                )
                .unwrap_or_default();
                let bytes =
                    positions.as_ref().map_or(0, Table::bytes) + exits.bytes() + calls.bytes();
                let inlinings = positions::inlinings(table(piece::INLININGS));
                (Code::Optimized { positions, inlinings, exits, calls }, bytes)
            } else if code.kind == layout.regexp_kind {
                (Code::RegExp, 0)
            } else {
                (Code::Stub, 0)
            };
            self.definitions.newer_bytes += bytes;
            decoded
        })
    }

    pub fn at_bytecode(&mut self, function: &JsFunction, offset: Option<i32>) -> RuntimeFrame {
        let (_, positions) = self.describe(function);
        self.frame(function, offset.and_then(|offset| positions.at(offset)?.offset))
    }

    /// `offset` is in the function's script.
    pub fn frame(&mut self, function: &JsFunction, offset: Option<u32>) -> RuntimeFrame {
        let (described, lines) = (self.describe(function).0.clone(), self.lines(&function.script));
        let place = offset.and_then(|offset| lines.find(offset));
        let line = match &lines.map {
            // A minifier may have inlined a function of another file.
            Some(map) if described.file != function.script.path => place
                .and_then(|it| map.find(it))
                .filter(|(file, _)| **file == *described.file)
                .map(|it| it.1),
            _ => place.map(|place| function.script.line(place)),
        };
        RuntimeFrame { function: described, line: line.unwrap_or(0) }
    }

    fn describe<'f>(
        &mut self,
        function: &'f JsFunction,
    ) -> &'f (ByAddress<Function>, Table<Position>) {
        function.described.get_or_init(|| {
            let described = function.describe(self.lines(&function.script));
            let positions = positions::source_positions(&function.table, self.layout().major);
            self.definitions.newer_bytes += described.bytes() + positions.bytes();
            (ByAddress(Arc::new(described)), positions)
        })
    }

    fn lines<'s>(&mut self, script: &'s Script) -> &'s Lines {
        script.lines.get_or_init(|| {
            let (now, start) = (Instant::now(), thread_time());
            if self.definitions.script_time.is_exhausted(now) {
                return Lines::default();
            }
            let Script { path, characters, outline, .. } = script;
            let read = outline
                .is_none()
                .then(|| Outline::read(*characters, path, self.instance.bias, &mut self.sample));
            let (read, root) = (read.flatten(), self.sample.process.root());
            let lines = outline
                .as_ref()
                .or(read.as_ref())
                .map(|it| Lines::new(it, path, root))
                .unwrap_or_default();
            self.definitions.script_time.charge(thread_time() - start, now);
            self.definitions.newer_bytes += lines.bytes();
            lines
        })
    }
}

impl Script {
    fn bytes(&self) -> usize {
        self.outline.as_ref().map_or(0, Outline::bytes) + self.lines.get().map_or(0, Lines::bytes)
    }

    fn line(&self, LineColumn(line, _): LineColumn) -> u32 {
        (line + 1).saturating_add_signed(self.line_offset)
    }
}

impl JsFunction {
    /// One that has been moved is defined again.
    pub fn is(&self, other: &Self) -> bool {
        self.start == other.start && self.script.path == other.script.path
    }

    /// One that WebAssembly exports has none.
    pub fn has_positions(&self) -> bool {
        !self.table.is_empty()
    }

    fn describe(&self, lines: &Lines) -> Function {
        let place = lines.find(self.start);
        let mapped = lines.map.as_ref().zip(place);
        let own = (&*self.script.path, place.map_or(0, |place| self.script.line(place)));
        let (file, first_line) = mapped.and_then(|(map, place)| map.find(place)).unwrap_or(own);
        // A function starts at its parameters, which its name precedes.
        let original =
            self.name.as_ref().zip(mapped).and_then(|(name, (map, LineColumn(line, column)))| {
                map.name_at(LineColumn(
                    line,
                    column.checked_sub(name.encode_utf16().count() as u32)?,
                ))
            });
        let name =
            match (original.or(self.name.as_deref()), file.rsplit('/').next().unwrap_or(file)) {
                (Some(name), _) => name.into(),
                (None, "") => "(anonymous)".into(),
                (None, file) if first_line == 0 => format!("(anonymous {file})").into(),
                (None, file) => format!("(anonymous {file}:{first_line})").into(),
            };
        Function { name, file: file.into(), first_line, ..Function::default() }
    }
}

/// Latin-1 or UTF-16.
fn text(width: u32, bytes: &[u8]) -> Option<String> {
    let units = || bytes.chunks_exact(2).map(bytemuck::pod_read_unaligned).collect::<Vec<u16>>();
    match width {
        1 => Some(bytes.iter().copied().map(char::from).collect()),
        2 => Some(String::from_utf16_lossy(&units())),
        _ => None,
    }
}

/// None for what is no name.
pub fn shown(text: String) -> Option<Box<str>> {
    let is_name =
        (1..=MAX_TEXT_BYTES).contains(&(text.len() as u64)) && !text.contains(char::is_control);
    is_name.then(|| text.into())
}

/// An ES module is named by a URL.
pub fn path_in(name: String) -> String {
    let url = url::Url::parse(&name).ok().filter(|it| it.scheme() == "file");
    url.and_then(|it| it.to_file_path().ok()?.into_os_string().into_string().ok()).unwrap_or(name)
}
