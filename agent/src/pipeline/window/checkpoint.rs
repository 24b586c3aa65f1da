//! Copying what an open window has gained since its last checkpoint.

use std::hash::Hash;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexMap;

use super::builder::{Row, WindowBuilder};
use crate::pipeline::weight::Weight;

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
    pub(super) fn copy_rows(&self, rows: impl IntoIterator<Item = (Row, Weight)>) -> Self {
        let (mut copy, mut locations) = (Self::default(), HashMap::default());
        for (row, weight) in rows {
            let location = |&id| {
                *locations
                    .entry(id)
                    .or_insert_with(|| copy.locations.copy_from(&self.locations, id))
            };
            let stack: Vec<_> = self.stacks[row.stack].iter().map(location).collect();
            let context =
                copy.begin_sample(self.contexts[row.context as usize].clone(), weight).context;
            let row = Row { stack: copy.stacks.intern(&stack), context, ..row };
            *copy.rows.entry(row).or_default() += weight;
            copy.stats.taken += weight.samples;
        }
        copy
    }
}
