//! Names and lines for definitions. Tables and sources are read when a sample first needs them.

use std::sync::Arc;
use std::time::Instant;

use rootward_ebpf::runtime::node::Layout;
use rootward_ebpf::runtime::node::message::piece;

use super::definitions::Definitions;
use super::maglev::Calls;
use super::objects::{Code, JsFunction, RawCode, Script};
use super::positions::{self, Exits, Position, Table};
use super::script::{Lines, Outline};
use crate::binary::ElfAddress;
use crate::budget::thread_time;
use crate::runtime::build::layout_in;
use crate::runtime::chain::Instance;
use crate::runtime::namer::Sample;
use crate::runtime::{ByAddress, Function, RuntimeFrame};

/// The definitions, with the sample by which what they lack is read.
pub struct Names<'a, 'b> {
    pub definitions: &'a mut Definitions,
    pub instance: &'a Instance,
    pub sample: Sample<'b>,
}

impl Names<'_, '_> {
    fn layout(&self) -> &Layout {
        layout_in(&self.instance.build.layout)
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
                let inlinings = positions::inlinings(table(piece::INLININGS));
                let bytes = positions.as_ref().map_or(0, Table::bytes)
                    + size_of_val(&*inlinings)
                    + exits.bytes()
                    + calls.bytes();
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
