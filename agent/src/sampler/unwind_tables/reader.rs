//! Reading the tables as the kernel's walker does, with the code that it shares.

use std::sync::atomic::Ordering::Acquire;

use rootward_ebpf::guess::GUESS_SLOTS;
use rootward_ebpf::record::Image;
use rootward_ebpf::rule::{LongRule, Rule};
use rootward_ebpf::runtime::jvm::layout::Layout;
use rootward_ebpf::tables::{
    self, LONG_RULES, OTHER_STACK_SLOTS, ProcessRanges, ProcessSlot, Range, TableSizes, Tables,
    WAYS,
};

use super::{Shared, TableMaps, UnwindTables};

pub struct TableReader(TableMaps);

impl UnwindTables {
    pub fn in_memory(max_blocks: usize, sizes: TableSizes) -> (Self, TableReader) {
        let sizes = [
            sizes.process_slots as usize * size_of::<ProcessSlot>(),
            sizes.ranges as usize * size_of::<Range>(),
            sizes.block_slots as usize * 16,
            sizes.rows as usize * 8,
            LONG_RULES as usize * size_of::<LongRule>(),
            (GUESS_SLOTS * WAYS) as usize * 8,
            OTHER_STACK_SLOTS as usize * 8,
            sizes.jvms() as usize * size_of::<Layout>(),
        ];
        let files = sizes.map(|bytes| {
            let file = tempfile::tempfile().unwrap();
            file.set_len(bytes as u64).unwrap();
            (file, bytes)
        });
        let map = || files.each_ref().map(|(file, bytes)| Shared::map(file, *bytes).unwrap());
        (Self::new(map(), max_blocks, 1), TableReader(map()))
    }
}

impl TableReader {
    /// With the range that holds `address`.
    pub fn find(&self, pid: u32, image: Image, address: u64) -> Option<(Range, Rule)> {
        let ranges = ProcessRanges::find(self, pid, &image, || 0)?;
        let range = self.range(tables::find_range(self, ranges.first, ranges.count, address));
        let rule = range.contains(address).then(|| tables::find_rule(self, &range, address));
        rule.filter(|_| ranges.is_unchanged(self)).map(|rule| (range, rule))
    }

    pub fn long_rule(&self, index: u32) -> LongRule {
        bytemuck::cast(self.words::<{ size_of::<LongRule>() / 8 }>(4, index))
    }

    fn words<const N: usize>(&self, map: usize, index: u32) -> [u64; N] {
        let word = |at| self.0[map].words().get(index as usize * N + at);
        std::array::from_fn(|at| word(at).map_or(0, |word| word.load(Acquire)))
    }
}

impl Tables for TableReader {
    fn process_slots(&self) -> u32 {
        (self.0[0].bytes().len() / size_of::<ProcessSlot>()) as u32
    }

    fn block_slots(&self) -> u32 {
        self.0[2].words().len() as u32 / 2
    }

    fn process_sequence(&self, slot: u32) -> u32 {
        self.process(slot).sequence
    }

    fn process(&self, slot: u32) -> ProcessSlot {
        bytemuck::cast(self.words::<6>(0, slot))
    }

    fn range(&self, index: u32) -> Range {
        bytemuck::cast(self.words::<3>(1, index))
    }

    fn block_slot(&self, index: u32) -> [u64; 2] {
        self.words(2, index)
    }

    fn row(&self, index: u32) -> u64 {
        self.words::<1>(3, index)[0]
    }

    fn guesses(&self, slot: u32) -> [u64; WAYS as usize] {
        self.words(5, slot)
    }
}
