//! Telling the kernel which processes the rules drop, so that it takes no more samples of them. The
//! rules match text that only the agent has, so it judges each process by its first sample.

use foldhash::HashMap;
use rootward_ebpf::record::Header;

use crate::clock::SECOND;
use crate::process::Change;
use crate::sampler::PidMap;

/// Some labels come late, or change, with no report from the kernel. So a process is judged again,
/// ever more seldom.
const MAX_NANOS_BETWEEN_CHECKS: u64 = 30 * SECOND;

/// It does nothing unless the kernel can leave processes out.
#[derive(Default)]
pub struct DroppedProcesses {
    kernel: Option<PidMap<u64>>,
    by_pid: HashMap<u32, Dropped>,
}

struct Dropped {
    since: u64,
    next_check: u64,
}

impl DroppedProcesses {
    pub fn new(kernel: Option<PidMap<u64>>) -> Self {
        Self { kernel, by_pid: HashMap::default() }
    }

    pub fn contains(&self, pid: u32) -> bool {
        self.by_pid.contains_key(&pid)
    }

    /// False if the kernel will go on sampling the process.
    pub fn insert(&mut self, sample: &Header) -> bool {
        let Header { pid, image, cgroup_id, time, .. } = *sample;
        let is_taken = |kernel: &mut PidMap<_>| kernel.insert(pid, image.in_cgroup(cgroup_id));
        let is_taken = self.kernel.as_mut().is_some_and(is_taken);
        if is_taken {
            self.by_pid.insert(pid, Dropped { since: time, next_check: time });
        }
        is_taken
    }

    fn remove(&mut self, pid: u32) {
        if let Some((_, kernel)) = self.by_pid.remove(&pid).zip(self.kernel.as_mut()) {
            kernel.remove(pid);
        }
    }

    pub fn clear(&mut self) {
        for (pid, _) in self.by_pid.drain() {
            self.kernel.iter_mut().for_each(|kernel| kernel.remove(pid));
        }
    }

    /// Takes back the verdicts that `change` may outdate. A mapping can tell the executable.
    pub fn apply(&mut self, change: &Change) {
        match change {
            Change::Map { file, .. } if file.inode == 0 => {}
            Change::Fork { child: pid, .. }
            | Change::Exec { pid, .. }
            | Change::Rename { pid, .. }
            | Change::Map { pid, .. }
            | Change::MainThreadExit { pid } => self.remove(*pid),
            Change::Lost => self.clear(),
        }
    }

    pub fn check_again(&mut self, now: u64, mut is_dropped: impl FnMut(u32) -> bool) {
        let outdated = self.by_pid.extract_if(|&pid, Dropped { since, next_check }| {
            *next_check <= now && {
                *next_check = now + now.saturating_sub(*since).min(MAX_NANOS_BETWEEN_CHECKS);
                !is_dropped(pid)
            }
        });
        for (pid, _) in outdated {
            self.kernel.iter_mut().for_each(|kernel| kernel.remove(pid));
        }
    }
}
