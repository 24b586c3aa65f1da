//! What a table of weights has gained since the last checkpoint.

use std::hash::Hash;

use foldhash::fast::RandomState;
use indexmap::IndexMap;

use crate::pipeline::weight::Weight;

pub(super) type Weights<K> = IndexMap<K, Weight, RandomState>;

/// Until it is first asked, that is the whole table, so a window without checkpoints pays nothing.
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
