//! What a profile lacks: samples whose stacks were lost, and gaps, in which nothing was recorded.

use std::fmt;

use jiff::Timestamp;
use serde::Serialize;

use super::origin::timestamp;
use crate::profile::contract::LOST_FRAME_PREFIX;
use crate::profile::{Id, LocationId, Profile, StackId};

/// Starts the comment that holds a gap. Stored files have it: it may not change.
const GAP_COMMENT: &str = "rootward: gap: ";

/// Ends the name of a lost frame that a selection kept without knowing whether it belongs.
const UNATTRIBUTED: &str = ", maybe outside the selection]";

/// A stretch of time with no data, in nanoseconds since the epoch. It is no part of a duration.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Gap {
    #[serde(rename = "from_nanos")]
    pub from: i64,
    #[serde(rename = "to_nanos")]
    pub to: i64,
}

impl Gap {
    /// The reverse of `to_string`.
    pub fn parse(text: &str) -> Option<Self> {
        let nanos = |text: &str| text.parse::<Timestamp>().ok()?.as_nanosecond().try_into().ok();
        let (from, to) = text.split_once("..")?;
        Some(Self { from: nanos(from)?, to: nanos(to)? }).filter(|gap| gap.from < gap.to)
    }

    pub fn nanos(self) -> i64 {
        self.to.saturating_sub(self.from)
    }

    /// In order of time, with those that overlap made one.
    pub fn union(mut gaps: Vec<Self>) -> Vec<Self> {
        gaps.sort_unstable();
        gaps.dedup_by(|next, kept| {
            let overlaps = next.from <= kept.to;
            kept.to = if overlaps { kept.to.max(next.to) } else { kept.to };
            overlaps
        });
        gaps
    }
}

impl fmt::Display for Gap {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}..{}", timestamp(self.from), timestamp(self.to))
    }
}

/// What a selection makes of a sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Kept,
    Dropped,
    /// It is lost, and may belong to the selection or not.
    Unknown,
}

/// All that a profile lacks of one sample type.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Loss {
    /// The cost under `[lost: REASON]`, which totals include.
    pub lost: i64,
    pub gaps: Vec<Gap>,
}

pub fn is_lost_frame(name: &str) -> bool {
    name.starts_with(LOST_FRAME_PREFIX)
}

fn is_unattributed_frame(name: &str) -> bool {
    is_lost_frame(name) && name.ends_with(UNATTRIBUTED)
}

impl Profile {
    /// Notes that nothing was recorded between these times, in nanoseconds since the epoch.
    pub fn add_gap(&mut self, from: i64, to: i64) {
        if from < to {
            self.add_comment(&format!("{GAP_COMMENT}{}", Gap { from, to }));
        }
    }

    pub fn gaps(&self) -> Vec<Gap> {
        Gap::union(self.comments_after(GAP_COMMENT).filter_map(Gap::parse).collect())
    }

    /// Keeps only what lies between these times of each gap.
    pub fn clip_gaps(&mut self, from: i64, to: i64) {
        let gaps = self.gaps();
        self.remove_comments(GAP_COMMENT);
        gaps.into_iter().for_each(|gap| self.add_gap(gap.from.max(from), gap.to.min(to)));
    }

    pub fn loss(&self, column: usize) -> Loss {
        let is_lost = self.lost_stacks();
        let rows = self.column_rows(column).filter(|(sample, _)| is_lost[sample.stack.index()]);
        let lost = rows.fold(0, |sum: i64, (_, value)| sum.saturating_add(value.saturating_abs()));
        Loss { lost, gaps: self.gaps() }
    }

    /// For each stack, whether it stands for lost samples. The frame tells, since folded text has
    /// no labels.
    pub fn lost_stacks(&self) -> Vec<bool> {
        let locations = self.locations.iter();
        let is_lost: Vec<_> = locations.map(|(id, _)| self.lost_frame(&[id]).is_some()).collect();
        let leaves = self.stacks.iter().map(|(_, stack)| stack.first());
        leaves.map(|leaf| leaf.is_some_and(|leaf| is_lost[leaf.index()])).collect()
    }

    /// For each stack, whether it stands for lost samples that may not belong to the profile.
    pub fn unattributed_stacks(&self) -> Vec<bool> {
        let frames = self.stacks.iter().map(|(_, stack)| self.lost_frame(stack));
        frames.map(|name| name.is_some_and(is_unattributed_frame)).collect()
    }

    fn lost_frame(&self, stack: &[LocationId]) -> Option<&str> {
        let name = self.functions[self.lines_of(*stack.first()?).first()?.function].name;
        let is_lost = self.strings.bytes(name).starts_with(LOST_FRAME_PREFIX.as_bytes());
        is_lost.then(|| &self.strings[name])
    }

    /// Renames the frame of the lost samples in these rows, to say that they may not belong.
    pub(super) fn mark_unattributed(&mut self, rows: impl IntoIterator<Item = usize>) {
        let mut marked = foldhash::HashMap::<StackId, StackId>::default();
        for row in rows {
            let stack = self.samples[row].stack;
            let Some(name) = self.lost_frame(&self.stacks[stack]) else { continue };
            if !is_unattributed_frame(name) {
                let name = format!("{}{UNATTRIBUTED}", name.trim_end_matches(']'));
                self.samples[row].stack = *marked.entry(stack).or_insert_with(|| {
                    let frame = self.named_location(&name);
                    self.stacks.intern(&[frame])
                });
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gaps_are_joined_where_they_overlap_and_clipped_to_a_range() {
        let mut profile = Profile::default();
        for (from, to) in [(50, 60), (10, 20), (15, 30), (16, 17), (9, 9), (8, 2)] {
            profile.add_gap(from, to);
        }
        assert_eq!(profile.gaps(), [Gap { from: 10, to: 30 }, Gap { from: 50, to: 60 }]);
        profile.clip_gaps(25, 50);
        assert_eq!(profile.gaps(), [Gap { from: 25, to: 30 }]);
    }
}
