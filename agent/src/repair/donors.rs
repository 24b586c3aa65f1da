//! Who calls a run of frames, according to every stack that holds the run.

use foldhash::HashMap;

use super::callers::{Caller, CallerCounts, ErrorRates};
use super::ends::{Ends, Stack};
use crate::limits::profiles::MAX_FRAMES_ADDED_TO_STACK;
use crate::profile::{Id, LocationId};

/// The lengths of run that are compared. A longer one is tried where the donors of a shorter differ.
/// Yet longer ones settle few cases, and let the usual way out of a long recursion hide the others.
const RUNS: [usize; 3] = [8, 12, 16];

/// Once other callers have been seen above a run, one or two donors of a longer run agree by chance.
const DONORS_TO_OVERRULE: u32 = 3;

/// A stack is extended no further once the error rates of its added frames sum to this.
const MAX_ERROR_RATE: f32 = 0.1;

/// A stack that stays truncated gains less from each frame. Beyond the caller of its last frame, it
/// keeps only those that were added within this sum.
const MAX_ERROR_RATE_SHORT_OF_ROOT: f32 = 0.02;

#[derive(Default)]
struct RunCallers {
    callers: CallerCounts,
    /// Whether the run's outermost frame has more than one caller in the profile. If it has not,
    /// no donors can differ.
    at_fork: bool,
    /// The last extension that passed through the run, and the depth that it had reached.
    visit: (u32, u32),
}

/// Where a run ends in a donor.
#[derive(Clone, Copy)]
struct Occurrence {
    /// In the hashes of all stacks' prefixes.
    prefix: u32,
    depth: u32,
    caller: Caller,
    run_index: u32,
}

#[derive(Default)]
pub struct Donors {
    /// Runs are known by a 64-bit hash alone.
    by_run: HashMap<u64, u32>,
    runs: Vec<RunCallers>,
    /// At forks: of the shortest runs, and of the longer ones.
    error_rates: [ErrorRates; 2],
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
                let run_index = donors.count_caller(run, caller, at_fork);
                if at_fork {
                    let (prefix, depth) = (prefix as u32, depth as u32);
                    disputable.push(Occurrence { prefix, depth, caller, run_index });
                }
            }
        }
        let shortest = donors.runs.len();
        for run in RUNS[1..].iter().copied().map(Run::new) {
            disputable.retain(|occurrence| {
                occurrence.depth as usize >= run.length
                    && donors.runs[occurrence.run_index as usize].callers.is_disputed()
            });
            for occurrence in &mut disputable {
                let run = run.hash(&prefixes, occurrence.prefix as usize);
                occurrence.run_index = donors.count_caller(run, occurrence.caller, true);
            }
        }
        for (index, run) in donors.runs.iter().enumerate().filter(|(_, it)| it.at_fork) {
            donors.error_rates[usize::from(index >= shortest)].add(&run.callers);
        }
        donors
    }

    #[inline]
    fn count_caller(&mut self, run: u64, caller: Caller, at_fork: bool) -> u32 {
        let index = *self.by_run.entry(run).or_insert_with(|| {
            self.runs.push(RunCallers { at_fork, ..RunCallers::default() });
            self.runs.len() as u32 - 1
        });
        self.runs[index as usize].callers.add(caller);
        index
    }

    /// Adds callers to a stack while its donors agree, and says whether it came to a root.
    pub fn extend(&mut self, frames: &mut Vec<LocationId>, ends: &Ends) -> bool {
        self.extensions += 1;
        self.prefixes.clear();
        push_prefixes(&mut self.prefixes, frames);
        let (mut summed_error_rate, mut kept) = (0.0, frames.len() + 1);
        for _ in 0..MAX_FRAMES_ADDED_TO_STACK {
            if frames.last().is_some_and(|&last| ends.is_root(last)) {
                return true;
            }
            let Some(shortest) = self.find(const { Run::new(RUNS[0]) }) else { break };
            let visit = &mut self.runs[shortest].visit;
            if visit.0 == self.extensions {
                // Recursion ends somewhere, and no donor knows how many turns this one took.
                frames.truncate(visit.1 as usize);
                break;
            }
            *visit = (self.extensions, frames.len() as u32);
            let Some((caller, error_rate)) = self.agreed_caller(shortest) else { break };
            summed_error_rate += error_rate;
            if summed_error_rate > MAX_ERROR_RATE {
                break;
            }
            frames.push(caller);
            self.prefixes.push(extended(self.prefixes[frames.len() - 1], caller));
            if summed_error_rate <= MAX_ERROR_RATE_SHORT_OF_ROOT {
                kept = frames.len();
            }
        }
        frames.truncate(kept);
        false
    }

    /// With how often such an agreement is wrong.
    fn agreed_caller(&self, shortest: usize) -> Option<(LocationId, f32)> {
        let RunCallers { callers, at_fork, .. } = self.runs[shortest];
        if let Some((caller, donors)) = callers.agreed() {
            let error_rate = if at_fork { self.error_rates[0].error_rate(donors) } else { 0.0 };
            return Some((caller.location()?, error_rate));
        }
        let mut longer = RUNS[1..].iter().map_while(|&length| self.find(Run::new(length)));
        let agreed = longer.find_map(|index| self.runs[index].callers.agreed());
        let (caller, donors) = agreed.filter(|&(_, donors)| donors >= DONORS_TO_OVERRULE)?;
        Some((caller.location()?, self.error_rates[1].error_rate(donors)))
    }

    /// The index of the run of the outermost frames of the stack that is being extended.
    fn find(&self, run: Run) -> Option<usize> {
        let depth = Some(self.prefixes.len() - 1).filter(|&depth| depth >= run.length)?;
        self.by_run.get(&run.hash(&self.prefixes, depth)).map(|&index| index as usize)
    }
}

fn callers_by_location(stacks: &[Stack], is_cut: &[bool], locations: usize) -> Vec<CallerCounts> {
    let mut callers = vec![CallerCounts::default(); locations];
    for (Stack { frames, .. }, &is_cut) in stacks.iter().zip(is_cut) {
        for (index, frame) in
            frames[..frames.len().saturating_sub(is_cut.into())].iter().enumerate()
        {
            callers[frame.index()].add(Caller::new(frames.get(index + 1)));
        }
    }
    callers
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
