//! Puts records in order of time. perf writes each CPU's buffer in turn, and then marks the round.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::limits::profiles::MAX_PERF_UNSORTED_BYTES;

const OVERHEAD_BYTES: usize = 64;

#[derive(Default)]
pub struct Order {
    /// By time, and then as they came.
    waiting: BinaryHeap<Reverse<(u64, u64, Vec<u8>)>>,
    bytes: usize,
    count: u64,
    last_time: u64,
    /// The latest time so far, and what that was one and two rounds ago.
    latest: [u64; 3],
}

impl Order {
    /// One without a time stays behind the one before it.
    pub fn push(&mut self, time: Option<u64>, record: Vec<u8>) {
        self.last_time = time.unwrap_or(self.last_time);
        self.latest[0] = self.latest[0].max(self.last_time);
        (self.count, self.bytes) = (self.count + 1, self.bytes + record.len() + OVERHEAD_BYTES);
        self.waiting.push(Reverse((self.last_time, self.count, record)));
    }

    pub fn end_round(&mut self) {
        self.latest.copy_within(..2, 1);
    }

    pub fn end(&mut self) {
        self.latest = [u64::MAX; 3];
    }

    /// The next one, if no earlier one can still come.
    pub fn pop(&mut self) -> Option<Vec<u8>> {
        let &Reverse((time, ..)) = self.waiting.peek()?;
        if time > self.latest[2] && self.bytes <= MAX_PERF_UNSORTED_BYTES {
            return None;
        }
        let Reverse((.., record)) = self.waiting.pop()?;
        self.bytes -= record.len() + OVERHEAD_BYTES;
        Some(record)
    }
}
