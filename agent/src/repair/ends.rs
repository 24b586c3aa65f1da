//! What a profile says of the place where a stack ends: is it a thread's root, or has it callers?

use crate::profile::contract::{TRUNCATED_FRAME_PREFIX, TRUNCATED_MIDDLE_FRAME};
use crate::profile::{Id, LocationId, Profile, StringId};

/// Roots that need no short stack to vouch for them.
const KNOWN_ROOTS: [&str; 5] = ["_start", "clone", "clone3", "runtime.goexit", "runtime.main"];

/// A root may have a rare caller, as `clone3` has in the thread that starts the others.
const ROOT_MAJORITY: u32 = 10;

/// A stack, parted at the frame `[truncated: REASON]` if it has one.
#[derive(Clone, Copy)]
pub struct Stack<'a> {
    pub frames: &'a [LocationId],
    pub marker: Option<LocationId>,
    /// What an earlier repair put above `[truncated: middle]`.
    pub root_part: &'a [LocationId],
}

/// Every stack of the profile, by id.
pub fn stacks(profile: &Profile) -> Vec<Stack<'_>> {
    let is_marker = |location| {
        profile
            .strings
            .bytes(name(profile, location))
            .starts_with(TRUNCATED_FRAME_PREFIX.as_bytes())
    };
    let middle = profile.strings.find(TRUNCATED_MIDDLE_FRAME);
    let stacks = profile.stacks.iter().map(|(_, frames)| {
        let find = |middle| frames.iter().position(|&frame| name(profile, frame) == middle);
        let at_root = || frames.len().checked_sub(1).filter(|&last| is_marker(frames[last]));
        match middle.and_then(find).or_else(at_root) {
            Some(at) => Stack {
                frames: &frames[..at],
                marker: Some(frames[at]),
                root_part: &frames[at + 1..],
            },
            None => Stack { frames, marker: None, root_part: &[] },
        }
    });
    stacks.collect()
}

/// The name of the function that the others at a location are inlined into.
pub fn name(profile: &Profile, location: LocationId) -> StringId {
    let outermost = profile.lines_of(location).last();
    outermost.map(|line| profile.functions[line.function].name).unwrap_or_default()
}

/// How many times each location has a caller.
pub fn count_callers(profile: &Profile, stacks: &[Stack]) -> Vec<u32> {
    let mut called = vec![0_u32; profile.locations.len()];
    for (_, callees) in stacks.iter().filter_map(|stack| stack.frames.split_last()) {
        for location in callees {
            called[location.index()] = called[location.index()].saturating_add(1);
        }
    }
    called
}

#[derive(Clone, Copy, Default)]
pub struct EndCounts {
    /// Stacks that end here though no limit made them.
    pub ends: u32,
    pub called: u32,
}

impl EndCounts {
    fn is_root(self) -> bool {
        self.ends > 0 && self.ends / ROOT_MAJORITY >= self.called
    }
}

/// A function counts as well as a location, since `main` is a root at each of its call sites.
pub struct Ends {
    of_location: Vec<EndCounts>,
    /// By location too.
    of_function: Vec<EndCounts>,
}

impl Ends {
    /// `uncut` yields the last frame of each stack that no limit can have cut.
    pub fn new(profile: &Profile, called: &[u32], uncut: impl Iterator<Item = LocationId>) -> Self {
        let mut of_location: Vec<_> =
            called.iter().map(|&called| EndCounts { ends: 0, called }).collect();
        uncut.for_each(|location| of_location[location.index()].ends += 1);

        let names: Vec<_> = profile.locations.iter().map(|(id, _)| name(profile, id)).collect();
        let mut of_name = vec![EndCounts::default(); profile.strings.len()];
        for known in KNOWN_ROOTS.iter().filter_map(|root| profile.strings.find(root)) {
            of_name[known.index()].ends = 1;
        }
        for (name, counts) in names.iter().zip(&of_location) {
            let sum = &mut of_name[name.index()];
            *sum = EndCounts {
                ends: sum.ends + counts.ends,
                called: sum.called.saturating_add(counts.called),
            };
        }
        let of_function = names.iter().zip(&of_location).map(|(&name, &own)| {
            if name == StringId::default() { own } else { of_name[name.index()] }
        });
        Self { of_function: of_function.collect(), of_location }
    }

    pub fn is_root(&self, location: LocationId) -> bool {
        self.of_location[location.index()].is_root() || self.of_function(location).is_root()
    }

    pub fn of_function(&self, location: LocationId) -> EndCounts {
        self.of_function[location.index()]
    }
}
