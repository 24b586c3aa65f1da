//! The frames at the root that every known way to a function shares.
//!
//! The ways are those of the call graph, which has more than the stacks have: what they all share
//! holds also for a combination of calls that no stack shows.

use smallvec::SmallVec;

use super::ends::{Ends, Stack, name};
use crate::profile::{Id, LocationId, Profile, Slices, StackId, StringId};

/// Also bounds how often a function's part can shrink, and with that the work.
const MAX_FRAMES: usize = 32;

type Frames = SmallVec<[LocationId; MAX_FRAMES]>;

#[derive(Clone, Copy, PartialEq)]
struct Part {
    /// Root first.
    frames: StackId,
    /// The function has no other way to it, so the part reaches its caller.
    is_only_way: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Call {
    caller: usize,
    site: LocationId,
    callee: usize,
}

pub struct RootParts {
    /// By location: a number for its function, or for itself if it has no name.
    functions: Vec<usize>,
    /// By that number.
    parts: Vec<Option<Part>>,
    frames: Slices<StackId, LocationId>,
}

impl RootParts {
    pub fn new(profile: &Profile, stacks: &[Stack], is_cut: &[bool], ends: &Ends) -> Self {
        let function = |(location, _): (LocationId, _)| match name(profile, location) {
            name if name == StringId::default() => profile.strings.len() + location.index(),
            name => name.index(),
        };
        let mut new = Self {
            functions: profile.locations.iter().map(function).collect(),
            parts: vec![None; profile.strings.len() + profile.locations.len()],
            frames: Slices::default(),
        };
        let calls = new.calls(stacks);
        let last_frames = |of_cut| {
            let stacks = stacks.iter().zip(is_cut).filter(move |&(_, &is_cut)| is_cut == of_cut);
            stacks.filter_map(|(stack, _)| stack.frames.last().copied())
        };
        for last in last_frames(false) {
            new.start_at(last, ends.is_root(last), &calls);
        }
        // Above a function that no way from a root leads to, there may be any root.
        for last in last_frames(true) {
            if new.parts[new.functions[last.index()]].is_none() {
                new.start_at(last, false, &calls);
            }
        }
        new
    }

    /// Adds the ways that start in the function of `location`.
    fn start_at(&mut self, location: LocationId, is_root: bool, calls: &[Call]) {
        let function = self.functions[location.index()];
        let part = Part { frames: StackId::default(), is_only_way: is_root };
        let mut changed = Vec::from_iter(self.add_way(function, part).then_some(function));
        while let Some(caller) = changed.pop() {
            let from = calls.partition_point(|call| call.caller < caller);
            for call in calls[from..].iter().take_while(|call| call.caller == caller) {
                let part = self.through(call);
                changed.extend(self.add_way(call.callee, part).then_some(call.callee));
            }
        }
    }

    /// The outermost of the frames above `location`, root first. Empty if its ways share none.
    pub fn above(&self, location: LocationId) -> &[LocationId] {
        self.parts[self.functions[location.index()]].map_or(&[], |part| &self.frames[part.frames])
    }

    /// Sorted, and each once.
    fn calls(&self, stacks: &[Stack]) -> Vec<Call> {
        let mut last_site = vec![None; self.parts.len()];
        let mut calls = foldhash::HashSet::default();
        for pair in stacks.iter().flat_map(|stack| stack.frames.windows(2)) {
            let (callee, site) = (self.functions[pair[0].index()], pair[1]);
            if last_site[callee].replace(site) != Some(site) {
                calls.insert((site, callee));
            }
        }
        let call = |(site, callee): (LocationId, _)| Call {
            caller: self.functions[site.index()],
            site,
            callee,
        };
        let mut calls: Vec<_> = calls.into_iter().map(call).collect();
        calls.sort_unstable();
        calls
    }

    fn through(&mut self, call: &Call) -> Part {
        let part = self.parts[call.caller].expect("only a function with a part is visited");
        if !part.is_only_way || self.frames[part.frames].len() == MAX_FRAMES {
            return Part { is_only_way: false, ..part };
        }
        let mut frames = Frames::from_slice(&self.frames[part.frames]);
        frames.push(call.site);
        Part { frames: self.frames.intern(&frames), ..part }
    }

    /// Says whether that changed the function's part.
    fn add_way(&mut self, function: usize, way: Part) -> bool {
        let part = match self.parts[function] {
            None => way,
            Some(old) if old.frames == way.frames => {
                Part { is_only_way: old.is_only_way && way.is_only_way, ..old }
            }
            Some(old) => {
                let pairs = self.frames[old.frames].iter().zip(&self.frames[way.frames]);
                let shared: Frames = pairs.take_while(|(a, b)| a == b).map(|(&a, _)| a).collect();
                Part { frames: self.frames.intern(&shared), is_only_way: false }
            }
        };
        self.parts[function].replace(part) != Some(part)
    }
}
