//! Giving the kernel's walker what it lacked, and taking back what no longer holds.

use std::ops::Range as Span;
use std::sync::Arc;
use std::time::Instant;

use foldhash::{HashMap, HashSet};
use rootward_ebpf::PAGE_BYTES;
use rootward_ebpf::guess::GuessKey;
use rootward_ebpf::record::Header;
use rootward_ebpf::rule::Rule;
use rootward_ebpf::runtime::jvm::layout::Layout;
use rootward_ebpf::tables::{
    BlockKey, ImageGuard, OTHER_STACK_SLOTS, OtherStack, RANGES_PER_PROCESS, Range,
};

use crate::budget::{TimeBudget, thread_time};
use crate::clock::SECOND;
use crate::limits::binaries::{MAX_PREFETCH_TIME, PREFETCH_TIME_SHARE};
use crate::process::{Code, Mapping, Module, Process};
use crate::sampler::UnwindTables;
use crate::unwind::{Frame, Guess, UnwindInfoCache};
use crate::unwind_info::LongRules;

/// Code that took the place of other code stays on the copy path for this long. It may soon be
/// replaced in turn, and the kernel would use its rules for a moment after.
const SETTLING_NANOS: u64 = SECOND;
/// A thread's other stack is no longer copied once it has gone unread for this long.
const OTHER_STACK_NANOS: u64 = 10 * SECOND;
/// A process can fill the table of long rules. All tables then start anew, but only this often.
const MIN_NANOS_BETWEEN_RESETS: u64 = 60 * SECOND;
/// A table takes along ranges that no stack has needed yet, until it has so many.
const PREFETCHED_RANGES: usize = 64;

pub struct UnwindTableLoader {
    tables: UnwindTables,
    /// Each module's number in the pool.
    numbers: HashMap<u64, u32>,
    last_number: u32,
    /// The neighbours of a page that missed are loaded with it, in aligned runs of this many.
    pages_per_miss: u64,
    prefetch_time: TimeBudget,
    long_rules: LongRules,
    reset_at: u64,
    /// By slot.
    other_stack_read_at: HashMap<u32, u64>,
}

impl UnwindTableLoader {
    pub fn new(tables: UnwindTables, frequency: u32) -> Self {
        // At a low rate, few of the neighbours would ever be hit.
        let pages_per_miss = if frequency < 200 { 1 } else { 32 };
        let (numbers, last_number, long_rules, reset_at, other_stack_read_at) = Default::default();
        Self {
            tables,
            numbers,
            last_number,
            pages_per_miss,
            prefetch_time: TimeBudget::refilling(MAX_PREFETCH_TIME, PREFETCH_TIME_SHARE),
            long_rules,
            reset_at,
            other_stack_read_at,
        }
    }

    pub fn blocks(&self) -> usize {
        self.tables.rules.len()
    }

    pub fn count_sample(&mut self, pid: u32) {
        self.tables.processes.count_use(pid);
    }

    /// Whether frames that were walked with ranges from `as_of` need no check.
    pub fn is_current(&self, pid: u32, as_of: u32) -> bool {
        self.tables.processes.get(pid).is_some_and(|table| table.as_of() == as_of)
    }

    /// `mapped` has just been mapped in `process`.
    pub fn withdraw_if_stale(&mut self, process: &Process, mapped: Span<u64>, latest: u32) {
        let Some(table) = self.tables.processes.get(process.pid) else { return };
        let is_new = |mapping: &Mapping| mapping.is_newer_than(table.as_of(), latest);
        if table.ranges.iter().any(|range| range.start < mapped.end && mapped.start < range.end)
            && process.mappings.find(mapped.start).is_none_or(is_new)
        {
            self.tables.processes.withdraw(process.pid);
        }
    }

    pub fn withdraw(&mut self, pid: u32) {
        self.tables.processes.withdraw(pid);
    }

    /// A child has its parent's code until it calls exec. `time` is that of the fork.
    pub fn inherit(&mut self, parent: u32, child: u32, time: u64) {
        let tables = &mut self.tables.processes;
        if let Some(table) = tables.get(parent).filter(|_| tables.has_room_for(child)) {
            let guard = ImageGuard { started_by: time, ..table.guard() };
            tables.publish(child, guard, table.as_of(), (table.ranges.clone(), None));
        }
    }

    /// For a process that has yet to be sampled. All changes until `now` must have been applied.
    pub fn load_ahead(&mut self, process: &Process, stack_start: u64, latest: u32, now: u64) {
        let tables = &self.tables.processes;
        if tables.get(process.pid).is_none() && tables.has_room_for(process.pid) {
            let guard =
                ImageGuard { started_by: now, exec_count: ImageGuard::UNKNOWN, stack_start };
            self.publish((process, None), guard, Vec::new(), latest, now);
        }
    }

    pub fn withdraw_all(&mut self) {
        self.tables.processes.withdraw_all();
    }

    pub fn forget(&mut self, modules: &[u64]) {
        let gone: HashSet<_> = modules.iter().filter_map(|id| self.numbers.remove(id)).collect();
        if !gone.is_empty() {
            self.tables.rules.remove_binaries(&gone);
        }
    }

    /// Loads what is missing for the kernel to walk `frames` by itself.
    pub fn load(
        &mut self,
        (process, jvm): (&Process, Option<Arc<Layout>>),
        (frames, guesses): (&[Frame], &[Guess]),
        cache: &mut UnwindInfoCache,
        latest: u32,
        now: u64,
    ) {
        if self.last_number >= BlockKey::BINARIES - (1 << 17)
            || self.long_rules.is_full() && self.reset_at + MIN_NANOS_BETWEEN_RESETS < now
        {
            self.tables.processes.withdraw_all();
            self.tables.rules.clear();
            self.numbers.clear();
            self.tables.extra.clear_rules();
            (self.last_number, self.long_rules, self.reset_at) = (0, LongRules::default(), now);
        }
        guesses.iter().for_each(|guess| self.load_guess(process, guess));
        let mut used: Vec<&Mapping> = Vec::new();
        for page in frames.chunk_by(|a, b| a.address / PAGE_BYTES == b.address / PAGE_BYTES) {
            let found = process.mappings.find(page[0].address);
            let Some(mapping) = found.filter(|mapping| is_walkable(mapping, now)) else { continue };
            self.load_rules(
                &mapping.module,
                mapping.file_offset(page[0].address).0 / PAGE_BYTES,
                cache,
            );
            if used.len() < RANGES_PER_PROCESS as usize
                && used.iter().all(|m| m.start != mapping.start)
            {
                used.push(mapping);
            }
        }
        self.load_ranges((process, jvm), used, latest, now);
    }

    /// Lets the kernel leave this process's generated code by V8's conventions.
    pub fn note_v8(&mut self, sample: &Header) {
        let key = GuessKey::runs_v8(self.tables.extra.seed, sample.pid, &sample.image);
        self.tables.extra.insert_guess(key, Rule::FRAME_POINTER);
    }

    fn load_guess(
        &mut self,
        process: &Process,
        &Guess { ip, is_exact, fingerprint, exit, ref row }: &Guess,
    ) {
        let Some(mapping) = process.mappings.find(ip - u64::from(!is_exact)) else { return };
        let seed = self.tables.extra.seed;
        let key = match (&mapping.module.code, fingerprint) {
            (Code::Elf(_), _) => GuessKey::in_file(seed, &self.range(mapping), ip, is_exact),
            (Code::Generated, Some(code)) => {
                GuessKey::generated(seed, process.pid, ip, is_exact, code)
            }
            _ => return,
        };
        let rule = row.rule(&mut self.long_rules);
        self.tables.extra.write_long_rules(self.long_rules.all());
        match exit.and_then(|(distance, code)| Some((Rule::check_exit(distance)?, code))) {
            Some((check, code)) => {
                self.tables.extra.insert_guess(key.with_exit(code), rule);
                self.tables.extra.insert_guess(key, check);
            }
            None => self.tables.extra.insert_guess(key, rule),
        }
    }

    /// Has the thread's next copies take along the memory around `wanted`, which this one lacked.
    pub fn want_other_stack(&mut self, header: &Header, wanted: Option<u64>, was_read: bool) {
        /// The frames at the switch come and go, and their callers lie above.
        const PAGES_BELOW: u64 = 2;
        const PAGES_ABOVE: u64 = 12;
        let (start, pages) = (header.stack.other_start, header.stack.other_pages);
        if wanted.is_none() && pages == 0 {
            return;
        }
        let read_at = self.other_stack_read_at.entry(header.tid % OTHER_STACK_SLOTS).or_default();
        *read_at = if was_read || wanted.is_some() { header.time } else { *read_at };
        if let Some(page) = wanted {
            let around = page.saturating_sub(PAGES_BELOW * PAGE_BYTES)
                ..page.saturating_add(PAGES_ABOVE * PAGE_BYTES);
            let both = around.start.min(start)..around.end.max(start + pages * PAGE_BYTES);
            let pages_of = |span: &Span<u64>| (span.end - span.start) / PAGE_BYTES;
            let span =
                if pages > 0 && pages_of(&both) <= OtherStack::MAX_PAGES { both } else { around };
            self.tables.extra.set_other_stack(
                header.tid,
                OtherStack { start: span.start, pages: pages_of(&span) },
            );
        } else if *read_at + OTHER_STACK_NANOS < header.time {
            self.tables.extra.set_other_stack(header.tid, OtherStack { start, pages: 0 });
        }
    }

    fn load_ranges(
        &mut self,
        (process, jvm): (&Process, Option<Arc<Layout>>),
        used: Vec<&Mapping>,
        latest: u32,
        now: u64,
    ) {
        let Some(guard) = process.image.map(ImageGuard::exact) else { return };
        let table = self.tables.processes.get(process.pid).filter(|table| table.guard() == guard);
        if !table.is_some_and(|table| {
            table.jvm == jvm
                && used.iter().all(|m| table.covers(m.start) && table.covers(m.end - 1))
        }) {
            self.publish((process, jvm), guard, used, latest, now);
        }
    }

    /// A table holds only so many ranges: those in use now come first, then those that it had.
    fn publish<'a>(
        &mut self,
        (process, jvm): (&'a Process, Option<Arc<Layout>>),
        guard: ImageGuard,
        mut chosen: Vec<&'a Mapping>,
        latest: u32,
        now: u64,
    ) {
        let table = self.tables.processes.get(process.pid).filter(|table| table.guard() == guard);
        let before = table.into_iter().flat_map(|table| &table.ranges);
        let before = before.filter_map(|range| process.mappings.find(range.start));
        let before = before.map(|mapping| (mapping, RANGES_PER_PROCESS as usize));
        let others = process.mappings.iter().take(4 * PREFETCHED_RANGES);
        for (mapping, most) in before.chain(others.map(|mapping| (mapping, PREFETCHED_RANGES))) {
            if chosen.len() < most
                && is_walkable(mapping, now)
                && chosen.iter().all(|other| other.start != mapping.start)
            {
                chosen.push(mapping);
            }
        }
        let ranges = chosen.into_iter().map(|mapping| self.range(mapping)).collect();
        self.tables.processes.publish(process.pid, guard, latest, (ranges, jvm));
    }

    fn range(&mut self, mapping: &Mapping) -> Range {
        Range {
            start: mapping.start,
            end: mapping.end,
            first_page: (mapping.offset / PAGE_BYTES) as u32,
            binary: self.number(&mapping.module),
        }
    }

    fn number(&mut self, module: &Module) -> u32 {
        if matches!(module.code, Code::Generated) {
            return Range::GENERATED;
        }
        *self.numbers.entry(module.id).or_insert_with(|| {
            self.last_number += 1;
            self.last_number
        })
    }

    fn load_rules(&mut self, module: &Module, page: u64, cache: &mut UnwindInfoCache) {
        let Some(binary) = module.binary() else { return };
        let (number, revision) = (self.number(module), cache.revision(module));
        if BlockKey::new(number, page).is_none_or(|key| self.tables.rules.has(key, revision)) {
            return;
        }
        let Some(index) = cache.of(module) else { return };
        let now = Instant::now();
        let count = if self.prefetch_time.is_exhausted(now) { 1 } else { self.pages_per_miss };
        let prefetch_start = (count > 1).then(thread_time);
        let first = page - page % count;
        let (start, end) = (first * PAGE_BYTES, (first + count) * PAGE_BYTES);
        // By offset in the file.
        let mut rules = vec![(start, Rule::MISS)];
        for segment in binary.code() {
            let from = segment.offset.max(rules[rules.len() - 1].0);
            let to = segment.offset.saturating_add(segment.size).min(end);
            let bias = segment.address.wrapping_sub(segment.offset);
            if from < to {
                // Misses that were stored now would outlast the exhausted time budget.
                let Some(found) = index
                    .rules(from.wrapping_add(bias)..to.wrapping_add(bias), &mut self.long_rules)
                else {
                    return;
                };
                rules.extend(found.into_iter().map(|(at, rule)| (at.wrapping_sub(bias), rule)));
                rules.push((to, Rule::MISS));
            }
        }
        self.tables.extra.write_long_rules(self.long_rules.all());
        // The page that missed comes last, so that even the smallest pool keeps it.
        for page in (first..first + count).filter(|&other| other != page).chain([page]) {
            if let Some(key) =
                BlockKey::new(number, page).filter(|&key| !self.tables.rules.has(key, revision))
            {
                self.tables.rules.insert(key, revision, &rules_of_page(&rules, page * PAGE_BYTES));
            }
        }
        if let Some(began) = prefetch_start {
            self.prefetch_time.charge(thread_time() - began, now);
        }
    }
}

fn is_walkable(mapping: &Mapping, now: u64) -> bool {
    let has_settled = mapping.replaced_at == 0 || mapping.replaced_at + SETTLING_NANOS < now;
    match mapping.module.code {
        Code::Elf(_) => has_settled && mapping.offset / PAGE_BYTES < BlockKey::PAGES,
        Code::Generated => has_settled,
        Code::Unreadable => false,
    }
}

/// Of several rules that start at one offset, the last holds.
fn rules_of_page(rules: &[(u64, Rule)], start: u64) -> Vec<(u16, Rule)> {
    let first = rules.partition_point(|&(at, _)| at <= start).saturating_sub(1);
    let end = rules.partition_point(|&(at, _)| at < start + PAGE_BYTES).max(first + 1);
    let by_start = rules[first..end].chunk_by(|a, b| a.0 == b.0).map(|same| same[same.len() - 1]);
    by_start.map(|(at, rule)| (at.saturating_sub(start) as u16, rule)).collect()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use rootward_ebpf::tables::TableSizes;

    use super::*;
    use crate::binary::Fixture;

    #[test]
    fn a_page_is_loaded_without_its_neighbours_once_they_have_taken_too_long() {
        let fixture = Fixture::from_assembly("f: .cfi_startproc; nop; hlt; .cfi_endproc");
        let module = Module { id: 1, path: "f".into(), code: Code::Elf(fixture.open()) };
        let sizes = TableSizes { process_slots: 64, ranges: 64, block_slots: 1024, rows: 4096 };
        let mut loader = UnwindTableLoader::new(UnwindTables::in_memory(64, sizes).0, 997);
        let mut cache = UnwindInfoCache::new(&[]).unwrap();
        loader.prefetch_time = TimeBudget::new(Duration::ZERO);
        let blocks = [1, 33].map(|page| {
            loader.load_rules(&module, page, &mut cache);
            loader.blocks()
        });
        assert_eq!(blocks, [32, 33]);
    }
}
