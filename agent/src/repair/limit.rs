//! Finding the depth at which a profiler cut its stacks, and which stacks it cut.

use std::cmp::Reverse;

use super::ends::{Ends, Stack, count_callers};
use crate::profile::{Id, Profile};

/// Go's heap profiles before 1.23, Go's CPU profiles, perf, and Go's other profiles since.
const USUAL_LIMITS: [usize; 4] = [32, 64, 127, 128];

/// Go drops its own innermost frames after it has applied the limit.
const GO_SHORTFALL: usize = 4;

/// The least and the most that a stack can have counted towards a limit.
#[derive(Clone, Copy)]
struct Depth {
    least: usize,
    most: usize,
}

pub struct Cuts {
    pub limit: Option<usize>,
    /// By stack.
    pub is_cut: Vec<bool>,
    pub ends: Ends,
}

pub fn find_cuts(profile: &Profile, stacks: &[Stack], given: Option<usize>) -> Cuts {
    let mut cuts = cuts_by_depth(profile, stacks, given);
    // The one frame of lost samples is no stack at all, whatever the limit.
    cuts.is_cut
        .iter_mut()
        .zip(profile.lost_stacks())
        .for_each(|(is_cut, is_lost)| *is_cut &= !is_lost);
    cuts
}

fn cuts_by_depth(profile: &Profile, stacks: &[Stack], given: Option<usize>) -> Cuts {
    let detector = LimitDetector { profile, stacks, called: count_callers(profile, stacks) };
    let (physical, inlined) = (detector.physical_depths(), detector.inlined_depths());
    let mut candidates = Vec::new();
    for (depths, is_physical) in [(&physical, true), (&inlined, false)] {
        let deepest = depths.iter().map(|depth| depth.least).max().unwrap_or(0);
        let limit = match given {
            Some(given) => Some(given).filter(|&given| is_physical || deepest <= given),
            None => USUAL_LIMITS.into_iter().find(|&limit| deepest <= limit),
        };
        candidates.extend(limit.map(|limit| (detector.evidence(depths, limit), depths, limit)));
    }
    match candidates.into_iter().min_by_key(|(evidence, ..)| Reverse(evidence.total)) {
        Some((evidence, depths, limit)) if evidence.total > 0 || given.is_some() => {
            let shortfall = if evidence.short_of_limit > 0 { GO_SHORTFALL } else { 0 };
            detector.cuts_at(depths, limit, shortfall)
        }
        _ => Cuts {
            limit: None,
            is_cut: stacks.iter().map(|stack| stack.marker.is_some()).collect(),
            ends: detector.ends(&physical, |_| false),
        },
    }
}

/// Stacks near a limit that end in a function which has callers, and ends no other stack.
#[derive(Default)]
struct Evidence {
    total: usize,
    short_of_limit: usize,
}

impl Depth {
    fn is_near(self, limit: usize, shortfall: usize) -> bool {
        self.least <= limit && self.most + shortfall >= limit
    }
}

struct LimitDetector<'a> {
    profile: &'a Profile,
    stacks: &'a [Stack<'a>],
    called: Vec<u32>,
}

impl LimitDetector<'_> {
    fn physical_depths(&self) -> Vec<Depth> {
        let depth = |stack: &Stack| Depth { least: stack.frames.len(), most: stack.frames.len() };
        self.stacks.iter().map(depth).collect()
    }

    /// Go counts inlined calls, and then completes the location in which it reached the limit.
    fn inlined_depths(&self) -> Vec<Depth> {
        let locations = self.profile.locations.iter();
        let calls: Vec<_> =
            locations.map(|(id, _)| self.profile.lines_of(id).len().max(1)).collect();
        let depth = |stack: &Stack| {
            let most = stack.frames.iter().map(|location| calls[location.index()]).sum();
            let completed = stack.frames.last().map_or(0, |last| calls[last.index()] - 1);
            Depth { least: most - completed, most }
        };
        self.stacks.iter().map(depth).collect()
    }

    fn ends(&self, depths: &[Depth], may_be_cut: impl Fn(Depth) -> bool) -> Ends {
        let uncut = (self.stacks.iter().zip(depths))
            .filter(|&(stack, &depth)| stack.marker.is_none() && !may_be_cut(depth))
            .filter_map(|(stack, _)| stack.frames.last().copied());
        Ends::new(self.profile, &self.called, uncut)
    }

    fn evidence(&self, depths: &[Depth], limit: usize) -> Evidence {
        let ends = self.ends(depths, |depth| depth.is_near(limit, GO_SHORTFALL));
        let mut evidence = Evidence::default();
        for (stack, depth) in self.stacks.iter().zip(depths) {
            if let (Some(&last), None) = (stack.frames.last(), stack.marker)
                && depth.is_near(limit, GO_SHORTFALL)
                && ends.of_function(last).called > 0
                && ends.of_function(last).ends == 0
            {
                evidence.total += 1;
                evidence.short_of_limit += usize::from(!depth.is_near(limit, 0));
            }
        }
        evidence
    }

    fn cuts_at(&self, depths: &[Depth], limit: usize, shortfall: usize) -> Cuts {
        let ends = self.ends(depths, |depth| depth.is_near(limit, shortfall));
        let is_cut =
            self.stacks.iter().zip(depths).map(|(stack, depth)| match stack.frames.last() {
                _ if stack.marker.is_some() => true,
                Some(&last) if depth.is_near(limit, shortfall) && !ends.is_root(last) => {
                    let counts = ends.of_function(last);
                    depth.is_near(limit, 0) || counts.called > counts.ends
                }
                _ => false,
            });
        Cuts { limit: Some(limit), is_cut: is_cut.collect(), ends }
    }
}
