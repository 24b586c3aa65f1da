//! From the ids that a file chose to positions in our tables.

use anyhow::{Result, anyhow, ensure};
use hashbrown::HashMap;

use crate::profile::Id;

const UNUSED: u32 = u32::MAX;

pub struct Ids {
    /// What the ids name, for messages.
    noun: &'static str,
    /// Nearly every writer counts from 1, so most look-ups are one load.
    small: Vec<u32>,
    large: HashMap<u64, u32>,
}

impl Ids {
    pub fn new(noun: &'static str, rows: usize) -> Self {
        Self { noun, small: vec![UNUSED; 2 * rows + 1], large: HashMap::new() }
    }

    pub fn insert(&mut self, id: u64, position: impl Id) -> Result<()> {
        ensure!(id != 0, "a {} has no id", self.noun);
        let slot = match self.small.get_mut(id as usize) {
            Some(slot) => slot,
            None => self.large.entry(id).or_insert(UNUSED),
        };
        ensure!(*slot == UNUSED, "two {}s have the id {id}", self.noun);
        *slot = position.index() as u32;
        Ok(())
    }

    #[inline]
    pub fn find<I: Id>(&self, id: u64) -> Option<I> {
        let position = *self.small.get(id as usize).or_else(|| self.large.get(&id))?;
        (position != UNUSED).then(|| I::at(position as usize))
    }

    #[inline]
    pub fn get<I: Id>(&self, id: u64) -> Result<I> {
        self.find(id).ok_or_else(|| self.missing(id))
    }

    #[cold]
    fn missing(&self, id: u64) -> anyhow::Error {
        anyhow!("it names {} {id}, which does not exist", self.noun)
    }
}
