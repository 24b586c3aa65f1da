//! The fixed pool of unwind rules that all processes share. It is written as a ring, so that the
//! oldest blocks give way; one that is still needed comes back with its next miss.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Relaxed, Release};

use foldhash::{HashMap, HashSet};
use rootward_ebpf::rule::Rule;
use rootward_ebpf::tables::{self, BlockKey, TAGS, WAYS};

use super::shared::Shared;

pub struct RulePool {
    slots: Shared,
    rows: Shared,
    max_blocks: usize,
    /// Oldest first. It may name blocks that have already lost their slot.
    written: VecDeque<Written>,
    present: HashMap<BlockKey, Present>,
    /// Counts every row that was ever written, or skipped at the ring's end.
    position: u64,
    last_tag: u32,
}

struct Written {
    key: BlockKey,
    position: u64,
}

#[derive(Clone, Copy)]
struct Present {
    position: u64,
    slot: u32,
    revision: u32,
}

impl RulePool {
    pub(super) fn new(slots: Shared, rows: Shared, max_blocks: usize) -> Self {
        let (written, present) = Default::default();
        Self { slots, rows, max_blocks, written, present, position: 0, last_tag: 0 }
    }

    pub fn len(&self) -> usize {
        self.present.len()
    }

    pub fn has(&self, key: BlockKey, revision: u32) -> bool {
        self.present.get(&key).is_some_and(|block| block.revision == revision)
    }

    /// `rules` ascend by their offset in the page, from 0.
    pub fn insert(&mut self, key: BlockKey, revision: u32, rules: &[(u16, Rule)]) {
        let (capacity, count) = (self.rows.words().len() as u64, rules.len() as u64);
        if self.position % capacity + count > capacity {
            self.position = self.position.next_multiple_of(capacity);
        }
        let position = self.position;
        self.position += count;
        self.remove(key);
        while let Some(oldest) = self.written.front()
            && (oldest.position + capacity < self.position || self.written.len() >= self.max_blocks)
        {
            self.drop_oldest();
        }
        self.last_tag = self.last_tag % (TAGS - 1) + 1;
        let (first, tag) = (position % capacity, self.last_tag);
        for (place, &(start, rule)) in self.rows.words()[first as usize..].iter().zip(rules) {
            place.store(tables::row(start, rule, tag), Release);
        }
        let slot = self.free_slot(key);
        self.write_slot(slot, tables::block_slot(key, first as u32, count as u32, tag));
        self.written.push_back(Written { key, position });
        self.present.insert(key, Present { position, slot, revision });
    }

    /// Frees the slots of binaries that are gone, which would else push out blocks still in use.
    pub fn remove_binaries(&mut self, numbers: &HashSet<u32>) {
        let is_gone = |key: &BlockKey| numbers.contains(&key.binary());
        let gone: Vec<_> = self.present.keys().copied().filter(is_gone).collect();
        gone.into_iter().for_each(|key| self.remove(key));
    }

    pub fn clear(&mut self) {
        while !self.written.is_empty() {
            self.drop_oldest();
        }
    }

    fn drop_oldest(&mut self) {
        if let Some(Written { key, position }) = self.written.pop_front()
            && self.present.get(&key).is_some_and(|block| block.position == position)
        {
            self.remove(key);
        }
    }

    fn remove(&mut self, key: BlockKey) {
        if let Some(block) = self.present.remove(&key) {
            self.write_slot(block.slot, [0; 2]);
        }
    }

    fn free_slot(&mut self, key: BlockKey) -> u32 {
        let holder = |slot: u32| {
            let holder = BlockKey::in_slot(self.slots.words()[2 * slot as usize].load(Relaxed));
            self.present.get(&holder).map(|block| (block.position, holder))
        };
        let first = key.first_slot(self.slots.words().len() as u32 / 2);
        let ways = (first..first + WAYS).map(|slot| (slot, holder(slot)));
        let (slot, evicted) = ways
            .min_by_key(|(_, holder)| holder.map(|(position, _)| position))
            .expect("there are several ways");
        if let Some((_, evicted)) = evicted {
            self.remove(evicted);
        }
        slot
    }

    fn write_slot(&self, slot: u32, entry: [u64; 2]) {
        for (place, word) in self.slots.words()[2 * slot as usize..].iter().zip(entry) {
            place.store(word, Release);
        }
    }
}
