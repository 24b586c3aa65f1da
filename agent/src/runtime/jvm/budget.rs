//! How much is read of JVMs, whose metadata says what to read next.

use std::time::Instant;

use rootward_ebpf::PAGE_BYTES;

use crate::budget::{TimeBudget, thread_time};
use crate::limits::runtimes::{JVM_TIME_SHARE, MAX_JVM_READS, MAX_JVM_TIME};
use crate::unwind::{LiveJvm, Memory, Truncation};

/// For all JVMs together.
pub struct ReadBudget(TimeBudget);

impl Default for ReadBudget {
    fn default() -> Self {
        Self(TimeBudget::refilling(MAX_JVM_TIME, JVM_TIME_SHARE))
    }
}

impl ReadBudget {
    /// Past the budget, the reads of `work` fail.
    pub fn spend<T>(&self, memory: &mut dyn Memory, work: impl FnOnce(&mut LiveJvm) -> T) -> T {
        let (now, start) = (Instant::now(), thread_time());
        let allowed = if self.0.is_exhausted(now) { 0 } else { MAX_JVM_READS };
        let mut counted = Counted { memory, reads_left: allowed };
        let result = work(&mut LiveJvm(&mut counted));
        if counted.reads_left < allowed {
            self.0.charge(thread_time() - start, now);
        }
        result
    }
}

struct Counted<'a> {
    memory: &'a mut dyn Memory,
    reads_left: u32,
}

impl Memory for Counted<'_> {
    fn page(&mut self, start: u64) -> Result<&[u8; PAGE_BYTES as usize], Truncation> {
        self.reads_left = self.reads_left.checked_sub(1).ok_or(Truncation::RuntimeFramesLost)?;
        self.memory.page(start)
    }
}
