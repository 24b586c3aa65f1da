//! Repair of a stored profile from any profiler. It has no stack pointers, only runs of locations.

use anyhow::{Result, ensure};
use foldhash::HashMap;

use super::donors::Donors;
use super::ends::{self, Stack};
use super::limit::{Cuts, find_cuts};
use super::root_parts::RootParts;
use crate::limits::profiles::MAX_FRAMES_ADDED;
use crate::profile::contract::{TRUNCATED_MIDDLE_FRAME, stack};
use crate::profile::label;
use crate::profile::{Id, LabelsId, LocationId, Profile, Slices, StackId};

/// What became of a profile's samples.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Repairs {
    /// The depth at which they were cut, if any.
    pub limit: Option<usize>,
    pub cut: usize,
    pub to_root: usize,
    /// Given the frames at their root, and a marker for those in between.
    pub without_middle: usize,
    /// Given callers, but no root.
    pub extended: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Outcome {
    Unchanged,
    Extended,
    WithoutMiddle,
    AtRoot,
}

/// Extends and labels the samples that are cut, and changes nothing else.
pub fn repair(profile: &mut Profile, cut_at: Option<usize>) -> Result<Repairs> {
    let stacks = ends::stacks(profile);
    let Cuts { limit, is_cut, ends } = find_cuts(profile, &stacks, cut_at);
    let mut repairs = Repairs { limit, ..Repairs::default() };
    if !is_cut.contains(&true) {
        return Ok(repairs);
    }

    let mut donors = Donors::new(&stacks, &is_cut, profile.locations.len());
    let root_parts = RootParts::new(profile, &stacks, &is_cut, &ends);
    // It is made below, if any stack needs it.
    let (middle, mut needs_middle) = (LocationId::at(profile.locations.len()), false);
    let mut complete = |stack: &Stack, frames: &mut Vec<LocationId>| {
        if !stack.root_part.is_empty() {
            frames.extend(stack.marker.iter().chain(stack.root_part));
            return Outcome::WithoutMiddle;
        }
        if donors.extend(frames, &ends) {
            return Outcome::AtRoot;
        }
        let root_part = frames.last().map_or(&[][..], |&last| root_parts.above(last));
        // A marker of our own stays the root, since it says why the stack ends.
        if stack.marker.is_none() && !root_part.is_empty() {
            frames.push(middle);
            frames.extend(root_part.iter().rev());
            needs_middle = true;
            return Outcome::WithoutMiddle;
        }
        let grew = frames.len() > stack.frames.len();
        frames.extend(stack.marker);
        if grew { Outcome::Extended } else { Outcome::Unchanged }
    };

    let mut table = Slices::default();
    table.reserve(stacks.len(), profile.stacks.item_count() * 3 / 2);
    let (mut frames, mut added) = (Vec::new(), 0);
    let mut repaired: Vec<(StackId, Outcome)> = Vec::with_capacity(stacks.len());
    for ((_, old), (stack, &is_cut)) in profile.stacks.iter().zip(stacks.iter().zip(&is_cut)) {
        if !is_cut {
            repaired.push((table.intern(old), Outcome::Unchanged));
            continue;
        }
        frames.clear();
        frames.extend_from_slice(stack.frames);
        let outcome = complete(stack, &mut frames);
        added += frames.len().saturating_sub(old.len());
        ensure!(
            added <= MAX_FRAMES_ADDED,
            "repair would add over the limit of {MAX_FRAMES_ADDED} frames"
        );
        repaired.push((table.intern(&frames), outcome));
    }
    profile.stacks = table;
    if needs_middle {
        profile.named_location(TRUNCATED_MIDDLE_FRAME);
    }

    let mut relabelled = HashMap::default();
    for row in 0..profile.samples.len() {
        let mut sample = profile.samples[row];
        if is_cut[sample.stack.index()] {
            let (_, outcome) = repaired[sample.stack.index()];
            let at_root = outcome == Outcome::AtRoot;
            repairs.cut += 1;
            repairs.to_root += usize::from(at_root);
            repairs.without_middle += usize::from(outcome == Outcome::WithoutMiddle);
            repairs.extended += usize::from(outcome == Outcome::Extended);
            sample.labels = *relabelled
                .entry((sample.labels, at_root))
                .or_insert_with(|| relabel(profile, sample.labels, at_root));
        }
        sample.stacks_mut().for_each(|stack| *stack = repaired[stack.index()].0);
        profile.samples[row] = sample;
    }
    Ok(repairs)
}

fn relabel(profile: &mut Profile, labels: LabelsId, at_root: bool) -> LabelsId {
    let state = if at_root { stack::REPAIRED } else { stack::TRUNCATED };
    let state = profile.text_label(label::STACK, state);
    let others = profile.labels[labels].iter().copied().filter(|label| label.key != state.key);
    let labels: Vec<_> = others.chain([state]).collect();
    profile.labels.intern(&labels)
}
