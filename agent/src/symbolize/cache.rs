//! What is remembered of each binary from one window to the next.

use std::num::NonZeroUsize;
use std::sync::{Arc, Weak};
use std::time::Instant;

use lru::LruCache;

use super::budgets::Stop;
use super::symbol_cache::SymbolCache;
use crate::binary::{Binary, BuildId};
use crate::limits::binaries::MAX_KNOWN_BINARIES;

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Key {
    /// A stripped copy has the same id as its original, but not the same size. Anyone can forge
    /// both, so files of different owners never share their names.
    Built { id: BuildId, len: u64, names: u32, owner: u32 },
    /// The address of the open [`Binary`].
    Open(usize),
}

impl Key {
    pub fn of(binary: &Arc<Binary>) -> Self {
        match binary.build_id() {
            Some(id) => Self::Built {
                id: id.clone(),
                len: binary.len(),
                names: binary.names_checksum(),
                owner: binary.owner(),
            },
            None => Self::Open(Arc::as_ptr(binary).addr()),
        }
    }
}

#[derive(Default)]
pub struct BinaryState {
    pub symbols: SymbolCache,
    /// Of the debug files that the symbols came from.
    pub completeness: u8,
    /// While debug files are lacking: when they were looked for, and the downloads until then.
    pub last_search: Option<(Instant, u64)>,
    /// Why its DWARF is no longer read.
    pub stop: Option<Stop>,
    pub dwarf_paused_until: Option<Instant>,
}

pub struct BinaryCache {
    /// The weak pointer keeps a [`Key::Open`] from passing to another binary.
    binaries: LruCache<Key, (BinaryState, Weak<Binary>)>,
    max_bytes: usize,
}

impl BinaryCache {
    pub fn new(max_bytes: usize) -> Self {
        let count = NonZeroUsize::new(MAX_KNOWN_BINARIES).expect("the limit is not zero");
        Self { binaries: LruCache::sparse(count), max_bytes }
    }

    pub fn of(&mut self, binary: &Arc<Binary>) -> &mut BinaryState {
        let unknown = || (BinaryState::default(), Arc::downgrade(binary));
        &mut self.binaries.get_or_insert_mut(Key::of(binary), unknown).0
    }

    /// Keeps the symbols of the binaries that were used last, as far as they fit.
    pub fn trim(&mut self) {
        let mut room = self.max_bytes;
        for (_, (known, _)) in &mut self.binaries {
            match room.checked_sub(known.symbols.bytes()) {
                Some(left) => room = left,
                None => known.symbols = SymbolCache::default(),
            }
        }
    }
}
