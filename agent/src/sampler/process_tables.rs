//! Telling the kernel's walker which code each process has where. The ranges of all processes lie
//! in one pool. Where slots or the pool run out, the processes with the fewest samples give way.

use std::cmp::Reverse;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};

use foldhash::HashMap;
use rootward_ebpf::runtime::jvm::layout::Layout;
use rootward_ebpf::tables::{ImageGuard, ProcessSlot, RANGES_PER_PROCESS, Range, WAYS, first_slot};

use super::shared::Shared;

const SLOT_HALVES: usize = size_of::<ProcessSlot>() / 4;
const RANGE_WORDS: usize = size_of::<Range>() / 8;
const JVM_WORDS: usize = size_of::<Layout>() / 8;
/// All counts of uses are halved after so many uses for each slot, so that old ones fade.
const USES_PER_HALVING: usize = 4;

pub struct ProcessTables {
    slots: Shared,
    pool: Shared,
    jvms: Shared,
    /// A JVM that finds none has its stacks copied.
    free_jvms: Vec<u32>,
    /// Our copy of what the slots hold.
    by_pid: HashMap<u32, Table>,
    /// From here on the pool is free. Gaps before it are closed when it runs out.
    next_range: usize,
    uses_since_halving: usize,
}

pub struct Table {
    index: usize,
    slot: ProcessSlot,
    pub ranges: Vec<Range>,
    pub jvm: Option<Arc<Layout>>,
    uses: u32,
}

impl Table {
    pub fn as_of(&self) -> u32 {
        self.slot.as_of
    }

    pub fn guard(&self) -> ImageGuard {
        self.slot.guard
    }

    pub fn covers(&self, address: u64) -> bool {
        let after = self.ranges.partition_point(|range| range.start <= address);
        self.ranges[..after].last().is_some_and(|range| range.contains(address))
    }
}

impl ProcessTables {
    pub(super) fn new(slots: Shared, pool: Shared, jvms: Shared) -> Self {
        let free_jvms = (1..(jvms.words().len() / JVM_WORDS) as u32).collect();
        Self {
            slots,
            pool,
            jvms,
            free_jvms,
            by_pid: HashMap::default(),
            next_range: 0,
            uses_since_halving: 0,
        }
    }

    fn slot_count(&self) -> usize {
        self.slots.halves().len() / SLOT_HALVES
    }

    /// The slots that `pid` may have, each with the table that is in it.
    fn ways(&self, pid: u32) -> impl Iterator<Item = (usize, Option<&Table>)> {
        let first = first_slot(pid.into(), self.slot_count() as u32) as usize;
        let holder = |index: usize| self.slots.halves()[index * SLOT_HALVES + 1].load(Relaxed);
        (first..first + WAYS as usize).map(move |index| (index, self.by_pid.get(&holder(index))))
    }

    pub fn get(&self, pid: u32) -> Option<&Table> {
        self.by_pid.get(&pid)
    }

    /// For each sample of the process.
    pub fn count_use(&mut self, pid: u32) {
        self.by_pid.entry(pid).and_modify(|table| table.uses += 1);
        self.uses_since_halving += 1;
        if self.uses_since_halving >= USES_PER_HALVING * self.slot_count() {
            self.uses_since_halving = 0;
            self.by_pid.values_mut().for_each(|table| table.uses /= 2);
        }
    }

    /// Whether a table for `pid` would push out no other from its slot.
    pub fn has_room_for(&self, pid: u32) -> bool {
        self.ways(pid).any(|(_, table)| table.is_none())
    }

    pub fn publish(
        &mut self,
        pid: u32,
        guard: ImageGuard,
        as_of: u32,
        (mut ranges, jvm): (Vec<Range>, Option<Arc<Layout>>),
    ) {
        if pid == 0 {
            return;
        }
        ranges.truncate(RANGES_PER_PROCESS as usize);
        ranges.sort_unstable_by_key(|range| range.start);
        let old = self.by_pid.get(&pid).map(|old| (old.index, old.uses));
        let (index, uses) = old.unwrap_or_else(|| (self.free_slot(pid), 0));
        if self.next_range + ranges.len() > self.pool.words().len() / RANGE_WORDS {
            self.withdraw(pid);
            self.compact(ranges.len());
        }
        let old_jvm = self.by_pid.get(&pid).map_or(0, |old| old.slot.jvm);
        let new_jvm = jvm.as_deref().and_then(|layout| self.write_jvm(layout)).unwrap_or(0);
        let slot = ProcessSlot {
            pid,
            guard,
            as_of,
            ranges: ranges.len() as u32,
            jvm: new_jvm,
            ..Default::default()
        };
        self.append(Table { index, slot, ranges, jvm, uses });
        self.free_jvm(old_jvm);
    }

    fn write_jvm(&mut self, layout: &Layout) -> Option<u32> {
        let (index, words) =
            (self.free_jvms.pop()?, bytemuck::cast::<_, [u64; JVM_WORDS]>(*layout));
        let places = &self.jvms.words()[index as usize * JVM_WORDS..];
        places.iter().zip(words).for_each(|(place, word)| place.store(word, Release));
        Some(index)
    }

    /// Once no slot names it.
    fn free_jvm(&mut self, index: u32) {
        self.free_jvms.extend(Some(index).filter(|&index| index != 0));
    }

    fn erase(&mut self, table: &Table) {
        self.write(table.index, &ProcessSlot::default(), &[]);
        self.free_jvm(table.slot.jvm);
    }

    fn free_slot(&mut self, pid: u32) -> usize {
        let coldest = self.ways(pid).min_by_key(|(_, table)| table.map(|table| table.uses));
        let (index, table) = coldest.expect("there are several ways");
        if let Some(evicted) = table.map(|table| table.slot.pid) {
            self.withdraw(evicted);
        }
        index
    }

    /// Closes the gaps, and frees a quarter of the pool and `wanted` more, so that this is seldom due.
    fn compact(&mut self, wanted: usize) {
        let mut room = (self.pool.words().len() / RANGE_WORDS / 4 * 3).saturating_sub(wanted);
        let mut tables: Vec<_> = self.by_pid.drain().map(|(_, table)| table).collect();
        tables.sort_unstable_by_key(|table| Reverse(table.uses));
        tables.retain(|table| {
            let left = room.checked_sub(table.ranges.len());
            room = left.unwrap_or_else(|| {
                self.erase(table);
                room
            });
            left.is_some()
        });
        // In this order a table overwrites only itself, and those that have moved already.
        tables.sort_unstable_by_key(|table| table.slot.first_range);
        self.next_range = 0;
        tables.into_iter().for_each(|table| self.append(table));
    }

    fn append(&mut self, mut table: Table) {
        table.slot.first_range = self.next_range as u32;
        self.next_range += table.ranges.len();
        self.write(table.index, &table.slot, &table.ranges);
        self.by_pid.insert(table.slot.pid, table);
    }

    pub fn withdraw(&mut self, pid: u32) {
        if let Some(table) = self.by_pid.remove(&pid) {
            self.erase(&table);
        }
    }

    pub fn withdraw_all(&mut self) {
        for table in std::mem::take(&mut self.by_pid).into_values() {
            self.erase(&table);
        }
        self.next_range = 0;
    }

    fn write(&self, index: usize, slot: &ProcessSlot, ranges: &[Range]) {
        let fields: &[u32] = bytemuck::cast_slice(std::slice::from_ref(slot));
        let places = &self.slots.halves()[index * SLOT_HALVES..][..SLOT_HALVES];
        let sequence = places[0].load(Relaxed);
        places[0].store(sequence.wrapping_add(1), Release);
        places.iter().zip(fields).skip(1).for_each(|(place, &field)| place.store(field, Release));
        let pool = &self.pool.words()[slot.first_range as usize * RANGE_WORDS..];
        let words: &[u64] = bytemuck::cast_slice(ranges);
        pool.iter().zip(words).for_each(|(place, &word)| place.store(word, Release));
        places[0].store(sequence.wrapping_add(2), Release);
    }
}
