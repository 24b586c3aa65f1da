//! Who calls a run of frames, according to every stack that holds the run.

use foldhash::HashMap;

use super::ends::{Ends, Stack};
use super::votes::{Caller, TrackRecord, Votes};
use crate::limits::profiles::MAX_FRAMES_ADDED_TO_STACK;
use crate::profile::{Id, LocationId};

/// The lengths of run that are compared. A longer one is tried where the donors of a shorter differ.
const RUNS: [usize; 6] = [8, 12, 16, 20, 24, 28];

/// Once other callers have been seen above a run, one or two donors of a longer run agree by chance.
const DONORS_TO_OVERRULE: u32 = 3;

/// A stack is extended no further once the error rates of its added frames sum to this.
const MAX_DOUBT: f32 = 0.1;

#[derive(Default)]
struct Verdict {
    votes: Votes,
    /// Whether the run's outermost frame has more than one caller in the profile. If it has not,
    /// no donors can differ.
    at_fork: bool,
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
    /// At forks: of the shortest runs, and of the longer ones.
    records: [TrackRecord; 2],
    extensions: u32,
    prefixes: Vec<u64>,
}

impl Donors {
    /// Cut stacks are donors too, which is what lets an extension pass from one to the next.
    pub fn new(stacks: &[Stack], is_cut: &[bool], locations: usize) -> Self {
        let of_location = callers_by_location(stacks, is_cut, locations);
        let size: usize = stacks.iter().map(|stack| stack.frames.len() + 1).sum();
        let (mut prefixes, mut disputable) = (Vec::with_capacity(size), Vec::with_capacity(size));
        let mut donors = Self::default();
        for (Stack { frames, .. }, &is_cut) in stacks.iter().zip(is_cut) {
            let start = prefixes.len();
            push_prefixes(&mut prefixes, frames);
            for depth in RUNS[0]..frames.len() + usize::from(!is_cut) {
                let (prefix, caller) = (start + depth, Caller::new(frames.get(depth)));
                let at_fork = of_location[frames[depth - 1].index()].is_disputed();
                let run = const { Run::new(RUNS[0]) }.hash(&prefixes, prefix);
                let verdict = donors.vote(run, caller, at_fork);
                if at_fork {
                    let (prefix, depth) = (prefix as u32, depth as u32);
                    disputable.push(Place { prefix, depth, caller, verdict });
                }
            }
        }
        let shortest = donors.verdicts.len();
        for run in RUNS[1..].iter().copied().map(Run::new) {
            disputable.retain(|place| {
                place.depth as usize >= run.length
                    && donors.verdicts[place.verdict as usize].votes.is_disputed()
            });
            for place in &mut disputable {
                let run = run.hash(&prefixes, place.prefix as usize);
                place.verdict = donors.vote(run, place.caller, true);
            }
        }
        for (index, verdict) in donors.verdicts.iter().enumerate().filter(|(_, it)| it.at_fork) {
            donors.records[usize::from(index >= shortest)].add(&verdict.votes);
        }
        donors
    }

    #[inline]
    fn vote(&mut self, run: u64, caller: Caller, at_fork: bool) -> u32 {
        let index = *self.by_run.entry(run).or_insert_with(|| {
            self.verdicts.push(Verdict { at_fork, ..Verdict::default() });
            self.verdicts.len() as u32 - 1
        });
        self.verdicts[index as usize].votes.add(caller);
        index
    }

    /// Adds callers to a stack while its donors agree, and says whether it came to a root.
    pub fn extend(&mut self, frames: &mut Vec<LocationId>, ends: &Ends) -> bool {
        self.extensions += 1;
        self.prefixes.clear();
        push_prefixes(&mut self.prefixes, frames);
        let mut doubt = 0.0;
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
            let Some((caller, error_rate)) = self.agreed_caller(shortest) else { break };
            doubt += error_rate;
            if doubt > MAX_DOUBT {
                break;
            }
            frames.push(caller);
            self.prefixes.push(extended(self.prefixes[frames.len() - 1], caller));
        }
        false
    }

    /// With how often such an agreement is wrong.
    fn agreed_caller(&self, shortest: usize) -> Option<(LocationId, f32)> {
        let Verdict { votes, at_fork, .. } = self.verdicts[shortest];
        if let Some((caller, donors)) = votes.agreed() {
            let error_rate = if at_fork { self.records[0].error_rate(donors) } else { 0.0 };
            return Some((caller.location()?, error_rate));
        }
        let mut longer = RUNS[1..].iter().map_while(|&length| self.find(Run::new(length)));
        let agreed = longer.find_map(|index| self.verdicts[index].votes.agreed());
        let (caller, donors) = agreed.filter(|&(_, donors)| donors >= DONORS_TO_OVERRULE)?;
        Some((caller.location()?, self.records[1].error_rate(donors)))
    }

    /// The verdict on the outermost frames of the stack that is being extended.
    fn find(&self, run: Run) -> Option<usize> {
        let depth = Some(self.prefixes.len() - 1).filter(|&depth| depth >= run.length)?;
        self.by_run.get(&run.hash(&self.prefixes, depth)).map(|&index| index as usize)
    }
}

fn callers_by_location(stacks: &[Stack], is_cut: &[bool], locations: usize) -> Vec<Votes> {
    let mut votes = vec![Votes::default(); locations];
    for (Stack { frames, .. }, &is_cut) in stacks.iter().zip(is_cut) {
        for (index, frame) in
            frames[..frames.len().saturating_sub(is_cut.into())].iter().enumerate()
        {
            votes[frame.index()].add(Caller::new(frames.get(index + 1)));
        }
    }
    votes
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
