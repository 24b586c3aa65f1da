//! Completing a thread's cut stacks from its other stacks.
//!
//! Every stack tells who called each of its frames. A frame is known by its thread, its address and
//! its stack pointer; a cut stack grows for as long as its last frame has only ever had one caller.
//!
//! Shallow and deep stacks may reach one frame from different callers. The over-long stacks that are
//! walked in full are a fair sample of those that the depth limit cuts, so where enough of them
//! agree, they decide.

use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::quality::RandomState;

use crate::unwind::{Frame, Truncation};

/// Frames in each of the two generations: what a table of 2^16 buckets holds.
const FRAMES_PER_GENERATION: usize = 56 << 10;
/// Threads whose last stack is kept, so that the frames that it shares with the next are not
/// noted again.
const RECENT_THREADS: usize = 64;
/// Another caller that this many checks all miss has, on average, 2% of the frame's samples at most.
const DECISIVE_CHECKS: u8 = 16;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct ThreadKey {
    /// Changes whenever an address in the process may have changed its meaning.
    pub generation: u64,
    pub tid: u32,
}

#[derive(Clone, Copy)]
enum Caller {
    /// With the number of sightings.
    Only(Frame, u8),
    Several,
    None,
}

/// By a 64-bit hash of the frame, under a key that no process knows.
#[derive(Default)]
struct Callers {
    newer: HashMap<u64, Caller>,
    older: HashMap<u64, Caller>,
}

impl Callers {
    fn get(&self, frame: u64) -> Option<Caller> {
        self.newer.get(&frame).or_else(|| self.older.get(&frame)).copied()
    }

    fn note(&mut self, frame: u64, caller: Option<Frame>) {
        let first = caller.map_or(Caller::None, |caller| Caller::Only(caller, 0));
        let before = || self.older.get(&frame).copied().unwrap_or(first);
        let known = self.newer.entry(frame).or_insert_with(before);
        *known = match (*known, caller) {
            (Caller::Only(old, seen), Some(new)) if old == new => {
                Caller::Only(old, seen.saturating_add(1))
            }
            (Caller::None, None) => Caller::None,
            _ => Caller::Several,
        };
    }

    fn age(&mut self) {
        std::mem::swap(&mut self.newer, &mut self.older);
        self.newer.clear();
    }
}

#[derive(Clone, Default)]
struct Recent {
    thread: ThreadKey,
    frames: Vec<Frame>,
    is_whole: bool,
}

#[derive(Default)]
pub struct KnownCallers {
    in_all: Callers,
    in_checks: Callers,
    hasher: RandomState,
    recent: Vec<Recent>,
}

impl KnownCallers {
    /// Once this holds, cut stacks should be completed and [`Self::age`] called.
    pub fn is_full(&self) -> bool {
        self.in_all.newer.len() >= FRAMES_PER_GENERATION - (8 << 10)
    }

    /// Forgets the frames that have not been seen since the last call.
    pub fn age(&mut self) {
        self.in_all.age();
        self.in_checks.age();
        self.recent.clear();
    }

    /// `frames` has the leaf first.
    pub fn add(&mut self, thread: ThreadKey, frames: &[Frame], is_whole: bool) {
        self.recent.resize_with(RECENT_THREADS, Recent::default);
        let recent = &mut self.recent[thread.tid as usize % RECENT_THREADS];
        let pairs = recent.frames.iter().rev().zip(frames.iter().rev());
        let shared = match recent.thread == thread && recent.is_whole == is_whole {
            true => pairs.take_while(|(old, new)| old == new).count(),
            false => 0,
        };
        (recent.thread, recent.is_whole) = (thread, is_whole);
        recent.frames.clear();
        recent.frames.extend_from_slice(frames);
        for (position, step) in frames[..frames.len() - shared].iter().enumerate() {
            let caller = frames.get(position + 1).copied();
            if caller.is_some() || is_whole {
                self.in_all.note(self.hasher.hash_one((thread, step)), caller);
            }
        }
    }

    /// `frames` are those of an over-long stack, from the last frame that the limit allows on.
    pub fn add_check(&mut self, thread: ThreadKey, frames: &[Frame]) {
        for pair in frames.windows(2) {
            self.in_checks.note(self.hasher.hash_one((thread, pair[0])), Some(pair[1]));
        }
    }

    /// Adds the callers of `last` to `callers`, up to `limit` in all, and returns whether they
    /// reach a root.
    pub fn complete(
        &self,
        thread: ThreadKey,
        (cut, mut last): (Truncation, Frame),
        limit: usize,
        callers: &mut Vec<Frame>,
    ) -> bool {
        while callers.len() < limit {
            let frame = self.hasher.hash_one((thread, last));
            last = match (self.in_all.get(frame), self.in_checks.get(frame)) {
                (Some(Caller::Only(caller, _)), _) => caller,
                (_, Some(Caller::Only(caller, DECISIVE_CHECKS..)))
                    if cut == Truncation::MaxDepth =>
                {
                    caller
                }
                (found, _) => return matches!(found, Some(Caller::None)),
            };
            callers.push(last);
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const THREAD: ThreadKey = ThreadKey { generation: 1, tid: 1 };

    /// Root first, each frame 16 bytes below its caller.
    fn stack(addresses: &[u64]) -> Vec<Frame> {
        let step = |(depth, &address)| Frame { address, sp: 4096 - 16 * depth as u64 };
        addresses.iter().enumerate().map(step).rev().collect()
    }

    fn complete(known: &KnownCallers, thread: ThreadKey, addresses: &[u64]) -> (Vec<u64>, bool) {
        let mut callers = Vec::new();
        let is_whole =
            known.complete(thread, (Truncation::MaxDepth, stack(addresses)[0]), 100, &mut callers);
        (callers.iter().map(|step| step.address).collect(), is_whole)
    }

    #[test]
    fn follows_a_chain_of_donors_through_recursion() {
        let mut known = KnownCallers::default();
        known.add(THREAD, &stack(&[1, 2, 2, 9]), true);
        known.add(THREAD, &stack(&[1, 2, 2, 2, 2, 9])[..4], false);
        assert_eq!(complete(&known, THREAD, &[1, 2, 2, 2, 2]), (vec![2, 2, 2, 1], true));
        assert_eq!(complete(&known, ThreadKey { tid: 2, ..THREAD }, &[1, 2]), (vec![], false));
    }

    #[test]
    fn stops_where_donors_disagree_even_a_generation_apart() {
        let mut known = KnownCallers::default();
        known.add(THREAD, &stack(&[1, 2, 4, 5]), true);
        known.age();
        known.add(THREAD, &stack(&[1, 3, 4, 5]), true);
        known.age();
        assert_eq!(complete(&known, THREAD, &[1, 3, 4, 5]), (vec![4], false));
    }

    #[test]
    fn enough_checks_that_agree_decide_between_callers() {
        let (mut known, deep) = (KnownCallers::default(), stack(&[1, 3, 4, 5]));
        known.add(THREAD, &stack(&[1, 2, 4]), true);
        known.add(THREAD, &deep, true);
        for _ in 0..DECISIVE_CHECKS {
            assert_eq!(complete(&known, THREAD, &[1, 3, 4, 5]), (vec![4], false));
            known.add_check(THREAD, &deep);
        }
        assert_eq!(complete(&known, THREAD, &[1, 3, 4, 5]), (vec![4, 3, 1], true));
        known.add_check(THREAD, &stack(&[1, 2, 4, 5]));
        assert_eq!(complete(&known, THREAD, &[1, 3, 4, 5]), (vec![4], false));
    }
}
