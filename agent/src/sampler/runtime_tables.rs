//! The tables by which the kernel finds a process's runtime. They are plain shared memory.

use std::sync::atomic::Ordering::{Relaxed, Release};

use rootward_ebpf::runtime::tables::{DESCRIPTION_SLOTS, Description, ExecutableKey, Instance};

use super::shared::Shared;

pub struct RuntimeTables {
    descriptions: Shared,
    executables: Shared,
    instances: Shared,
    cache: Shared,
    /// What the slots of `descriptions` hold. Once all are taken, they are used again in turn.
    described: Vec<Description>,
    replaced: usize,
}

impl RuntimeTables {
    /// The maps `DESCRIPTIONS`, `EXECUTABLES`, `INSTANCES` and `RUNTIME_CACHE`.
    pub(super) fn new([descriptions, executables, instances, cache]: [Shared; 4]) -> Self {
        Self { descriptions, executables, instances, cache, described: Vec::new(), replaced: 0 }
    }

    /// Returns its number.
    pub fn describe(&mut self, description: &Description) -> u32 {
        if let Some(known) = self.described.iter().position(|known| known == description) {
            return known as u32;
        }
        let mut number = self.described.len();
        if number < DESCRIPTION_SLOTS as usize {
            self.described.push(*description);
        } else {
            (number, self.replaced) = (self.replaced, (self.replaced + 1) % number);
            self.described[number] = *description;
        }
        let words: &[u64] = bytemuck::cast_slice(std::slice::from_ref(description));
        let slot = &self.descriptions.words()[number * words.len()..];
        slot.iter().zip(words).for_each(|(place, &word)| place.store(word, Relaxed));
        number as u32
    }

    pub fn set_executable(&self, key: ExecutableKey, description: u32) {
        let [first, second] =
            [0, 1].map(|way| &self.executables.words()[key.first_slot() as usize + way]);
        if key.description_in(first.load(Relaxed)).is_none() {
            second.store(first.load(Relaxed), Relaxed);
        }
        first.store(key.entry(description), Release);
    }

    pub fn set_instance(&self, process_key: u64, instance: Instance) {
        let slot = &self.instances.words()[Instance::slot(process_key) as usize];
        slot.store(instance.entry(process_key), Release);
    }

    /// The kernel then defines each function again.
    pub fn clear_cache(&self) {
        self.cache.words().iter().for_each(|word| word.store(0, Relaxed));
    }
}
