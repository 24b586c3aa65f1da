//! The functions that walkers have defined.

use std::sync::Arc;

use foldhash::HashMap;
use rootward_ebpf::runtime::message::Definition;

use super::namer::{Namer, Naming};
use super::{ByAddress, Runtime};
use crate::limits::runtimes::MAX_FUNCTION_BYTES;

/// A definition with the bytes of its parts.
pub struct RawFunction<'a> {
    pub first_line: u32,
    pub parts: [RawPart<'a>; 4],
}

#[derive(Clone, Copy)]
pub struct RawPart<'a> {
    pub format: u32,
    pub bytes: &'a [u8],
}

#[derive(Debug, Default)]
pub struct Function {
    pub name: Box<str>,
    pub file: Box<str>,
    pub first_line: u32,
    /// Each line holds from its position until the next. 0 stands for a line that is not known.
    pub lines: Box<[(u32, u32)]>,
}

impl Function {
    pub(super) fn line_at(&self, position: u32) -> u32 {
        let before = &self.lines[..self.lines.partition_point(|&(start, _)| start <= position)];
        before.last().map_or(0, |&(_, line)| line)
    }

    /// The memory that it takes.
    pub fn bytes(&self) -> usize {
        const OVERHEAD: usize = 160;
        OVERHEAD + self.name.len() + self.file.len() + size_of_val(&*self.lines)
    }
}

/// By id.
#[derive(Default)]
pub struct Functions {
    newer: HashMap<u64, ByAddress<Function>>,
    older: HashMap<u64, ByAddress<Function>>,
    newer_bytes: usize,
    namers: HashMap<Runtime, Box<dyn Namer>>,
}

impl Functions {
    pub fn get(&self, id: u64) -> Option<&ByAddress<Function>> {
        self.newer.get(&id).or_else(|| self.older.get(&id))
    }

    pub(super) fn namer(&mut self, runtime: Runtime) -> Option<&mut Box<dyn Namer>> {
        let Naming::Namer(new) = runtime.spec().walker.as_ref()?.naming else { return None };
        Some(self.namers.entry(runtime).or_insert_with(new))
    }

    /// `bytes` are those of the parts, one after the other.
    pub fn define(&mut self, runtime: Runtime, definition: &Definition, mut bytes: &[u8]) {
        let Some(walker) = &runtime.spec().walker else { return };
        let Naming::Functions(name) = walker.naming else {
            return self.namer(runtime).into_iter().for_each(|it| it.define(definition, bytes));
        };
        if self.newer.contains_key(&definition.id) {
            return;
        }
        let function = self.older.remove(&definition.id).unwrap_or_else(|| {
            let parts = definition.parts.map(|part| RawPart {
                format: part.format,
                bytes: bytes.split_off(..part.bytes as usize).unwrap_or_default(),
            });
            let raw = RawFunction { first_line: definition.first_line as u32, parts };
            ByAddress(Arc::new(name(&raw)))
        });
        self.newer_bytes += function.bytes();
        self.newer.insert(definition.id, function);
    }

    pub fn is_full(&self) -> bool {
        self.newer_bytes > MAX_FUNCTION_BYTES || self.namers.values().any(|it| it.is_full())
    }

    /// Starts a new generation. The walkers must then forget what they have defined. The last
    /// generation stays, for the samples that are on their way.
    pub fn age(&mut self) {
        self.namers.values_mut().for_each(|namer| namer.age());
        (self.older, self.newer_bytes) = (std::mem::take(&mut self.newer), 0);
    }
}
