//! Memory that is still held: samples of it outlive the window in which they were taken.

#![expect(clippy::mutable_key_type, reason = "no key is hashed by a part that can change")]

mod history;
mod live_samples;
mod owner;
mod process;

use foldhash::HashMap;
use rootward_ebpf::probe::BYTES_PER_TOUCH;

pub use self::history::{Amount, Holder};
pub use self::owner::Owner;
use self::owner::Owners;
pub use self::process::ProcessMemory;
use crate::limits::memory::MAX_HELD_BYTES;
use crate::process::Change;

/// An entry of a B-tree that is half full.
const BYTES_PER_SAMPLE: usize = 48;
/// Samples are counted as often as a visit to so many processes for each record allows.
const PROCESSES_PER_RECORD: usize = 16;
/// Their stacks, which grow more slowly and cost more to count, are added this often.
const RECORDS_BETWEEN_CHECKS: usize = 4096;

#[derive(Default)]
pub struct HeldMemory {
    pub processes: HashMap<u32, ProcessMemory>,
    pub owners: Owners,
    /// When uprobes on allocators ceased to see every call.
    pub probed_until: Option<u64>,
    records_since_check: usize,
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

    /// To be called for each record of new memory. Returns whether the samples had to be thinned out.
    pub fn keep_within_limit(&mut self) -> bool {
        self.records_since_check += 1;
        // One record may make thousands of samples, or make a forked child copy its parent's.
        let are_counted = self
            .records_since_check
            .is_multiple_of(1 + self.processes.len() / PROCESSES_PER_RECORD);
        let are_too_many = are_counted && self.sample_bytes() > MAX_HELD_BYTES;
        if !are_too_many && self.records_since_check < RECORDS_BETWEEN_CHECKS {
            return false;
        }
        self.records_since_check = 0;
        let is_over = are_too_many || self.held_bytes() > MAX_HELD_BYTES;
        if is_over {
            self.thin();
        }
        is_over
    }

    fn thin(&mut self) {
        // Thinning gives each process its own copy of shared samples, so the first round must
        // already come near the goal.
        let sampled: f64 = self.processes.values().map(ProcessMemory::sampled_bytes).sum();
        let mut least = (sampled as f32 / (MAX_HELD_BYTES / BYTES_PER_SAMPLE) as f32)
            .max(BYTES_PER_TOUCH as f32);
        // Each process keeps one sample at least, so with very many the goal is out of reach.
        while self.held_bytes() > MAX_HELD_BYTES / 4 * 3 && least < 1e12 {
            least *= 2.0;
            self.processes.values_mut().for_each(|process| process.thin(least));
        }
    }

    fn sample_bytes(&self) -> usize {
        self.processes.values().map(ProcessMemory::own_samples).sum::<usize>() * BYTES_PER_SAMPLE
    }

    fn held_bytes(&self) -> usize {
        let bytes = self.sample_bytes();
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

#[cfg(test)]
mod tests {
    use rootward_ebpf::probe::Touch;

    use super::*;

    #[test]
    fn the_children_of_a_large_process_stay_within_the_limit() {
        let (mut memory, owner) = (HeldMemory::default(), Owner::for_test(1));
        let touch = |memory: &mut HeldMemory, pid, start, bytes| {
            let touch = Touch { start, bytes, stands_for: bytes, ..bytemuck::Zeroable::zeroed() };
            memory.processes.get_mut(&pid).unwrap().touch(&touch, &owner, 0);
            memory.keep_within_limit()
        };
        memory.processes.insert(1, ProcessMemory::new(0));
        assert!(!touch(&mut memory, 1, 1 << 40, 2 << 30));
        let children = 2..32;
        children.clone().for_each(|child| memory.apply(&Change::Fork { parent: 1, child }, 0));
        let thinnings = children.filter(|&child| touch(&mut memory, child, 0, BYTES_PER_TOUCH));
        assert_eq!(thinnings.count(), 1);
        assert!(memory.held_bytes() <= MAX_HELD_BYTES);
    }
}
