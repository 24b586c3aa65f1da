//! Whatever is written when, a walker gets the right rule or a miss.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use foldhash::HashMap;
use proptest::prelude::*;
use rootward_ebpf::PAGE_BYTES;
use rootward_ebpf::record::Image;
use rootward_ebpf::rule::Rule;
use rootward_ebpf::tables::{
    self, BlockKey, ImageGuard, ProcessRanges, Range, RuleCache, TableSizes, WAYS,
};

use super::UnwindTables;

/// All processes compete for the same slots, and the pool has to be compacted all the time.
const SIZES: TableSizes =
    TableSizes { process_slots: WAYS, ranges: 24, block_slots: 1 << 15, rows: 512 };

proptest! {
    #![proptest_config(crate::seeded(24))]

    #[test]
    fn a_pool_that_thrashes_gives_the_right_rule_or_a_miss(
        inserts in prop::collection::vec((0..24u64, 1..200u16), 1..80),
        max_blocks in 1..40usize,
    ) {
        let (UnwindTables { rules: mut pool, .. }, reader) = UnwindTables::in_memory(max_blocks, SIZES);
        let range = Range { start: 0, end: 24 * PAGE_BYTES, first_page: 0, binary: 7 };
        let mut truth = HashMap::default();
        for (revision, (page, rows)) in (1..).zip(inserts) {
            let rule = |row: u16| (row * 16, Rule(revision << 16 | u32::from(row)));
            let (key, rules) = (BlockKey::new(7, page).unwrap(), (0..rows).map(rule).collect::<Vec<_>>());
            pool.insert(key, revision, &rules);
            prop_assert!(pool.has(key, revision) && pool.len() <= max_blocks);
            truth.insert(page, (key, revision, rules));
            for (page, (key, revision, rules)) in &truth {
                for &(start, rule) in rules.iter().step_by(7) {
                    let found = tables::find_rule(&reader, &range, page * PAGE_BYTES + u64::from(start) + 3);
                    prop_assert_eq!(found, if pool.has(*key, *revision) { rule } else { Rule::MISS });
                }
            }
        }
    }
}

#[test]
fn walkers_that_race_with_a_writer_get_the_right_rule_or_a_miss() {
    /// More than fit in their slots, with more blocks than fit in the pool.
    const PROCESSES: u32 = WAYS + 2;
    const PAGES: u32 = 4;
    const WRITES: u32 = 60_000;
    const HITS: u32 = 20_000;
    let pid = |process: u32| 1 + process;
    // Every process has another binary at each page, and every page has rows of another size.
    let binary = |process: u32, page: u32| 1 + (process + page) % PROCESSES;
    let row_bytes = |binary: u32, page: u32| 64 + 16 * (binary + page);
    let rule = |binary: u32, page: u32, row: u32| Rule(binary << 24 | page << 16 | row);

    let (mut tables, reader) = UnwindTables::in_memory(64, SIZES);
    let (hits, is_done) = (AtomicU32::new(0), AtomicBool::new(false));
    let walk = |seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        while !is_done.load(Relaxed) {
            let (process, page, offset) =
                (random.u32(..PROCESSES), random.u32(..PAGES), random.u32(..4096));
            let found = reader.find(pid(process), Image::default(), (page * 4096 + offset).into());
            if let Some((_, found)) = found.filter(|&(_, rule)| rule != Rule::MISS) {
                let binary = binary(process, page);
                assert_eq!(found, rule(binary, page, offset / row_bytes(binary, page)));
                hits.fetch_add(1, Relaxed);
            }
        }
    };
    std::thread::scope(|scope| {
        let walkers = [1, 2].map(|seed| scope.spawn(move || walk(seed)));
        let mut random = fastrand::Rng::with_seed(0);
        for write in 0..100 * WRITES {
            let is_enough = write >= WRITES && hits.load(Relaxed) >= HITS;
            if is_enough || walkers.iter().any(|walker| walker.is_finished()) {
                break;
            }
            let (process, page) = (random.u32(..PROCESSES), random.u32(..PAGES));
            let ranges = (0..PAGES).map(|page| Range {
                start: u64::from(page) * PAGE_BYTES,
                end: u64::from(page + 1) * PAGE_BYTES,
                first_page: page,
                binary: binary(process, page),
            });
            let guard = ImageGuard::exact(Image::default());
            tables.processes.publish(pid(process), guard, 0, (ranges.collect(), None));
            let binary = binary(process, page);
            let starts = (0..4096).step_by(row_bytes(binary, page) as usize);
            let rows: Vec<_> = starts.zip((0..).map(|row| rule(binary, page, row))).collect();
            tables.rules.insert(BlockKey::new(binary, page.into()).unwrap(), 0, &rows);
        }
        is_done.store(true, Relaxed);
    });
    assert!(hits.into_inner() >= HITS);
}

#[test]
fn a_cached_rule_holds_only_for_its_process_its_ranges_and_its_address() {
    let (UnwindTables { mut processes, .. }, reader) = UnwindTables::in_memory(1, SIZES);
    let mut publish = |pid| {
        processes.publish(pid, ImageGuard::exact(Image::default()), 0, (ranges(1, pid), None));
        ProcessRanges::find(&reader, pid, &Image::default(), || 0).unwrap()
    };
    let (first, other, remapped) = (publish(1), publish(2), publish(1));
    let mut cache: RuleCache = bytemuck::Zeroable::zeroed();
    cache.insert(&first, 0x1234, Rule::FRAMELESS);
    assert_eq!(cache.get(&first, 0x1234), Rule::FRAMELESS);
    assert_eq!([other, remapped].map(|ranges| cache.get(&ranges, 0x1234)), [Rule::MISS; 2]);
    let others = (0x1235..0x9000).chain((1..8).map(|slot| slot << 47 | 0x1234));
    for (address, ranges) in others.flat_map(|address| [(address, first), (address, other)]) {
        assert_eq!(cache.get(&ranges, address), Rule::MISS);
    }
}

fn ranges(count: u64, binary: u32) -> Vec<Range> {
    (0..count).map(|start| Range { start, end: start + 1, first_page: 0, binary }).collect()
}

#[test]
fn hot_processes_keep_their_tables_while_cold_ones_pass_through() {
    // Too few slots, and then too small a pool.
    for sizes in [SIZES, TableSizes { process_slots: 1024, ..SIZES }] {
        let (UnwindTables { mut processes, .. }, reader) = UnwindTables::in_memory(1, sizes);
        for pid in 1..100 {
            processes.publish(pid, ImageGuard::exact(Image::default()), 0, (ranges(4, pid), None));
            [1, 2, 3, 1, 2, 3, pid].into_iter().for_each(|used| processes.count_use(used));
        }
        let binary = |pid| reader.find(pid, Image::default(), 3).map(|(range, _)| range.binary);
        assert_eq!([1, 2, 3, 99].map(binary), [1, 2, 3, 99].map(Some));
        assert!((4..99).filter_map(binary).count() <= 2);
    }
}

#[test]
fn a_table_that_came_before_the_first_sample_is_dead_after_an_exec_or_a_reuse_of_the_pid() {
    let (UnwindTables { mut processes, .. }, reader) = UnwindTables::in_memory(1, SIZES);
    let guard = ImageGuard { started_by: 50, exec_count: ImageGuard::UNKNOWN, stack_start: 0x7f10 };
    processes.publish(7, guard, 0, (ranges(1, 1), None));
    let is_found = |(start_time, stack_start)| {
        ProcessRanges::find(&reader, 7, &Image { start_time, exec_count: 3 }, || stack_start)
            .is_some()
    };
    assert_eq!([(40, 0x7f10), (40, 0x7e80), (51, 0x7f10)].map(is_found), [true, false, false]);
}
