//! The heaps of all Go processes, and when they are read.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use procfs::process::{Process, StatFlags};

use super::go_heap::{GoHeap, Reading};
use super::go_program::GoProgram;
use crate::budget::{TimeBudget, thread_time};
use crate::clock::SECOND;
use crate::limits::memory::{GO_LOOKUP_TIME_SHARE, MAX_GO_FRAMES, MAX_GO_LOOKUP_TIME};
use crate::pipeline::options::Options;
use crate::pipeline::processor::SampleProcessor;
use crate::process::Mapping;

/// Polling takes one part in so many of a CPU.
const POLLING_SHARE: u64 = 50;

pub struct GoHeaps {
    may_turn_on: bool,
    keeps_exited: bool,
    by_pid: HashMap<u32, GoHeap>,
    lookup_time: TimeBudget,
    has_new: bool,
    read_at: u64,
    next_poll: u64,
}

impl GoHeaps {
    pub fn new(options: &Options, now: u64) -> Self {
        Self {
            may_turn_on: options.names_processes(),
            keeps_exited: options.keeps_exited,
            by_pid: HashMap::default(),
            lookup_time: TimeBudget::refilling(MAX_GO_LOOKUP_TIME, GO_LOOKUP_TIME_SHARE),
            has_new: false,
            read_at: now,
            next_poll: now,
        }
    }

    /// `code` is a mapping of the program. Returns whether the heap is new.
    pub fn add(
        &mut self,
        pid: u32,
        program: Arc<GoProgram>,
        code: &Mapping,
        is_older: bool,
    ) -> bool {
        // Go forks only to call exec, and until then the child has its parent's heap.
        let status = || Process::new(pid as i32)?.stat();
        let is_new = !self.by_pid.get(&pid).is_some_and(|heap| heap.is_of(&program))
            && status().is_ok_and(|status| status.flags & StatFlags::PF_FORKNOEXEC.bits() == 0);
        let Some(bias) = code.module.bias(code).filter(|_| is_new) else { return false };
        self.by_pid.insert(pid, GoHeap::new(pid, program, bias, self.may_turn_on, is_older));
        self.has_new = true;
        true
    }

    pub fn retain(&mut self, targets: &HashSet<u32>) {
        self.by_pid.retain(|pid, _| targets.contains(pid));
    }

    /// Once a process has exited its heap cannot be read, so where that counts, it is read all the time.
    pub fn are_polled(&self) -> bool {
        self.keeps_exited && !self.by_pid.is_empty()
    }

    /// A new heap is read at once, which turns its sampling on.
    pub fn are_due(&self, now: u64) -> bool {
        self.has_new || self.are_polled() && now >= self.next_poll
    }

    pub fn read(&mut self, processor: &mut SampleProcessor, now: u64) {
        let (before, since) = (thread_time(), std::mem::replace(&mut self.read_at, now));
        let mut room =
            MAX_GO_FRAMES.saturating_sub(self.by_pid.values().map(|heap| heap.frames).sum());
        for (&pid, heap) in &mut self.by_pid {
            if processor.processes().get(pid).is_some()
                && let Some(Reading { samples, lacks_buckets }) = heap.read(
                    &processor.processes().address_space_at(pid, now),
                    &mut room,
                    &self.lookup_time,
                )
            {
                processor.add_go_samples(pid, samples, (since, now));
                processor
                    .stats()
                    .note("a part of a Go heap could not be read", lacks_buckets.into());
            }
        }
        processor.stats().note("too many stacks in Go's heaps", (room == 0).into());
        let pause = POLLING_SHARE * (thread_time() - before).as_nanos() as u64;
        (self.has_new, self.next_poll) = (false, now + pause.min(SECOND));
    }
}
