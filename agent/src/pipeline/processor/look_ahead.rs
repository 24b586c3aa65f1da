//! Getting ready for processes before their first sample. At a low rate, and among thousands, that
//! is often the only one that a process has in a minute.

use std::time::{Duration, Instant};

use foldhash::HashSet;

use super::SampleProcessor;
use crate::budget::{TimeBudget, thread_time};
use crate::clock::SECOND;
use crate::pipeline::labels::ThreadContext;
use crate::pipeline::options::Options;
use crate::process::Change;
use crate::sampler::Kernel;

/// From this rate on, a process's first sample is a small part of all.
const MAX_FREQUENCY: u32 = 50;
/// Listing the targets and getting ready for them may each take this part of the time.
const SHARE: u32 = 1000;
const MIN_NANOS_BETWEEN_LISTINGS: u64 = 5 * SECOND;
/// Enough for thousands of processes.
const BURST: Duration = Duration::from_secs(2);
/// The ring is not read meanwhile.
const MAX_AT_ONCE: Duration = Duration::from_millis(100);

pub struct LookAhead {
    /// Listed, and in the same program since.
    seen: HashSet<u32>,
    queue: Vec<u32>,
    has_new_processes: bool,
    next_listing: u64,
    time: TimeBudget,
}

impl LookAhead {
    pub fn new(options: &Options) -> Option<Self> {
        (!options.names_processes() && options.frequency < MAX_FREQUENCY).then(|| Self {
            seen: HashSet::default(),
            queue: Vec::new(),
            has_new_processes: true,
            next_listing: 0,
            time: TimeBudget::refilling(BURST, SHARE),
        })
    }

    pub fn apply(&mut self, change: &Change) {
        match change {
            Change::Exec { pid, .. } | Change::Fork { child: pid, .. } => {
                self.seen.remove(pid);
            }
            Change::Lost => self.seen.clear(),
            _ => return,
        }
        self.has_new_processes = true;
    }

    fn list_if_due(&mut self, now: u64, kernel: &impl Kernel) {
        if self.has_new_processes && self.queue.is_empty() && self.next_listing <= now {
            let start = thread_time();
            let seen = std::mem::replace(&mut self.seen, kernel.targets().into_iter().collect());
            self.queue = self.seen.difference(&seen).copied().collect();
            let pause = ((thread_time() - start) * SHARE).as_nanos() as u64;
            self.next_listing = now + pause.max(MIN_NANOS_BETWEEN_LISTINGS);
            self.has_new_processes = false;
        }
    }
}

impl SampleProcessor {
    /// All changes until `now` must have been applied.
    pub fn look_ahead(&mut self, now: u64, kernel: &impl Kernel) {
        let Some(mut ahead) = self.look_ahead.take() else { return };
        ahead.list_if_due(now, kernel);
        if !ahead.queue.is_empty() && !ahead.time.is_exhausted(Instant::now()) {
            let start = thread_time();
            while thread_time() - start < MAX_AT_ONCE
                && let Some(pid) = ahead.queue.pop()
            {
                self.survives(|this| this.prepare(pid, now));
            }
            ahead.time.charge(thread_time() - start, Instant::now());
        }
        self.look_ahead = Some(ahead);
    }

    fn prepare(&mut self, pid: u32, now: u64) {
        // The kernel's threads have none.
        let Some(stack_start) = self.processes.stack_start(pid) else { return };
        self.processes.add_target(pid);
        let filter = &self.options.filter;
        let mut info = || self.processes.info_at((pid, pid), u64::MAX, 0);
        if filter.is_empty() || filter.admits(&info(), &ThreadContext::default()) {
            self.unwinder.load_ahead(pid, stack_start, now, &self.processes);
            self.processes.look_for_otel_context(pid, now);
            self.traces.look_at(self.processes.target_at(pid, u64::MAX, None));
        }
    }
}
