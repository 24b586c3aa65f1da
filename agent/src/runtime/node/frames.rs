//! Joining what the walker found with the native frames: code by its address, and a frame by its
//! pointer.

use std::sync::Arc;

use rootward_ebpf::runtime::message::{ChainEnd, Entry};
use rootward_ebpf::runtime::node::message::entry;

use super::names::Names;
use super::objects::{Code, JsFunction, RawCode};
use crate::limits::runtimes::MAX_INLINED_FUNCTIONS;
use crate::runtime::RuntimeFrame;
use crate::runtime::chain::{Chain, truncation_by};
use crate::unwind::Truncation;

/// A frame as the walker found it.
#[derive(Clone, Copy)]
struct WalkedFrame {
    pointer: u64,
    kind: u32,
    is_searched: bool,
    /// The low half of the address in its code.
    ip: u32,
    /// 0 for a builtin.
    function: u64,
    /// The offset in its bytecode if it is interpreted, or else the low half of that one's address.
    position: u32,
}

struct WalkedCode {
    start: u64,
    size: u32,
    id: u64,
    /// As [`WalkedFrame::position`] of its own frames, if it is baseline code.
    bytecode: u32,
}

struct NativeFrame {
    address: u64,
    anchor: u64,
    is_generated: bool,
    found: Option<WalkedFrame>,
}

enum Shown {
    Native,
    /// It only passes a call on, unless it is the leaf's own work.
    Dispatch,
    Hidden,
    /// As the frames that have been added.
    Named,
}

pub fn join(names: &mut Names, entries: &[Entry], end: ChainEnd) -> Chain {
    let (found, codes) = parse(entries);
    let matched = match_frames(names, &found, &codes);
    let mut join = Join { names, codes, frames: Vec::new(), has_named: false, truncation: None };
    let mut chain = Chain::on_stack(join.names.instance.clone());
    let mut is_in_javascript = false;
    for (at, native) in matched.iter().enumerate() {
        let kind = native.found.map(|it| it.kind);
        let shown = join.name(native, at);
        // What an interpreted function calls first is a bytecode's handler.
        let caller = matched.get(at + 1).and_then(|it| it.found);
        let is_handler = caller.is_some_and(|it| it.kind == entry::INTERPRETED);
        let is_replaced = match shown {
            Shown::Native => false,
            Shown::Dispatch => is_in_javascript && join.has_named || is_handler,
            Shown::Hidden | Shown::Named => true,
        };
        if is_replaced {
            chain.replace(native.anchor, join.frames.drain(..));
        }
        let is_named = matches!(shown, Shown::Named);
        join.has_named |= is_named;
        is_in_javascript = kind != Some(entry::ENTRY)
            && (is_in_javascript || is_named || kind == Some(entry::EXIT));
    }
    // The native walk must have skipped none.
    let is_sure = |it: &WalkedFrame| it.function != 0 && !it.is_searched;
    let joined = matched.iter().filter_map(|native| native.found).filter(is_sure).count();
    if joined < found.iter().copied().filter(is_sure).count() {
        join.truncation = join.truncation.or(Some(Truncation::RuntimeNotMerged));
    }
    chain.truncation = truncation_by(end).or(join.truncation);
    chain
}

/// Both sorted by address.
fn parse(entries: &[Entry]) -> (Vec<WalkedFrame>, Vec<WalkedCode>) {
    let (mut found, mut codes) = (Vec::with_capacity(entries.len() / 2), Vec::new());
    for [first, second] in entries.as_chunks().0 {
        match first.flags & !entry::SEARCHED {
            entry::CODE => codes.push(WalkedCode {
                start: first.value,
                size: first.position,
                id: second.value,
                bytecode: second.position,
            }),
            kind => found.push(WalkedFrame {
                pointer: first.value,
                kind,
                is_searched: kind != first.flags,
                ip: first.position,
                function: second.value,
                position: second.position,
            }),
        }
    }
    found.sort_by_key(|it| it.pointer);
    codes.sort_by_key(|it| it.start);
    (found, codes)
}

fn match_frames(names: &Names, found: &[WalkedFrame], codes: &[WalkedCode]) -> Vec<NativeFrame> {
    let (native, mappings) = (names.sample.native, &names.sample.process.mappings);
    let mut matched = Vec::with_capacity(native.len());
    let mut rest = found;
    for pair in native.windows(2) {
        let (frame, pointer) = (pair[0], pair[1].sp.wrapping_sub(16));
        rest = &found[found.partition_point(|it| it.pointer < frame.sp)..];
        // A function may take its arguments off the stack, and its caller's frame then starts higher.
        // A frame that was left over has the return address of its time.
        let is_it = |it: &&WalkedFrame| match it.ip.wrapping_sub(frame.address as u32) {
            0 | 1 => true,
            _ => it.pointer == pointer && (!it.is_searched || it.ip == 0),
        };
        let is_generated =
            mappings.find(frame.address).is_some_and(|it| it.module.binary().is_none());
        let found = rest.iter().take_while(|it| it.pointer <= pointer).find(is_it).copied();
        matched.push(NativeFrame { address: frame.address, anchor: frame.sp, is_generated, found });
    }
    // The native stack may yet be repaired, and its further frames need names too.
    let Some(last) = native.last() else { return matched };
    for &it in rest.iter().filter(|it| it.pointer >= last.sp && it.ip != 0 && !it.is_searched) {
        let offset_in = |code: &WalkedCode| it.ip.wrapping_sub(1).wrapping_sub(code.start as u32);
        let code = codes.iter().find(|code| offset_in(code) < code.size);
        let address = code.map_or(0, |code| code.start + u64::from(offset_in(code)));
        let is_last = it.ip.wrapping_sub(last.address as u32) <= 1 && matched.len() < native.len();
        let anchor = if is_last { last.sp } else { it.pointer };
        matched.push(NativeFrame {
            address,
            anchor,
            is_generated: code.is_some(),
            found: Some(it),
        });
    }
    matched
}

struct Join<'a, 'b, 'c> {
    names: &'a mut Names<'b, 'c>,
    codes: Vec<WalkedCode>,
    /// Of the native frame at hand, leaf first.
    frames: Vec<RuntimeFrame>,
    /// Whether the innermost function is behind us.
    has_named: bool,
    truncation: Option<Truncation>,
}

impl Join<'_, '_, '_> {
    fn name(&mut self, native: &NativeFrame, depth: usize) -> Shown {
        self.try_to_name(native, depth).unwrap_or_else(|| {
            self.truncation = Some(Truncation::RuntimeFramesLost);
            Shown::Native
        })
    }

    /// None if a definition is missing.
    fn try_to_name(&mut self, native: &NativeFrame, depth: usize) -> Option<Shown> {
        let before = &self.codes[..self.codes.partition_point(|it| it.start <= native.address)];
        let around = before.last().filter(|it| native.address - it.start < it.size.into());
        // Baseline code calls a builtin before it has a frame. Further out, the collector may be
        // halfway through updating the two addresses.
        let is_callers_frame = depth <= 1
            && around.zip(native.found).is_some_and(|(code, it)| code.bytecode != it.position);
        let code = match around {
            Some(it) => {
                Some((self.names.definitions.code(it.id)?, (native.address - it.start) as i32))
            }
            None => None,
        };
        let function = match native.found.filter(|it| it.function != 0) {
            Some(it) => Some(self.names.definitions.function(it.function)?),
            None => None,
        };
        let decoded =
            code.as_ref().map(|(code, offset)| (self.names.decode(code), &**code, *offset));
        let kind = native.found.map_or(0, |it| it.kind);
        let frame = match (decoded, function) {
            (Some((Code::Optimized { .. }, code, offset)), function) => {
                return Some(self.name_optimized(code, offset, function));
            }
            (Some((Code::Baseline(_), ..)), Some(_)) if is_callers_frame => {
                self.truncation = Some(Truncation::RuntimeNotMerged);
                return Some(Shown::Native);
            }
            (Some((Code::Baseline(offsets), _, offset)), Some(function)) => {
                self.names.at_bytecode(&function, offsets.at(offset))
            }
            // It has yet to make its frame, or has left it.
            (Some((Code::Baseline(_), ..)), None) => return Some(Shown::Hidden),
            (Some((Code::RegExp, ..)), _) => self.names.definitions.regexp.clone(),
            (code, Some(function))
                if kind == entry::INTERPRETED && (code.is_some() || !native.is_generated) =>
            {
                self.names.at_bytecode(&function, native.found.map(|it| it.position as i32))
            }
            // Its code is unknown, or a builtin works in its frame.
            (None, Some(function)) if native.is_generated || function.has_positions() => {
                self.note_unknown_inlining();
                self.names.frame(&function, None)
            }
            (None, _) if native.is_generated && kind == entry::WASM => {
                self.names.definitions.wasm.clone()
            }
            // An add-on's compiler may have made a leaf. Code that calls is a function that was missed.
            (None, _) if native.is_generated && kind == 0 => {
                self.truncation =
                    self.truncation.or((depth > 0).then_some(Truncation::RuntimeNotMerged));
                return Some(Shown::Native);
            }
            _ => {
                return Some(match kind {
                    entry::EXIT | entry::ENTRY => Shown::Hidden,
                    // A builtin that JavaScript calls, such as `Array.prototype.map`.
                    entry::COMPILED | entry::INTERPRETED => Shown::Native,
                    _ if native.is_generated => Shown::Hidden,
                    _ => Shown::Dispatch,
                });
            }
        };
        self.frames.push(frame);
        Some(Shown::Named)
    }

    /// The innermost function then has the cost of what it inlined. Any other would lack a callee.
    fn note_unknown_inlining(&mut self) {
        self.truncation =
            self.truncation.or(self.has_named.then_some(Truncation::RuntimeNotMerged));
    }

    fn name_optimized(
        &mut self,
        code: &RawCode,
        offset: i32,
        in_frame: Option<Arc<JsFunction>>,
    ) -> Shown {
        let Some(outer) = code.outer.as_ref().or(in_frame.as_ref()) else { return Shown::Hidden };
        // The native walk has taken its caller's frame for its own.
        if in_frame.as_ref().is_some_and(|function| !function.is(outer)) {
            self.truncation = Some(Truncation::RuntimeNotMerged);
        }
        if self.add_inlined(code, offset, outer).is_none() {
            self.note_unknown_inlining();
            self.frames = vec![self.names.frame(outer, None)];
        }
        Shown::Named
    }

    fn add_inlined(&mut self, code: &RawCode, offset: i32, outer: &Arc<JsFunction>) -> Option<()> {
        let Code::Optimized { positions, inlinings, exits, calls } = self.names.decode(code) else {
            return None;
        };
        if let Some(frames) = calls.frames(offset as u32 + 1).filter(|it| !it.is_empty()) {
            (frames.len() <= MAX_INLINED_FUNCTIONS).then_some(())?;
            for frame in frames.iter().rev() {
                self.frames.push(
                    self.names
                        .at_bytecode(code.literal(frame.literal)?, Some(frame.bytecode_offset)),
                );
            }
            return Some(());
        }
        let position =
            exits.original(offset).and_then(|offset| Some(positions.as_ref()?.at(offset)));
        let mut position = match position {
            None if !inlinings.is_empty() => return None,
            _ => position.flatten().unwrap_or_default(),
        };
        for _ in 0..MAX_INLINED_FUNCTIONS {
            let Some(inlining) = position.inlining else {
                self.frames.push(self.names.frame(outer, position.offset));
                return Some(());
            };
            let &(call, function) = inlinings.get(usize::from(inlining))?;
            let function = function.map_or(Some(outer), |index| code.inlined(index))?;
            self.frames.push(self.names.frame(function, position.offset));
            position = call;
        }
        None
    }
}
