//! The scripts, functions and code that the walker has defined, put together from their pieces.

use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexMap;
use rootward_ebpf::runtime::message::Definition;
use rootward_ebpf::runtime::node::layout::{field, upper};
use rootward_ebpf::runtime::node::message::piece;

use super::objects::{JsFunction, RawCode, Script};
use super::pieces::Pieces;
use super::script::{Characters, Outline};
use super::text::{self, path_in, shown};
use crate::budget::TimeBudget;
use crate::limits::runtimes::{
    MAX_SCRIPT_TIME, MAX_UNFINISHED_DEFINITIONS, MAX_V8_BYTES, SCRIPT_TIME_SHARE,
};
use crate::runtime::{ByAddress, Function, RuntimeFrame};

/// What a definition takes beyond its tables.
const OVERHEAD_BYTES: usize = 400;

#[derive(Clone)]
enum Defined {
    Script(Arc<Script>),
    Function(Arc<JsFunction>),
    Code(Arc<RawCode>),
}

pub struct Definitions {
    /// The oldest first. One stays unfinished if its sample has no room for the rest.
    unfinished: IndexMap<u64, Pieces, RandomState>,
    /// By id, each with the bytes that it takes.
    newer: HashMap<u64, (Defined, usize)>,
    older: HashMap<u64, (Defined, usize)>,
    pub newer_bytes: usize,
    pub script_time: TimeBudget,
    pub regexp: RuntimeFrame,
    pub wasm: RuntimeFrame,
}

impl Definitions {
    pub fn new() -> Self {
        let frame = |name: &str| {
            let function = Function { name: name.into(), ..Function::default() };
            RuntimeFrame { function: ByAddress(Arc::new(function)), line: 0 }
        };
        Self {
            unfinished: IndexMap::default(),
            newer: HashMap::default(),
            older: HashMap::default(),
            newer_bytes: 0,
            script_time: TimeBudget::refilling(MAX_SCRIPT_TIME, SCRIPT_TIME_SHARE),
            regexp: frame("(regular expression)"),
            wasm: frame("(WebAssembly)"),
        }
    }

    pub fn define(
        &mut self,
        Definition { id, first_line: kind, parts }: &Definition,
        bytes: &[u8],
    ) {
        let [index, first, second, _] = parts.map(|part| part.address);
        if self.unfinished.len() > MAX_UNFINISHED_DEFINITIONS {
            self.unfinished.shift_remove_index(0);
        }
        let pieces = self.unfinished.entry(*id).or_default();
        match *kind {
            piece::NAME => {
                let text = text::decode(parts[3].format, bytes);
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

    pub fn is_full(&self) -> bool {
        self.newer_bytes > MAX_V8_BYTES
    }

    pub fn age(&mut self) {
        (self.older, self.newer_bytes) = (std::mem::take(&mut self.newer), 0);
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
        let pieces = self.unfinished.shift_remove(&id).unwrap_or_default();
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_keeps_its_name_however_many_others_stay_unfinished() {
        let mut definitions = Definitions::new();
        let mut send = |id, kind, bytes: &[u8]| {
            let mut definition = Definition { id, first_line: kind, ..Definition::default() };
            definition.parts[3].format = 1;
            definitions.define(&definition, bytes);
        };
        send(0, piece::SCRIPT, &[0; 256]);
        let ids = 1..3 * MAX_UNFINISHED_DEFINITIONS as u64;
        for id in ids.clone() {
            send(id, piece::NAME, b"work");
            send(id << 32, piece::NAME, b"unfinished");
            send(id, piece::FUNCTION, &[]);
        }
        assert!(definitions.unfinished.len() <= MAX_UNFINISHED_DEFINITIONS + 1);
        for id in ids {
            assert_eq!(definitions.function(id).unwrap().name.as_deref(), Some("work"), "{id}");
        }
    }
}
