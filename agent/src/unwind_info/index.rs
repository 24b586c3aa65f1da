//! All of one binary's sources of frame descriptions, asked in turn.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rootward_ebpf::rule::Rule;

use super::cfi::Cfi;

use super::{UnwindPlan, go, scan};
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

enum Source {
    Go(GoTable),
    Cfi(Cfi),
}

pub struct UnwindInfo {
    binary: Arc<Binary>,
    sources: Vec<Source>,
    /// Taken once `.debug_frame` has been looked for, which is slow and seldom needed.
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
        self.ask(1, |index| index.find_description(address, is_exact))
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

    fn find_description(&mut self, address: u64, is_exact: bool) -> UnwindPlan {
        if let Some(description) = self.stated(address) {
            return description;
        }
        let resumes_at = address + u64::from(!is_exact);
        if let Some(description) = self.recognize(address, resumes_at) {
            if self.recognized.len() < MAX_RECOGNIZED
                && self.recognized.insert(address, description.clone()).is_none()
            {
                self.revision += 1;
            }
            return description;
        }
        self.load_debug_frames();
        if let Some(description) = self.stated(address) {
            return description;
        }
        if !is_exact && !self.follows_call(ElfAddress(resumes_at)) {
            return UnwindPlan::Planted;
        }
        scan::to_return(&self.binary, ElfAddress(resumes_at))
            .map_or(UnwindPlan::Unknown, UnwindPlan::Guess)
    }

    pub fn follows_call(&self, ElfAddress(address): ElfAddress) -> bool {
        scan::ends_in_call(self.binary.read(ElfAddress(address.wrapping_sub(7)), &mut [0; 7]))
    }

    /// The kernel's rules for `addresses`: each holds until the next, and the first starts there.
    /// None while the time budget is exhausted.
    pub fn rules(&mut self, addresses: Range<u64>) -> Option<Vec<(u64, Rule)>> {
        self.ask(addresses.end - addresses.start, |index| index.find_rules(addresses.clone()))
    }

    fn find_rules(&self, addresses: Range<u64>) -> Vec<(u64, Rule)> {
        let mut spans = Vec::new();
        let mut add = |span, description: UnwindPlan| {
            description.rules(span, |span, rule| spans.push((span, rule)));
        };
        for source in &self.sources {
            source.describe(addresses.clone(), &mut add);
        }
        for (&address, description) in self.recognized.range(addresses.clone()) {
            add(address..address + 1, description.clone());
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
            source.describe(address..address + 1, &mut |_, description| found = Some(description));
            found
        })
    }

    fn recognize(&self, address: u64, resumes_at: u64) -> Option<UnwindPlan> {
        const SIGRETURN: [&[u8]; 2] =
            [b"\x48\xc7\xc0\x0f\0\0\0\x0f\x05", b"\xb8\x0f\0\0\0\x0f\x05"];
        /// glibc's `__start_context`: `mov %rbx,%rsp; mov (%rsp),%rdi`, maybe after `endbr64`.
        const FIBER_ENTRY: &[u8] = b"\x48\x89\xdc\x48\x8b\x3c\x24";
        const ENDBR64: &[u8] = b"\xf3\x0f\x1e\xfa";
        /// musl's `__clone`, once the thread's function has returned: `exit(result)`.
        const THREAD_EXIT: &[u8] = b"\x89\xc7\x31\xc0\xb0\x3c\x0f\x05";
        /// `syscall; test %rax,%rax`, then two short branches, where glibc's `clone` has a gap.
        const CLONE: &[u8] = b"\x0f\x05\x48\x85\xc0\x7c";

        let mut buffer = [0; 16];
        let code = self.binary.read(ElfAddress(resumes_at), &mut buffer);
        let code = code.strip_prefix(ENDBR64).unwrap_or(code);
        let before = |length: u64, wanted: &[u8]| {
            let start = ElfAddress(resumes_at.wrapping_sub(length));
            self.binary.read(start, &mut [0; 16]).starts_with(wanted)
        };
        let is_in_sigreturn = |wanted: &&[u8]| {
            [0, wanted.len() - 2, wanted.len()].iter().any(|&length| before(length as u64, wanted))
        };
        if SIGRETURN.iter().any(is_in_sigreturn) {
            Some(UnwindPlan::Signal)
        } else if code.starts_with(FIBER_ENTRY) || code.starts_with(THREAD_EXIT) {
            Some(UnwindPlan::Root)
        } else if let Some(into) = [0, 2, 5, 7, 9].into_iter().find(|&into| before(into, CLONE)) {
            self.stated(resumes_at.checked_sub(into + 1)?)
        } else {
            scan::entry_code(&self.binary).contains(&address).then_some(UnwindPlan::Root)
        }
    }

    fn load_debug_frames(&mut self) {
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
            }
        }
    }
}

impl Source {
    fn describe(&self, addresses: Range<u64>, visit: &mut dyn FnMut(Range<u64>, UnwindPlan)) {
        match self {
            Self::Go(table) => go::describe(table, addresses, visit),
            Self::Cfi(cfi) => cfi.describe(addresses, visit),
        }
    }

    fn releasable_bytes(&self) -> usize {
        match self {
            Self::Go(table) => table.releasable_bytes(),
            Self::Cfi(cfi) => cfi.releasable_bytes(),
        }
    }
}
