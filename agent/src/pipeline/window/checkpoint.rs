//! Copying what an open window has gained since its last checkpoint.

use foldhash::HashMap;

use super::builder::{Row, Waker, WindowBuilder};
use super::time_log::Entry;
use crate::pipeline::weight::Weight;
use crate::profile::StackId;

impl WindowBuilder {
    /// A window of just these rows of this one, with only the table entries that they use.
    pub(super) fn copy_rows(
        &self,
        rows: impl IntoIterator<Item = (Row, Weight)>,
        times: impl IntoIterator<Item = (Row, Entry)>,
    ) -> Self {
        let (mut copy, mut locations) = (Self::default(), HashMap::default());
        let mut copy_thread = |copy: &mut Self, stack: StackId, context: u32| {
            let location = |&id| {
                *locations
                    .entry(id)
                    .or_insert_with(|| copy.locations.copy_from(&self.locations, id))
            };
            let stack: Vec<_> = self.stacks[stack].iter().map(location).collect();
            let context = self.contexts[context as usize].clone();
            (copy.stacks.intern(&stack), copy.begin_sample(context, Weight::default()).context)
        };
        let mut positions = HashMap::default();
        for (row, weight) in rows {
            let (stack, context) = copy_thread(&mut copy, row.stack, row.context);
            let waker = self.waker_of(&row).map(|waker| {
                let (stack, context) = copy_thread(&mut copy, waker.stack, waker.context);
                Waker { stack, context, ..waker }
            });
            let entry = copy.rows.entry(Row { stack, context, waker, ..row });
            positions.insert(row, entry.index() as u32);
            *entry.or_default() += weight;
            copy.stats.taken += weight.samples;
        }
        for (row, entry) in times {
            positions
                .get(&row)
                .into_iter()
                .for_each(|&row| copy.times.push(Entry { row, ..entry }));
        }
        copy
    }
}
