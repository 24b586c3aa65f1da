//! Completing a thread's cut stacks from its other stacks.
//!
//! Every stack tells who called each of its frames. A frame is known by its thread, its address and
//! its stack pointer; a cut stack grows for as long as its last frame has only ever had one caller.

use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::quality::RandomState;

use crate::unwind::Step;

/// Frames in each of the two generations: what a table of 2^16 buckets holds.
const FRAMES_PER_GENERATION: usize = 56 << 10;
/// Threads whose last stack is kept, so that the frames that it shares with the next are not
/// noted again.
const RECENT_THREADS: usize = 64;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct ThreadKey {
    /// Changes whenever an address in the process may have changed its meaning.
    pub generation: u64,
    pub tid: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Caller {
    Only(Step),
    Several,
    None,
}

#[derive(Clone, Default)]
struct Recent {
    thread: ThreadKey,
    steps: Vec<Step>,
    is_whole: bool,
}

#[derive(Default)]
pub struct Donors {
    /// By a 64-bit hash of the frame, under a key that no process knows.
    newer: HashMap<u64, Caller>,
    older: HashMap<u64, Caller>,
    hasher: RandomState,
    recent: Vec<Recent>,
}

impl Donors {
    /// Once this holds, cut stacks should be completed and [`Self::age`] called.
    pub fn is_full(&self) -> bool {
        self.newer.len() >= FRAMES_PER_GENERATION - (8 << 10)
    }

    /// Forgets the frames that have not been seen since the last call.
    pub fn age(&mut self) {
        std::mem::swap(&mut self.newer, &mut self.older);
        self.newer.clear();
        self.recent.clear();
    }

    /// `steps` has the leaf first.
    pub fn add(&mut self, thread: ThreadKey, steps: &[Step], is_whole: bool) {
        self.recent.resize_with(RECENT_THREADS, Recent::default);
        let recent = &mut self.recent[thread.tid as usize % RECENT_THREADS];
        let pairs = recent.steps.iter().rev().zip(steps.iter().rev());
        let shared = match recent.thread == thread && recent.is_whole == is_whole {
            true => pairs.take_while(|(old, new)| old == new).count(),
            false => 0,
        };
        (recent.thread, recent.is_whole) = (thread, is_whole);
        recent.steps.clear();
        recent.steps.extend_from_slice(steps);
        for (position, step) in steps[..steps.len() - shared].iter().enumerate() {
            let caller = match steps.get(position + 1) {
                Some(&caller) => Caller::Only(caller),
                None if is_whole => Caller::None,
                None => break,
            };
            let key = self.hasher.hash_one((thread, step));
            let before = || self.older.get(&key).copied().unwrap_or(caller);
            let known = self.newer.entry(key).or_insert_with(before);
            if *known != caller {
                *known = Caller::Several;
            }
        }
    }

    /// Adds the callers of `last` to `callers`, up to `limit` in all, and returns whether they
    /// reach a root.
    pub fn complete(
        &self,
        thread: ThreadKey,
        mut last: Step,
        limit: usize,
        callers: &mut Vec<Step>,
    ) -> bool {
        loop {
            let key = self.hasher.hash_one((thread, last));
            match self.newer.get(&key).or_else(|| self.older.get(&key)) {
                Some(&Caller::Only(caller)) if callers.len() < limit => last = caller,
                found => return found == Some(&Caller::None),
            }
            callers.push(last);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const THREAD: ThreadKey = ThreadKey { generation: 1, tid: 1 };

    /// Root first, each frame 16 bytes below its caller.
    fn stack(addresses: &[u64]) -> Vec<Step> {
        let step = |(depth, &address)| Step { address, sp: 4096 - 16 * depth as u64 };
        addresses.iter().enumerate().map(step).rev().collect()
    }

    fn complete(donors: &Donors, thread: ThreadKey, addresses: &[u64]) -> (Vec<u64>, bool) {
        let mut callers = Vec::new();
        let is_whole = donors.complete(thread, stack(addresses)[0], 100, &mut callers);
        (callers.iter().map(|step| step.address).collect(), is_whole)
    }

    #[test]
    fn follows_a_chain_of_donors_through_recursion() {
        let mut donors = Donors::default();
        donors.add(THREAD, &stack(&[1, 2, 2, 9]), true);
        donors.add(THREAD, &stack(&[1, 2, 2, 2, 2, 9])[..4], false);
        assert_eq!(complete(&donors, THREAD, &[1, 2, 2, 2, 2]), (vec![2, 2, 2, 1], true));
        assert_eq!(complete(&donors, ThreadKey { tid: 2, ..THREAD }, &[1, 2]), (vec![], false));
    }

    #[test]
    fn stops_where_donors_disagree_even_a_generation_apart() {
        let mut donors = Donors::default();
        donors.add(THREAD, &stack(&[1, 2, 4, 5]), true);
        donors.age();
        donors.add(THREAD, &stack(&[1, 3, 4, 5]), true);
        donors.age();
        assert_eq!(complete(&donors, THREAD, &[1, 3, 4, 5]), (vec![4], false));
    }
}
