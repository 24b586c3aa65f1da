//! All of one binary's sources of unwind plans, asked in turn.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rootward_ebpf::rule::Rule;

use super::cfi::Cfi;
use super::v8::Builtins;
use super::{LongRules, Row, UnwindPlan, go};
use crate::arch::signatures::{self, Signature};
use crate::arch::{CodeSource, scan};
use crate::binary::{Binary, DebugFiles, ElfAddress, GoTable};
use crate::budget::{MemoryBudget, TimeBudget, thread_time};
use crate::limits::binaries::{MAX_HELD_UNWIND_BYTES, MAX_UNWIND_OVERTIME, UNWIND_OVERTIME_SHARE};

const MAX_RECOGNIZED: usize = 256;
/// More of a binary's tables than this are not kept between questions.
const MAX_LOADED_BYTES: usize = 2 << 20;
/// Real binaries answer well within this, and a microsecond more for each byte that is asked about.
const USUAL_TIME: Duration = Duration::from_micros(500);

/// What all open binaries hold together.
static HELD: MemoryBudget = MemoryBudget::new(MAX_HELD_UNWIND_BYTES);

impl CodeSource for &Binary {
    fn read<'b>(&mut self, address: u64, buffer: &'b mut [u8]) -> &'b [u8] {
        Binary::read(self, ElfAddress(address), buffer)
    }
}

#[allow(clippy::large_enum_variant, reason = "nearly all are the large one")]
enum Source {
    Go(GoTable),
    Cfi(Cfi),
    V8(Builtins),
}

pub struct UnwindInfo {
    binary: Arc<Binary>,
    sources: Vec<Source>,
    /// Taken once `.debug_frame` and V8's builtins have been looked for, which is slow and seldom needed.
    debug_files: Option<DebugFiles>,
    /// Roots and signal frames that were known by their machine code.
    recognized: BTreeMap<u64, UnwindPlan>,
    revision: u32,
    /// For the time beyond [`USUAL_TIME`]. Each question is bounded, but one stack asks thousands.
    pub time: TimeBudget,
    pub memory: MemoryBudget,
}

impl UnwindInfo {
    pub fn new(binary: Arc<Binary>, debug_files: &DebugFiles) -> Self {
        let memory = HELD.child();
        let sources = [
            GoTable::of(&binary).map(Source::Go),
            Cfi::eh_frame(&binary, &memory).map(Source::Cfi),
        ];
        Self {
            sources: sources.into_iter().flatten().collect(),
            binary,
            debug_files: Some(debug_files.clone()),
            recognized: BTreeMap::new(),
            revision: 0,
            time: TimeBudget::refilling(MAX_UNWIND_OVERTIME, UNWIND_OVERTIME_SHARE),
            memory,
        }
    }

    /// Starts anew, for a binary that was refused memory which may be free now.
    pub fn reload(&mut self, debug_files: &DebugFiles) {
        self.memory = HELD.child();
        *self = Self { revision: self.revision + 1, ..Self::new(self.binary.clone(), debug_files) };
    }

    /// Changes whenever [`Self::rules`] has more to give than before.
    pub fn revision(&self) -> u32 {
        self.revision
    }

    /// `address` is an interrupted instruction if `is_exact`, else a return address less one.
    /// None while the time budget is exhausted, which says nothing of the address.
    pub fn describe(
        &mut self,
        ElfAddress(address): ElfAddress,
        is_exact: bool,
    ) -> Option<UnwindPlan> {
        self.ask(1, |index| index.find_plan(address, is_exact))
    }

    /// What the machine code suggests, whatever is stated. The outer None is as for [`Self::ask`].
    pub fn scan(&mut self, ElfAddress(ip): ElfAddress, is_exact: bool) -> Option<Option<Row>> {
        self.ask(1, |info| scan::to_return(&mut &*info.binary, ip, is_exact).map(Row::from))
    }

    /// As [`scan::reaches`].
    pub fn reaches(&mut self, ElfAddress(start): ElfAddress, ElfAddress(goal): ElfAddress) -> bool {
        self.ask(1, |info| scan::reaches(&mut &*info.binary, start, goal)) == Some(true)
    }

    /// None while the binary has taken too much of our time.
    fn ask<T>(&mut self, bytes: u64, question: impl FnOnce(&mut Self) -> T) -> Option<T> {
        let (now, start) = (Instant::now(), thread_time());
        if self.time.is_exhausted(now) {
            return None;
        }
        let answer = question(self);
        self.trim();
        let usual = USUAL_TIME + Duration::from_micros(bytes);
        self.time.charge((thread_time() - start).saturating_sub(usual), now);
        Some(answer)
    }

    fn find_plan(&mut self, address: u64, is_exact: bool) -> UnwindPlan {
        if let Some(plan) = self.stated(address) {
            return plan;
        }
        let resumes_at = address + u64::from(!is_exact);
        if let Some(plan) = self.recognize(address, resumes_at) {
            if self.recognized.len() < MAX_RECOGNIZED
                && self.recognized.insert(address, plan.clone()).is_none()
            {
                self.revision += 1;
            }
            return plan;
        }
        self.load_rare_sources();
        if let Some(plan) = self.stated(address) {
            return plan;
        }
        let mut code = &*self.binary;
        if !is_exact && code.call_before(resumes_at).is_none() {
            return UnwindPlan::Planted;
        }
        let finding = scan::to_return(&mut code, resumes_at, is_exact);
        finding.map_or(UnwindPlan::Unknown, |finding| UnwindPlan::Guess(finding.into()))
    }

    /// The kernel's rules for `addresses`: each holds until the next, and the first starts there.
    /// None while the time budget is exhausted.
    pub fn rules(
        &mut self,
        addresses: Range<u64>,
        long_rules: &mut LongRules,
    ) -> Option<Vec<(u64, Rule)>> {
        self.ask(addresses.end - addresses.start, |index| {
            index.find_rules(addresses.clone(), long_rules)
        })
    }

    fn find_rules(&self, addresses: Range<u64>, long_rules: &mut LongRules) -> Vec<(u64, Rule)> {
        let mut spans = Vec::new();
        let mut add = |span, plan: UnwindPlan| {
            plan.rules(span, long_rules, |span, rule| spans.push((span, rule)));
        };
        for source in &self.sources {
            source.describe(addresses.clone(), &mut add);
        }
        for (&address, plan) in self.recognized.range(addresses.clone()) {
            add(address..address + 1, plan.clone());
        }
        // Stable, so that where sources overlap the first one wins, as it does in `describe`.
        spans.sort_by_key(|(span, _)| span.start);
        let mut rules = vec![(addresses.start, Rule::MISS)];
        let mut covered = addresses.start;
        for (span, rule) in spans {
            if span.start < covered {
                continue;
            }
            if span.start == covered {
                rules.pop();
            }
            rules.extend([(span.start, rule), (span.end, Rule::MISS)]);
            covered = span.end;
        }
        rules.dedup_by_key(|&mut (_, rule)| rule);
        rules.retain(|&(start, _)| start < addresses.end);
        rules
    }

    fn stated(&self, address: u64) -> Option<UnwindPlan> {
        self.sources.iter().find_map(|source| {
            let mut found = None;
            source.describe(address..address + 1, &mut |_, plan| found = Some(plan));
            found
        })
    }

    fn recognize(&self, address: u64, resumes_at: u64) -> Option<UnwindPlan> {
        let mut code = &*self.binary;
        match signatures::recognize(&mut code, resumes_at) {
            Some(Signature::Sigreturn) => Some(UnwindPlan::Signal),
            Some(Signature::Root) => Some(UnwindPlan::Root),
            Some(Signature::Like(other)) => self.stated(other),
            None => signatures::entry_code(&mut code, self.binary.entry().0)
                .contains(&address)
                .then_some(UnwindPlan::Root),
        }
    }

    fn load_rare_sources(&mut self) {
        let Some(debug_files) = self.debug_files.take() else { return };
        let in_debug_file = || {
            Cfi::debug_frame(&debug_files.find_quickly(&self.binary)?, &self.binary, &self.memory)
        };
        if let Some(cfi) =
            Cfi::debug_frame(&self.binary, &self.binary, &self.memory).or_else(in_debug_file)
        {
            self.sources.push(Source::Cfi(cfi));
            self.revision += 1;
        }
        if let Some(builtins) = Builtins::of(&self.binary) {
            self.sources.push(Source::V8(builtins));
            self.revision += 1;
        }
    }

    fn trim(&mut self) {
        if self.sources.iter().map(Source::releasable_bytes).sum::<usize>() > MAX_LOADED_BYTES {
            self.release();
        }
    }

    /// Frees the parts of the file that were read.
    pub fn release(&mut self) {
        for source in &mut self.sources {
            match source {
                Source::Go(table) => table.release(),
                Source::Cfi(cfi) => cfi.release(),
                Source::V8(_) => {}
            }
        }
    }
}

impl Source {
    fn describe(&self, addresses: Range<u64>, visit: &mut dyn FnMut(Range<u64>, UnwindPlan)) {
        match self {
            Self::Go(table) => go::describe(table, addresses, visit),
            Self::Cfi(cfi) => cfi.describe(addresses, visit),
            Self::V8(builtins) => builtins.describe(addresses, visit),
        }
    }

    fn releasable_bytes(&self) -> usize {
        match self {
            Self::Go(table) => table.releasable_bytes(),
            Self::Cfi(cfi) => cfi.releasable_bytes(),
            Self::V8(_) => 0,
        }
    }
}
