//! Who calls a run of frames, according to every stack that holds the run.

use foldhash::HashMap;

use super::ends::{Ends, Stack};
use crate::limits::profiles::MAX_FRAMES_ADDED_TO_STACK;
use crate::profile::LocationId;

/// The lengths of run that are compared. A longer one is tried where the donors of a shorter differ.
const RUNS: [usize; 6] = [8, 12, 16, 20, 24, 28];

/// Once other callers have been seen above a run, one or two donors of a longer run agree by chance.
const DONORS_TO_OVERRULE: u32 = 3;

#[derive(Clone, Copy, PartialEq)]
enum Caller {
    Is(LocationId),
    /// The stack ends there by itself.
    Nobody,
    Disputed,
}

struct Verdict {
    caller: Caller,
    donors: u32,
    /// The last extension that passed through the run, and the depth that it had reached.
    visit: (u32, u32),
}

/// Where a run ends in a donor.
#[derive(Clone, Copy)]
struct Place {
    /// In the hashes of all stacks' prefixes.
    prefix: u32,
    depth: u32,
    caller: Caller,
    verdict: u32,
}

#[derive(Default)]
pub struct Donors {
    /// Runs are known by a 64-bit hash alone.
    by_run: HashMap<u64, u32>,
    verdicts: Vec<Verdict>,
    extensions: u32,
    prefixes: Vec<u64>,
}

impl Donors {
    /// Cut stacks are donors too, which is what lets an extension pass from one to the next.
    pub fn new(stacks: &[Stack], is_cut: &[bool]) -> Self {
        let donors =
            || stacks.iter().zip(is_cut).filter(|(stack, _)| stack.frames.len() >= RUNS[0]);
        let size: usize = donors().map(|(stack, _)| stack.frames.len() + 1).sum();
        let (mut prefixes, mut places) = (Vec::with_capacity(size), Vec::with_capacity(size));
        for (Stack { frames, .. }, &is_cut) in donors() {
            let start = prefixes.len();
            push_prefixes(&mut prefixes, frames);
            places.extend((RUNS[0]..frames.len() + usize::from(!is_cut)).map(|depth| Place {
                prefix: (start + depth) as u32,
                depth: depth as u32,
                caller: frames.get(depth).map_or(Caller::Nobody, |&caller| Caller::Is(caller)),
                verdict: 0,
            }));
        }

        let mut donors = Self::default();
        for run in RUNS.map(Run::new) {
            for place in &mut places {
                place.verdict =
                    donors.vote(run.hash(&prefixes, place.prefix as usize), place.caller);
            }
            places.retain(|place| {
                donors.verdicts[place.verdict as usize].caller == Caller::Disputed
                    && place.depth as usize >= run.length + (RUNS[1] - RUNS[0])
            });
        }
        donors
    }

    #[inline]
    fn vote(&mut self, run: u64, caller: Caller) -> u32 {
        let index = *self.by_run.entry(run).or_insert_with(|| {
            self.verdicts.push(Verdict { caller, donors: 0, visit: (0, 0) });
            self.verdicts.len() as u32 - 1
        });
        let verdict = &mut self.verdicts[index as usize];
        verdict.donors += 1;
        if verdict.caller != caller {
            verdict.caller = Caller::Disputed;
        }
        index
    }

    /// Adds callers to a stack while its donors agree, and says whether it came to a root.
    pub fn extend(&mut self, frames: &mut Vec<LocationId>, ends: &Ends) -> bool {
        self.extensions += 1;
        self.prefixes.clear();
        push_prefixes(&mut self.prefixes, frames);
        for _ in 0..MAX_FRAMES_ADDED_TO_STACK {
            if frames.last().is_some_and(|&last| ends.is_root(last)) {
                return true;
            }
            let Some(shortest) = self.find(const { Run::new(RUNS[0]) }) else { break };
            let visit = &mut self.verdicts[shortest].visit;
            if visit.0 == self.extensions {
                // Recursion ends somewhere, and no donor knows how many turns this one took.
                frames.truncate(visit.1 as usize);
                break;
            }
            *visit = (self.extensions, frames.len() as u32);
            let Some(caller) = self.agreed_caller(shortest) else { break };
            frames.push(caller);
            self.prefixes.push(extended(self.prefixes[frames.len() - 1], caller));
        }
        false
    }

    fn agreed_caller(&self, shortest: usize) -> Option<LocationId> {
        let mut verdict = &self.verdicts[shortest];
        for &length in &RUNS[1..] {
            if verdict.caller != Caller::Disputed {
                break;
            }
            verdict = &self.verdicts[self.find(Run::new(length))?];
            if verdict.donors < DONORS_TO_OVERRULE {
                return None;
            }
        }
        if let Caller::Is(caller) = verdict.caller { Some(caller) } else { None }
    }

    /// The verdict on the outermost frames of the stack that is being extended.
    fn find(&self, run: Run) -> Option<usize> {
        let depth = Some(self.prefixes.len() - 1).filter(|&depth| depth >= run.length)?;
        self.by_run.get(&run.hash(&self.prefixes, depth)).map(|&index| index as usize)
    }
}

/// A run's hash is a polynomial in its frames, so that it follows from those of two prefixes.
#[derive(Clone, Copy)]
struct Run {
    length: usize,
    power: u64,
}

const BASE: u64 = 0x9e37_79b9_7f4a_7c15;

impl Run {
    const fn new(length: usize) -> Self {
        Self { length, power: BASE.wrapping_pow(length as u32) }
    }

    fn hash(self, prefixes: &[u64], end: usize) -> u64 {
        prefixes[end].wrapping_sub(prefixes[end - self.length].wrapping_mul(self.power))
    }
}

fn extended(prefix: u64, frame: LocationId) -> u64 {
    let spread = (u64::from(frame.0) + 1).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    prefix.wrapping_mul(BASE).wrapping_add(spread ^ spread >> 29)
}

/// One hash for each length from nothing to the whole stack.
fn push_prefixes(prefixes: &mut Vec<u64>, frames: &[LocationId]) {
    let mut prefix = 0;
    prefixes.push(prefix);
    prefixes.extend(frames.iter().map(|&frame| {
        prefix = extended(prefix, frame);
        prefix
    }));
}
