//! What the walk of a JVM's thread needs and gives, beyond that of any other.

use std::sync::Arc;

use rootward_ebpf::guess::Code;
use rootward_ebpf::runtime::jvm::layout::Layout;
use rootward_ebpf::runtime::jvm::note::Note;
use rootward_ebpf::runtime::jvm::{Vm, start_of_blob};

use super::Memory;
use crate::process::DataFiles;

pub struct JvmStack {
    pub layout: Arc<Layout>,
    /// Its class archives and its library.
    pub files: Arc<DataFiles>,
    /// Each with the position of its frame, in their order.
    pub notes: Vec<(usize, Note)>,
    /// None for a thread that stays blocked, whose methods cannot go away.
    pub copied_at: Option<u64>,
    /// Whether the agent has made some of the notes.
    pub has_late_notes: bool,
}

impl JvmStack {
    pub fn new(layout: Arc<Layout>, files: Arc<DataFiles>) -> Self {
        Self { layout, files, notes: Vec::new(), copied_at: None, has_late_notes: false }
    }
}

/// A JVM's memory as it is now.
pub struct LiveJvm<'a>(pub &'a mut dyn Memory);

impl LiveJvm<'_> {
    pub fn bytes(&mut self, address: u64, count: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; count];
        self.0.fill(address, &mut bytes).then_some(bytes)
    }

    /// A number of up to eight bytes, at `offset` in a structure.
    pub fn number(&mut self, start: u64, offset: u64, bytes: usize) -> Option<u64> {
        let mut number = [0; 8];
        let is_read = self.0.fill(start.wrapping_add(offset), &mut number[..bytes]);
        is_read.then_some(u64::from_le_bytes(number))
    }

    pub fn word(&mut self, start: u64, offset: u64) -> Option<u64> {
        self.number(start, offset, 8)
    }
}

impl Code for LiveJvm<'_> {
    fn words<const N: usize>(&mut self, address: u64) -> Option<[u64; N]> {
        let mut words = [0; N];
        self.0.fill(address, bytemuck::cast_slice_mut(&mut words)).then_some(words)
    }
}

impl Vm for LiveJvm<'_> {
    fn read<const N: usize>(&mut self, address: u64, into: &mut [u64; N], bytes: u64) -> bool {
        let into: &mut [u8] = bytemuck::cast_slice_mut(into);
        self.0.fill(address, &mut into[..(bytes as usize).min(8 * N)])
    }

    fn blob_start(&mut self, layout: &Layout, address: u64) -> u64 {
        start_of_blob(layout, address, self)
    }
}
