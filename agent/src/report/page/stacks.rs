//! The stacks of a page, which are most of its data, in few and small numbers.

use foldhash::HashMap;
use serde::Serialize;

use super::numbers::{Column, Numbers};
use crate::profile::ops::Frames;
use crate::profile::{Id, LocationId, Profile};

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Stacks {
    /// For each stack: how many locations it shares with the one before, how many follow, and those,
    /// root first. Each is given by its place among its caller's callees, of which there are few.
    numbers: Column,
    /// The root's, and then each location's, end to end.
    callees: Vec<u32>,
    callee_starts: Vec<usize>,
    /// In all stacks, inlined calls included.
    frame_count: usize,
}

impl Stacks {
    /// The stacks, sorted so that neighbours share their callers, and each one's place among them.
    pub fn of(profile: &Profile, frames: &Frames, numbers: &mut Numbers) -> (Self, Vec<u32>) {
        let mut sorted: Vec<_> = profile.stacks.iter().collect();
        sorted.sort_unstable_by(|a, b| a.1.iter().rev().cmp(b.1.iter().rev()));
        let (mut stacks, mut places) = (Self::default(), vec![0; sorted.len()]);
        let mut callees = vec![Vec::new(); profile.locations.len() + 1];
        let (mut calls, mut listed) = (HashMap::default(), Vec::new());
        let mut previous: &[LocationId] = &[];
        for (place, (id, stack)) in (0..).zip(sorted) {
            let pairs = stack.iter().rev().zip(previous.iter().rev());
            let shared = pairs.take_while(|(ours, theirs)| ours == theirs).count();
            listed.extend([shared as u32, (stack.len() - shared) as u32]);
            for at in (0..stack.len() - shared).rev() {
                let caller = stack.get(at + 1).map_or(0, |caller| caller.index() + 1);
                listed.push(*calls.entry((caller, stack[at])).or_insert_with(|| {
                    callees[caller].push(stack[at].0);
                    callees[caller].len() as u32 - 1
                }));
            }
            stacks.frame_count += frames.keys.along(stack).count();
            (places[id.index()], previous) = (place, stack);
        }
        for list in callees {
            stacks.callee_starts.push(stacks.callees.len());
            stacks.callees.extend(list);
        }
        stacks.numbers = numbers.add(listed.iter().map(|&number| number.into()));
        (stacks, places)
    }
}
