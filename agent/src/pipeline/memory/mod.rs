//! Memory that is still held: samples of it outlive the window in which they were taken.

#![expect(clippy::mutable_key_type, reason = "no key is hashed by a part that can change")]

mod history;
mod holdings;
mod owner;
mod process;

use foldhash::HashMap;

pub use self::history::{Amount, Holder};
pub use self::owner::Owner;
use self::owner::Owners;
pub use self::process::ProcessMemory;
use crate::limits::memory::MAX_HELD_BYTES;
use crate::process::Change;

/// An entry of a B-tree that is half full.
const BYTES_PER_SAMPLE: usize = 48;

#[derive(Default)]
pub struct HeldMemory {
    pub processes: HashMap<u32, ProcessMemory>,
    pub owners: Owners,
    /// When uprobes on allocators ceased to see every call.
    pub probed_until: Option<u64>,
    samples_since_check: usize,
}

impl HeldMemory {
    pub fn apply(&mut self, change: &Change, time: u64) {
        match *change {
            Change::Fork { parent, child } => {
                self.processes.remove(&child);
                let forked = self.processes.get(&parent).map(|parent| parent.fork(time));
                self.processes.extend(forked.map(|forked| (child, forked)));
            }
            Change::Exec { pid, .. } => drop(self.processes.remove(&pid)),
            _ => {}
        }
    }

    /// To be called for each new sample. Returns whether the samples had to be thinned out.
    pub fn keep_within_limit(&mut self) -> bool {
        self.samples_since_check += 1;
        if self.samples_since_check < 4096 {
            return false;
        }
        self.samples_since_check = 0;
        let is_over = self.held_bytes() > MAX_HELD_BYTES;
        let mut least = rootward_ebpf::probe::BYTES_PER_TOUCH as f32;
        // Each process keeps one sample at least, so with very many the goal is out of reach.
        while is_over && self.held_bytes() > MAX_HELD_BYTES / 4 * 3 && least < 1e12 {
            least *= 2.0;
            self.processes.values_mut().for_each(|process| process.thin(least));
        }
        is_over
    }

    fn held_bytes(&self) -> usize {
        let samples: usize = self.processes.values().map(ProcessMemory::own_samples).sum();
        let bytes = samples * BYTES_PER_SAMPLE;
        // Finding the stacks that samples still have takes a pass over all of them.
        match bytes + self.owners.bytes() {
            all if all <= MAX_HELD_BYTES / 4 * 3 => all,
            _ => {
                bytes
                    + owner::distinct_bytes(self.processes.values().flat_map(ProcessMemory::owners))
            }
        }
    }
}
