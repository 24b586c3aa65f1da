//! The pieces in which the walker sends one script, function or code.

use rootward_ebpf::runtime::node::message::piece;

use crate::limits::runtimes::MAX_V8_TABLE_BYTES;

/// Those that have come so far.
#[derive(Default)]
pub struct Pieces {
    /// By kind, with how many there were. None if one is missing.
    kinds: [(u64, Option<Vec<u8>>); piece::INLINED as usize],
    /// The ids of the inlined functions, by how many were left, and that of the outermost.
    pub inlined: Vec<(u64, u64)>,
    pub outer: u64,
}

impl Pieces {
    pub fn add(&mut self, kind: u64, index: u64, bytes: Option<&[u8]>) {
        let Some((count, all)) = self.kinds.get_mut(kind as usize) else { return };
        if index == 0 {
            (*count, *all) = (0, Some(Vec::new()));
        }
        match (all.as_mut(), bytes) {
            (Some(all), Some(bytes)) if index == *count && all.len() < MAX_V8_TABLE_BYTES => {
                all.extend(bytes)
            }
            _ => *all = None,
        }
        *count += 1;
    }

    pub fn get(&self, kind: u64) -> Option<&[u8]> {
        self.kinds[kind as usize].1.as_deref()
    }

    pub fn name(&self) -> Option<String> {
        String::from_utf8(self.get(piece::NAME)?.into()).ok()
    }

    pub fn bytes(&self) -> usize {
        self.kinds.iter().flat_map(|(_, bytes)| bytes).map(Vec::len).sum()
    }
}
