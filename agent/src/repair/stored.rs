//! Repair of a stored profile from any profiler. It has no stack pointers, only runs of locations.

use anyhow::{Result, ensure};
use foldhash::HashMap;

use super::donors::Donors;
use super::ends;
use super::limit::{Cuts, find_cuts};
use crate::limits::profiles::MAX_FRAMES_ADDED;
use crate::profile::contract::stack;
use crate::profile::label;
use crate::profile::{Id, LabelsId, Profile, Slices, StackId};

/// What became of a profile's samples.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Repairs {
    /// The depth at which they were cut, if any.
    pub limit: Option<usize>,
    pub cut: usize,
    pub to_root: usize,
    /// Given callers, but not all of them.
    pub extended: usize,
}

#[derive(Clone, Copy)]
struct RepairedStack {
    stack: StackId,
    at_root: bool,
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
    let mut table = Slices::default();
    table.reserve(stacks.len(), profile.stacks.item_count() * 3 / 2);
    let (mut frames, mut added) = (Vec::new(), 0);
    let mut repaired = Vec::with_capacity(stacks.len());
    for (stack, &is_cut) in stacks.iter().zip(&is_cut) {
        frames.clear();
        frames.extend_from_slice(stack.frames);
        let at_root = is_cut && donors.extend(&mut frames, &ends);
        added += frames.len() - stack.frames.len();
        ensure!(
            added <= MAX_FRAMES_ADDED,
            "repair would add over the limit of {MAX_FRAMES_ADDED} frames"
        );
        frames.extend(stack.marker.filter(|_| !at_root));
        repaired.push(RepairedStack { stack: table.intern(&frames), at_root });
    }

    let old = std::mem::replace(&mut profile.stacks, table);
    let mut relabelled = HashMap::default();
    for row in 0..profile.samples.len() {
        let mut sample = profile.samples[row];
        let RepairedStack { stack, at_root } = repaired[sample.stack.index()];
        if is_cut[sample.stack.index()] {
            let grew = profile.stacks[stack].len() > old[sample.stack].len();
            repairs.cut += 1;
            repairs.to_root += usize::from(at_root);
            repairs.extended += usize::from(grew && !at_root);
            sample.labels = *relabelled
                .entry((sample.labels, at_root))
                .or_insert_with(|| relabel(profile, sample.labels, at_root));
        }
        sample.stacks_mut().for_each(|stack| *stack = repaired[stack.index()].stack);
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
