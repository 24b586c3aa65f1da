//! Telling the kernel's walker which code each process has where.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};

use rootward_ebpf::record::Image;
use rootward_ebpf::runtime::jvm::layout::Layout;
use rootward_ebpf::tables::{
    PROCESS_SLOTS, ProcessSlot, RANGES_PER_PROCESS, Range, WAYS, first_process_slot,
};

use super::shared::Shared;

pub struct ProcessTables {
    shared_slots: Shared,
    shared_ranges: Shared,
    shared_jvms: Shared,
    /// Our copy of what each slot holds.
    tables: Vec<Table>,
    clock: u64,
}

#[derive(Clone, Default)]
pub struct Table {
    slot: ProcessSlot,
    pub ranges: Vec<Range>,
    pub jvm: Option<Arc<Layout>>,
    last_used: u64,
}

impl Table {
    pub fn as_of(&self) -> u32 {
        self.slot.as_of
    }

    pub fn image(&self) -> Image {
        self.slot.image
    }

    pub fn covers(&self, address: u64) -> bool {
        let after = self.ranges.partition_point(|range| range.start <= address);
        self.ranges[..after].last().is_some_and(|range| range.contains(address))
    }
}

impl ProcessTables {
    pub(super) fn new(shared_slots: Shared, shared_ranges: Shared, shared_jvms: Shared) -> Self {
        let tables = vec![Table::default(); PROCESS_SLOTS as usize];
        Self { shared_slots, shared_ranges, shared_jvms, tables, clock: 0 }
    }

    fn ways(pid: u32) -> std::ops::Range<usize> {
        first_process_slot(pid) as usize..(first_process_slot(pid) + WAYS) as usize
    }

    fn position(&self, pid: u32) -> Option<usize> {
        Self::ways(pid).find(|&index| self.tables[index].slot.pid == pid && pid != 0)
    }

    /// Counts as a use: the table that was used longest ago gives way to a new one.
    pub fn get(&mut self, pid: u32) -> Option<&Table> {
        let index = self.position(pid)?;
        self.clock += 1;
        self.tables[index].last_used = self.clock;
        Some(&self.tables[index])
    }

    pub fn publish(
        &mut self,
        pid: u32,
        image: Image,
        as_of: u32,
        (mut ranges, jvm): (Vec<Range>, Option<Arc<Layout>>),
    ) {
        let oldest = || Self::ways(pid).min_by_key(|&index| self.tables[index].last_used);
        let Some(index) = self.position(pid).or_else(oldest) else { return };
        ranges.truncate(RANGES_PER_PROCESS as usize);
        ranges.sort_unstable_by_key(|range| range.start);
        self.clock += 1;
        let slot = ProcessSlot { sequence: 0, pid, image, as_of, ranges: ranges.len() as u32 };
        self.write(index, Table { slot, ranges, jvm, last_used: self.clock });
    }

    pub fn withdraw(&mut self, pid: u32) {
        if let Some(index) = self.position(pid) {
            self.write(index, Table::default());
        }
    }

    pub fn withdraw_all(&mut self) {
        (0..self.tables.len()).for_each(|index| self.write(index, Table::default()));
    }

    fn write(&mut self, index: usize, table: Table) {
        let fields: &[u32] = bytemuck::cast_slice(std::slice::from_ref(&table.slot));
        let slot = &self.shared_slots.halves()[index * fields.len()..][..fields.len()];
        let sequence = slot[0].load(Relaxed);
        slot[0].store(sequence.wrapping_add(1), Release);
        slot.iter().zip(fields).skip(1).for_each(|(place, &field)| place.store(field, Release));
        let first = index * RANGES_PER_PROCESS as usize * size_of::<Range>() / 8;
        let words: &[u64] = bytemuck::cast_slice(&table.ranges);
        for (place, &word) in self.shared_ranges.words()[first..].iter().zip(words) {
            place.store(word, Release);
        }
        if table.jvm != self.tables[index].jvm {
            let layout = table.jvm.as_deref().copied().unwrap_or_else(bytemuck::Zeroable::zeroed);
            let words: [u64; size_of::<Layout>() / 8] = bytemuck::cast(layout);
            let places = &self.shared_jvms.words()[index * words.len()..];
            places.iter().zip(words).for_each(|(place, word)| place.store(word, Release));
        }
        slot[0].store(sequence.wrapping_add(2), Release);
        self.tables[index] = table;
    }
}
