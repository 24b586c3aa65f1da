//! Merges records and process changes in order of time, and closes windows.

use std::collections::VecDeque;

use anyhow::Result;

use super::processor::SampleProcessor;
use super::stats::Loss;
use super::weight::When;
use super::window::RawWindow;
use crate::clock::{MILLISECOND, SECOND};
use crate::process::Change;
use crate::sampler::{Kernel, Record, Records};

/// A record is stamped before its stack is walked, so one that is this much younger may overtake it.
const MAX_OVERTAKING_NANOS: u64 = 10 * MILLISECOND;

pub struct EventLoop<R, K> {
    pub records: R,
    pub kernel: K,
    pub processor: SampleProcessor,
    has_off_cpu: bool,
    changes: ChangeQueue,
    swept_at: u64,
    took_lost_at: u64,
}

/// Changes that have been read, and wait for the records before them.
#[derive(Default)]
struct ChangeQueue {
    queue: VecDeque<(u64, Change)>,
    complete_until: u64,
}

impl ChangeQueue {
    fn apply_until(
        &mut self,
        time: u64,
        kernel: &mut impl Kernel,
        processor: &mut SampleProcessor,
    ) {
        if time > self.complete_until {
            self.complete_until = kernel.now();
            let before = self.queue.len();
            kernel.read_changes(|time, change| self.queue.push_back((time, change)));
            if self.queue.len() > before {
                self.queue.make_contiguous().sort_by_key(|&(time, _)| time);
            }
        }
        while let Some((time, change)) = self.queue.pop_front_if(|&mut (at, _)| at <= time) {
            processor.apply(change, time);
        }
    }
}

impl<R: Records, K: Kernel> EventLoop<R, K> {
    pub fn new(records: R, kernel: K, processor: SampleProcessor, has_off_cpu: bool) -> Self {
        let (changes, swept_at) = (ChangeQueue::default(), kernel.now());
        Self { records, kernel, processor, has_off_cpu, changes, swept_at, took_lost_at: swept_at }
    }

    /// Takes in all that has come. Once a second, it also forgets what is gone.
    pub fn turn(&mut self, has_lost_a_cpu: bool) {
        let now = self.drain();
        if !has_lost_a_cpu && now < self.swept_at + SECOND {
            return;
        }
        self.swept_at = now;
        // While their processes are still known. An error recurs when the window closes.
        let _ = self.take_lost();
        match self.kernel.follow_hotplug() {
            Ok(false) => {}
            // What ran there before its event was opened was not reported.
            Ok(true) => self.processor.apply(Change::Lost, now),
            Err(_) => self.processor.stats().note("a CPU could not be sampled", 1),
        }
        self.processor.survives(|processor| processor.sweep(now));
        self.processor.survives(|processor| processor.sweep_gauges(now, &self.kernel));
        self.processor.look_ahead(now, &self.kernel);
    }

    /// Takes in everything up to now, and returns that time.
    fn drain(&mut self) -> u64 {
        let Self { records, kernel, processor, changes, .. } = self;
        let now = kernel.now();
        while let Some(bytes) = records.next() {
            if processor.runtimes.receive(&bytes) {
                continue;
            }
            let Some(record) = Record::parse(&mut &*bytes) else {
                processor.stats().lose(Loss::Malformed, 1);
                continue;
            };
            changes.apply_until(record.header.time, kernel, processor);
            processor.load_programs(kernel);
            processor.process(&record, kernel);
            if record.header.time > now + MAX_OVERTAKING_NANOS {
                break;
            }
        }
        changes.apply_until(now, kernel, processor);
        processor.load_programs(kernel);
        now
    }

    fn take_lost(&mut self) -> Result<()> {
        let now = self.kernel.now();
        let when = When::Between(std::mem::replace(&mut self.took_lost_at, now), now);
        self.kernel.take_lost()?.into_iter().for_each(|lost| self.processor.add_lost(lost, when));
        Ok(())
    }

    pub fn close_window(&mut self) -> Result<RawWindow> {
        let end = self.catch_up()?;
        Ok(self.processor.close_window(end, &self.kernel))
    }

    pub fn checkpoint(&mut self) -> Result<RawWindow> {
        let end = self.catch_up()?;
        Ok(self.processor.checkpoint(end, &self.kernel))
    }

    /// Takes in all that has happened, waits that go on included, and returns the time until which it did.
    fn catch_up(&mut self) -> Result<u64> {
        if self.has_off_cpu {
            self.drain();
            self.watch_off_cpu()?;
        }
        // A thread that has run since it was listed has sent a record, which replaces the listing.
        let end = self.drain();
        self.take_lost()?;
        let untimed = self.kernel.take_untimed_waits()?;
        self.processor.stats().note("too many waiting threads", untimed);
        let (dropped, stats) = (self.kernel.take_dropped_samples()?, self.processor.stats());
        stats.taken += dropped;
        stats.filtered += dropped;
        Ok(end)
    }

    fn watch_off_cpu(&mut self) -> Result<()> {
        let listing = self.kernel.list_off_cpu()?;
        let mut bytes = bytemuck::cast_slice(&listing);
        let records = std::iter::from_fn(|| Record::parse(&mut bytes));
        if self.processor.watch_off_cpu(records, &self.kernel) {
            let listing = self.kernel.list_off_cpu()?;
            let mut bytes = bytemuck::cast_slice(&listing);
            self.processor.confirm_off_cpu(std::iter::from_fn(|| Record::parse(&mut bytes)));
        }
        Ok(())
    }
}
