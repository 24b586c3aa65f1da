//! What reports ask of waits.

use crate::profile::contract::idle;
use crate::profile::contract::sample_type::{OFF_CPU, WAITS};
use crate::profile::{FrameKind, Id, LocationId, Profile, StackId, label};

impl Profile {
    /// Whether the column measures waits, which the label `idle` and wakers describe.
    pub fn measures_waits(&self, column: usize) -> bool {
        [OFF_CPU, WAITS].contains(&self.type_of(column))
    }

    /// For each set of labels, whether it is that of a wait for work.
    pub fn idle_labels(&self) -> Vec<bool> {
        let is_idle = |(id, _)| self.label_values(id, label::IDLE).any(|value| value == idle::YES);
        self.labels.iter().map(is_idle).collect()
    }

    /// The time of the waits that are known to hold work up. None if it measures no waits.
    pub fn time_holding_up(&self) -> Option<i64> {
        let holds_up = |(id, _)| self.label_values(id, label::IDLE).any(|value| value == idle::NO);
        let rows = self.column_rows(self.column(OFF_CPU.0)?);
        let holds_up: Vec<_> = self.labels.iter().map(holds_up).collect();
        let rows = rows.filter(|(sample, _)| holds_up[sample.labels.index()]);
        Some(rows.fold(0, |sum, (_, nanos)| nanos.saturating_add(sum)))
    }

    /// Without the kernel's frames, in which all waits look alike, unless it has no others.
    pub fn user_stack(&self, stack: StackId) -> &[LocationId] {
        let stack = &self.stacks[stack];
        &stack[stack.iter().position(|&id| self.frame_kind(id) != FrameKind::Kernel).unwrap_or(0)..]
    }
}
