//! Running a walker in the agent, on a thread that stays blocked.

use foldhash::HashMap;
use rootward_ebpf::record::MAX_WALKED_FRAMES;
use rootward_ebpf::runtime::message::{ChainEnd, Definition, Entry};
use rootward_ebpf::runtime::tables::LayoutWords;
use rootward_ebpf::runtime::{ChainWalker, MAX_STEPS, Target, Thread};

use super::Runtime;
use super::build::layout_in;
use super::function::Functions;
use crate::limits::runtimes::MAX_FUNCTION_BYTES;
use crate::unwind::Memory;

pub struct LiveTarget<'a> {
    runtime: Runtime,
    memory: &'a mut dyn Memory,
    functions: &'a mut Functions,
    cache: &'a mut HashMap<u64, u64>,
    defined_bytes: usize,
    frames: usize,
    pub entries: Vec<Entry>,
}

impl<'a> LiveTarget<'a> {
    pub fn new(
        runtime: Runtime,
        memory: &'a mut dyn Memory,
        functions: &'a mut Functions,
        cache: &'a mut HashMap<u64, u64>,
    ) -> Self {
        Self { runtime, memory, functions, cache, defined_bytes: 0, frames: 0, entries: Vec::new() }
    }
}

pub fn walk<W: ChainWalker>(
    layout: &LayoutWords,
    thread: &Thread,
    target: &mut LiveTarget,
) -> ChainEnd {
    let layout = layout_in(layout);
    let mut walker = W::zeroed();
    let mut run = || {
        walker.start(layout, thread, target)?;
        (0..MAX_STEPS).try_for_each(|_| match target.frames > MAX_WALKED_FRAMES {
            true => Err(ChainEnd::MaxDepth),
            false => walker.step(layout, thread, target),
        })
    };
    run().err().unwrap_or(ChainEnd::MaxDepth)
}

impl Target for LiveTarget<'_> {
    fn read<const N: usize>(&mut self, address: u64, into: &mut [u64; N], bytes: u64) -> bool {
        let into = bytemuck::cast_slice_mut(into);
        self.memory.fill(address, &mut into[..(bytes as usize).min(8 * N)])
    }

    fn push(&mut self, entry: Entry) {
        self.frames += usize::from(entry.flags & Entry::IS_FRAME != 0);
        self.entries.push(entry);
    }

    fn define(&mut self, definition: &Definition) -> bool {
        let is_known = self.recall(definition.id) != 0 || self.send(definition);
        if is_known {
            self.remember(definition.id, 1);
        }
        is_known
    }

    fn send(&mut self, definition: &Definition) -> bool {
        if self.defined_bytes > MAX_FUNCTION_BYTES / 8 {
            return false;
        }
        let (mut definition, mut bytes) = (*definition, Vec::new());
        for part in &mut definition.parts {
            let start = bytes.len();
            bytes.resize(start + part.bytes as usize, 0);
            if !self.memory.fill(part.address, &mut bytes[start..]) {
                bytes.truncate(start);
                part.bytes = 0;
            }
        }
        self.defined_bytes += bytes.len();
        self.functions.define(self.runtime, &definition, &bytes);
        true
    }

    fn recall(&mut self, key: u64) -> u64 {
        self.cache.get(&key).copied().unwrap_or(0)
    }

    fn remember(&mut self, key: u64, value: u64) {
        /// What a table of 2^15 buckets holds.
        const MAX_ENTRIES: usize = 28 << 10;
        if self.cache.len() >= MAX_ENTRIES {
            self.cache.clear();
        }
        self.cache.insert(key, value);
    }
}
