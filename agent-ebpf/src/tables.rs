//! The tables through which the walker finds a rule: process, then range, then block, then row.
//!
//! The agent writes them through shared memory while walkers read. A process's ranges are guarded
//! by a sequence number. A block's index entry and rows are single words that each carry the
//! block's tag, so a reader that races with eviction sees a miss and never another block's rule.

use bytemuck::{Pod, Zeroable};

use crate::PAGE_BYTES;
use crate::arch::USER_ADDRESS_LIMIT;
use crate::record::Image;
use crate::rule::Rule;

/// A process or a block may be in any of this many neighbouring slots.
pub const WAYS: u32 = 4;
pub const RANGES_PER_PROCESS: u32 = 256;
pub const LONG_RULES: u32 = 2048;
/// Threads that share a slot take turns.
pub const OTHER_STACK_SLOTS: u32 = 1024;

/// The agent chooses them for the host. Each is a power of two.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct TableSizes {
    pub process_slots: u32,
    /// Of all processes together.
    pub ranges: u32,
    pub block_slots: u32,
    pub rows: u32,
}

impl TableSizes {
    pub fn jvms(&self) -> u32 {
        self.process_slots.div_ceil(4)
    }
}

/// Which program a pid's table is for. Only a sample tells a process's [`Image`], so a table that
/// is written before the first has to do with less.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct ImageGuard {
    /// A process that has started later has taken over the pid.
    pub started_by: u64,
    /// One of these two must match, and the other is [`Self::UNKNOWN`]. A fork keeps both.
    pub exec_count: u64,
    /// `mm->start_stack`, which each exec draws anew.
    pub stack_start: u64,
}

impl ImageGuard {
    pub const UNKNOWN: u64 = u64::MAX;

    pub fn exact(Image { start_time, exec_count }: Image) -> Self {
        Self { started_by: start_time, exec_count, stack_start: Self::UNKNOWN }
    }

    #[inline(always)]
    fn admits(&self, image: &Image, stack_start: impl FnOnce() -> u64) -> bool {
        image.start_time <= self.started_by
            && (image.exec_count == self.exec_count || stack_start() == self.stack_start)
    }
}

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct ProcessSlot {
    /// Odd while the agent changes this slot or its ranges.
    pub sequence: u32,
    pub pid: u32,
    pub guard: ImageGuard,
    /// The number of the last mapping that the agent knew of when it wrote the ranges.
    pub as_of: u32,
    pub first_range: u32,
    pub ranges: u32,
    /// Its place among the layouts of JVMs, or 0.
    pub jvm: u32,
}

/// The first of the neighbouring slots in which `key` may be.
#[inline(always)]
pub fn first_slot(key: u64, slots: u32) -> u32 {
    (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as u32 & slots.wrapping_sub(WAYS)
}

/// Executable memory. A process's ranges are sorted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Range {
    pub start: u64,
    pub end: u64,
    /// The page of the file that is mapped at `start`.
    pub first_page: u32,
    /// The number under which the file's blocks are kept, or [`Range::GENERATED`].
    pub binary: u32,
}

impl Range {
    pub const GENERATED: u32 = 0;

    pub fn contains(&self, address: u64) -> bool {
        address.wrapping_sub(self.start) < self.end.wrapping_sub(self.start)
    }
}

/// Memory that a thread's copies take along, since its stack went on there. It is one word: the
/// first page, how many, and the bits of the thread's id that its slot does not tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OtherStack {
    pub start: u64,
    pub pages: u64,
}

impl OtherStack {
    pub const MAX_PAGES: u64 = 64;

    pub fn entry(self, tid: u32) -> u64 {
        (self.start / PAGE_BYTES) << 24 | self.pages << 16 | u64::from(tid / OTHER_STACK_SLOTS)
    }

    #[inline(always)]
    pub fn in_entry(entry: u64, tid: u32) -> Self {
        let is_own = entry as u16 == (tid / OTHER_STACK_SLOTS) as u16;
        Self {
            start: (entry >> 24) * PAGE_BYTES,
            pages: if is_own { entry >> 16 & 127 } else { 0 },
        }
    }
}

const TAG_BITS: u32 = 20;
pub const TAGS: u32 = 1 << TAG_BITS;

/// Names one page of one binary, in 44 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BlockKey(u64);

impl BlockKey {
    pub const BINARIES: u32 = 1 << 24;
    pub const PAGES: u64 = 1 << 20;

    pub fn new(binary: u32, page: u64) -> Option<Self> {
        (binary < Self::BINARIES && page < Self::PAGES)
            .then(|| Self(u64::from(binary) * Self::PAGES + page))
    }

    pub fn binary(self) -> u32 {
        (self.0 / Self::PAGES) as u32
    }

    /// The key in the first word of an index entry.
    pub fn in_slot(word: u64) -> Self {
        Self(word >> TAG_BITS)
    }

    pub fn first_slot(self, slots: u32) -> u32 {
        first_slot(self.0, slots)
    }
}

/// The two words of an index entry: the block's key, and where its rows are.
pub fn block_slot(key: BlockKey, first_row: u32, rows: u32, tag: u32) -> [u64; 2] {
    [tagged(key.0, tag), tagged(u64::from(first_row) << 13 | u64::from(rows), tag)]
}

/// The rule that holds from `start`, within the page, until the next row.
pub fn row(start: u16, rule: Rule, tag: u32) -> u64 {
    tagged(u64::from(start) << 32 | u64::from(rule.0), tag)
}

fn tagged(value: u64, tag: u32) -> u64 {
    value << TAG_BITS | u64::from(tag)
}

fn same_tag(a: u64, b: u64) -> bool {
    (a ^ b).is_multiple_of(u64::from(TAGS))
}

/// Read access to the tables, which may change between any two reads. A position past the end
/// reads as zero.
pub trait Tables {
    fn process_slots(&self) -> u32;
    fn block_slots(&self) -> u32;
    fn process_sequence(&self, slot: u32) -> u32;
    fn process(&self, slot: u32) -> ProcessSlot;
    fn range(&self, index: u32) -> Range;
    fn block_slot(&self, index: u32) -> [u64; 2];
    fn row(&self, index: u32) -> u64;
    fn guesses(&self, slot: u32) -> [u64; WAYS as usize];
}

/// One process's ranges. What was found through them counts only if [`Self::is_unchanged`] after.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct ProcessRanges {
    slot: u32,
    sequence: u32,
    pub as_of: u32,
    pub jvm: u32,
    pub first: u32,
    pub count: u32,
}

impl ProcessRanges {
    #[inline(always)]
    pub fn find(
        tables: &impl Tables,
        pid: u32,
        image: &Image,
        stack_start: impl FnOnce() -> u64,
    ) -> Option<Self> {
        let first = first_slot(pid.into(), tables.process_slots());
        for slot in first..first + WAYS {
            let sequence = tables.process_sequence(slot);
            let found = tables.process(slot);
            if found.pid == pid {
                let is_valid = sequence.is_multiple_of(2) && found.guard.admits(image, stack_start);
                let ProcessSlot { as_of, first_range: first, ranges: count, jvm, .. } = found;
                return is_valid.then_some(Self { slot, sequence, as_of, jvm, first, count });
            }
        }
        None
    }

    #[inline(always)]
    pub fn is_unchanged(&self, tables: &impl Tables) -> bool {
        tables.process_sequence(self.slot) == self.sequence
    }
}

const RULE_CACHE_BITS: u32 = 10;

/// The rules of ordinary frames that were last found on one CPU, since a thread's samples share most
/// of their callers. An entry holds only for the very ranges through which it was found.
#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
pub struct RuleCache([CachedRule; 1 << RULE_CACHE_BITS]);

#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
struct CachedRule {
    /// The process's slot lies above the address.
    key: u64,
    sequence: u32,
    rule: u32,
}

impl RuleCache {
    #[inline(always)]
    fn entry(&mut self, ranges: &ProcessRanges, address: u64) -> (u64, &mut CachedRule) {
        let key = u64::from(ranges.slot).wrapping_mul(USER_ADDRESS_LIMIT) ^ address;
        let index = key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - RULE_CACHE_BITS);
        (key, &mut self.0[index as usize])
    }

    #[inline(always)]
    pub fn get(&mut self, ranges: &ProcessRanges, address: u64) -> Rule {
        let (key, entry) = self.entry(ranges, address);
        let differences = (entry.key ^ key)
            | u64::from(entry.sequence ^ ranges.sequence)
            | (address / USER_ADDRESS_LIMIT);
        if differences == 0 { Rule(entry.rule) } else { Rule::MISS }
    }

    /// `address` lies in one of `ranges`.
    #[inline(always)]
    pub fn insert(&mut self, ranges: &ProcessRanges, address: u64, rule: Rule) {
        if rule.base().is_some() {
            let (key, entry) = self.entry(ranges, address);
            *entry = CachedRule { key, sequence: ranges.sequence, rule: rule.0 };
        }
    }
}

/// The position of the only one of a process's `count` ranges that may hold `address`.
#[inline(always)]
pub fn find_range(tables: &impl Tables, first: u32, count: u32, address: u64) -> u32 {
    let starts_below = |index| tables.range(index).start <= address;
    last_where::<{ RANGES_PER_PROCESS.ilog2() }>(first, count, starts_below)
}

#[inline(always)]
pub fn find_rule(pool: &impl Tables, range: &Range, address: u64) -> Rule {
    if range.binary == Range::GENERATED {
        return Rule::MISS;
    }
    let page = address.wrapping_sub(range.start) / PAGE_BYTES + u64::from(range.first_page);
    let Some(place) = BlockKey::new(range.binary, page).and_then(|key| find_block(pool, key))
    else {
        return Rule::MISS;
    };
    let (first, rows) = ((place >> (TAG_BITS + 13)) as u32, (place >> TAG_BITS) as u32 % (1 << 13));
    let offset = address % PAGE_BYTES;
    let index = last_where::<12>(first, rows, |index| pool.row(index) >> (TAG_BITS + 32) <= offset);
    // A block is overwritten from its first row on, so if that one still stands after the search,
    // the search saw no row of another block.
    let found = pool.row(index);
    if same_tag(found, place) && same_tag(pool.row(first), place) {
        Rule((found >> TAG_BITS) as u32)
    } else {
        Rule::MISS
    }
}

#[inline(always)]
fn find_block(pool: &impl Tables, key: BlockKey) -> Option<u64> {
    let first = key.first_slot(pool.block_slots());
    for way in 0..WAYS {
        let [name, place] = pool.block_slot(first + way);
        if name >> TAG_BITS == key.0 && same_tag(name, place) {
            return Some(place);
        }
    }
    None
}

/// A binary search among at most 2^`STEPS` positions. Gives `first` if none qualifies.
#[inline(always)]
pub fn last_where<const STEPS: u32>(
    mut first: u32,
    mut count: u32,
    qualifies: impl Fn(u32) -> bool,
) -> u32 {
    for _ in 0..STEPS {
        if count <= 1 {
            break;
        }
        let half = count / 2;
        if qualifies(first.wrapping_add(half)) {
            first = first.wrapping_add(half);
        }
        count -= half;
    }
    first
}
