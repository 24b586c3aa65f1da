//! All that the pipeline asks of the kernel. Tests answer from a written stream.

use std::ops::Deref;

use anyhow::Result;
use rootward_ebpf::record::{Kind, Lost};

use super::OnDemand;
use crate::process::Change;
use crate::unwind::Memory;

/// Records in the order in which they were sent, which is only roughly that of their times.
pub trait Records {
    /// The bytes are aligned to a word.
    fn next(&mut self) -> Option<impl Deref<Target = [u8]>>;
}

pub trait Kernel {
    type ThreadMemory: Memory;

    /// On the clock that records and changes are stamped with.
    fn now(&self) -> u64;

    /// Gives each change with its time, in no order.
    fn read_changes(&mut self, visit: impl FnMut(u64, Change));

    /// Starts to sample the CPUs that have come online, and returns whether there was one.
    fn follow_hotplug(&mut self) -> Result<bool>;

    /// A record for each thread that is off the CPU now, as words so that they are aligned.
    fn list_off_cpu(&mut self) -> Result<Vec<u64>>;

    fn thread_memory(&self, tid: u32) -> Option<Self::ThreadMemory>;

    /// What did not fit in the ring since the last call.
    fn take_lost(&mut self) -> Result<Vec<LostSamples>>;

    /// How often since the last call a thread's wait could not be timed.
    fn take_untimed_waits(&mut self) -> Result<u64>;

    /// The CPU samples since the last call that it left out, since a rule drops their processes.
    fn take_dropped_samples(&mut self) -> Result<u64> {
        Ok(0)
    }

    fn function_name(&self, address: u64) -> Option<String>;

    /// The processes that are sampled now. Like the next two, only a running kernel can tell.
    fn targets(&self) -> Vec<u32> {
        Vec::new()
    }

    /// A process's `RssAnon`. None once it has gone.
    fn anonymous_bytes(&self, _pid: u32) -> Option<u64> {
        None
    }

    /// Those of the ascending `addresses` whose pages are not resident.
    fn absent_pages(&self, _pid: u32, _addresses: impl Iterator<Item = u64>) -> Vec<u64> {
        Vec::new()
    }

    /// Makes the hooks call `program`. Only the first call for each does anything, or can fail.
    fn load(&mut self, program: OnDemand) -> Result<()> {
        anyhow::bail!("this source has no program for {}", program.name)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct LostSamples {
    pub kind: Kind,
    /// None if the kernel could not note whose they were.
    pub tid: Option<u32>,
    pub lost: Lost,
}
