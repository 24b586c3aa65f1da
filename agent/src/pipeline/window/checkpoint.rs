//! Copying what an open window has gained since its last checkpoint.

use std::hash::Hash;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexMap;

use super::builder::{Row, Waker, WindowBuilder};
use super::time_log::Entry;
use crate::pipeline::weight::Weight;
use crate::profile::StackId;

pub(super) type Weights<K> = IndexMap<K, Weight, RandomState>;

/// What a table of weights has gained since it was last asked. Until then that is the whole table,
/// so a window without checkpoints pays nothing.
pub(super) struct Recent<K>(Option<Weights<K>>);

impl<K> Default for Recent<K> {
    fn default() -> Self {
        Self(None)
    }
}

impl<K: Copy + Eq + Hash> Recent<K> {
    pub fn is_tracking(&self) -> bool {
        self.0.is_some()
    }

    pub fn add(&mut self, key: K, weight: Weight) {
        if let Some(recent) = &mut self.0 {
            *recent.entry(key).or_default() += weight;
        }
    }

    pub fn retain(&mut self, keep: impl Fn(&K) -> bool) {
        self.0.iter_mut().for_each(|recent| recent.retain(|key, _| keep(key)));
    }

    pub fn take(&mut self, whole: &Weights<K>) -> Weights<K> {
        self.0.replace(Weights::default()).unwrap_or_else(|| whole.clone())
    }
}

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
