//! The threads that have ended a wait whose own record is yet to come.

use foldhash::HashMap;
use rootward_ebpf::record::{Header, OffCpu, Wakeup};

use super::unwinder::UserStack;
use crate::clock::SECOND;
use crate::limits::sampling::MAX_WAITING_THREADS;
use crate::sampler::{Payload, Record};

/// A thread that was woken runs long before this, unless it is killed or its record is lost.
const LONGEST_DELAY: u64 = 10 * SECOND;

pub struct WakingThread {
    header: Header,
    wakeup: Wakeup,
    kernel_frames: Vec<u64>,
    pub stack: UserStack,
}

impl WakingThread {
    pub fn record(&self) -> Record<'_> {
        let Self { header, wakeup, kernel_frames, .. } = self;
        let payload = Payload::Wakeup(*wakeup);
        Record { header, payload, kernel_frames, user_frames: &[], pages: &[] }
    }
}

/// By the thread that was woken.
#[derive(Default)]
pub struct Wakers(HashMap<u32, WakingThread>);

impl Wakers {
    pub fn insert(&mut self, record: &Record, wakeup: Wakeup, stack: UserStack) {
        if self.0.len() < *MAX_WAITING_THREADS.start() as usize {
            let (header, kernel_frames) = (*record.header, record.kernel_frames.to_vec());
            self.0.insert(wakeup.tid, WakingThread { header, wakeup, kernel_frames, stack });
        }
    }

    /// The one that ended this very wait.
    pub fn take(&mut self, tid: u32, wait: &OffCpu) -> Option<WakingThread> {
        let is_its = wait.woken_at != 0 && self.0.get(&tid)?.wakeup.out_at == wait.out_at;
        if is_its { self.0.remove(&tid) } else { None }
    }

    pub fn sweep(&mut self, now: u64) {
        self.0.retain(|_, waker| waker.header.time + LONGEST_DELAY > now);
    }
}
