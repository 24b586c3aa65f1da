//! One address space's executable mappings.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::modules::Module;
use crate::binary::FileOffset;

#[derive(Clone, Debug)]
pub struct Mapping {
    pub start: u64,
    pub end: u64,
    pub offset: u64,
    pub module: Arc<Module>,
    /// Counts up over all processes, in the order in which we learned of their mappings.
    pub serial: u32,
    /// When it took the place of other code, or 0.
    pub replaced_at: u64,
    /// It is anonymous memory that forks share.
    pub is_shared: bool,
}

impl Mapping {
    pub fn file_offset(&self, address: u64) -> FileOffset {
        FileOffset((address - self.start).wrapping_add(self.offset))
    }

    pub fn part(&self, addresses: Range<u64>) -> Self {
        let (start, end) = (self.start.max(addresses.start), self.end.min(addresses.end));
        Self { start, end, offset: self.file_offset(start).0, ..self.clone() }
    }

    /// Serial numbers wrap, but never by half their range while a sample is queued.
    pub fn is_newer_than(&self, serial: u32, latest: u32) -> bool {
        latest.wrapping_sub(self.serial) < latest.wrapping_sub(serial)
    }

    fn is_same_code(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.module, &other.module)
            && self.is_shared == other.is_shared
            && self.start.wrapping_sub(self.offset) == other.start.wrapping_sub(other.offset)
    }
}

/// Cloning is cheap, and a clone does not see later changes.
#[derive(Clone, Debug, Default)]
pub struct Mappings(Arc<BTreeMap<u64, Mapping>>);

impl Mappings {
    pub fn find(&self, address: u64) -> Option<&Mapping> {
        self.0.range(..=address).next_back().map(|(_, found)| found).filter(|m| address < m.end)
    }

    /// The highest first.
    pub fn overlapping(&self, addresses: Range<u64>) -> impl Iterator<Item = &Mapping> {
        let below = self.0.range(..addresses.end).rev().map(|(_, mapping)| mapping);
        below.take_while(move |mapping| mapping.end > addresses.start)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Mapping> {
        self.0.values()
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&Mapping) -> bool) {
        Arc::make_mut(&mut self.0).retain(|_, mapping| keep(mapping));
    }

    /// Returns whether any address now holds other code than before.
    pub fn insert(&mut self, mut new: Mapping, time: u64) -> bool {
        if self.find(new.start).is_some_and(|old| old.end >= new.end && old.is_same_code(&new)) {
            return false;
        }
        let all = Arc::make_mut(&mut self.0);
        let touched = all.range(..=new.end).rev().take_while(|(_, old)| old.end >= new.start);
        let touched: Vec<Mapping> = touched.map(|(_, old)| old.clone()).collect();
        let (start, end, serial, mut replaces) = (new.start, new.end, new.serial, false);
        for old in touched {
            if old.is_same_code(&new) {
                // A JIT compiler makes its pages executable one by one.
                all.remove(&old.start);
                new.offset = if old.start < new.start { old.offset } else { new.offset };
                (new.start, new.end) = (new.start.min(old.start), new.end.max(old.end));
                (new.serial, new.replaced_at) = (old.serial, old.replaced_at);
            } else if old.start < end && start < old.end {
                replaces = true;
                all.remove(&old.start);
                if old.start < start {
                    all.insert(old.start, Mapping { end: start, ..old.clone() });
                }
                if end < old.end {
                    all.insert(end, Mapping { start: end, offset: old.file_offset(end).0, ..old });
                }
            }
        }
        if replaces {
            (new.serial, new.replaced_at) = (serial, time);
        }
        all.insert(new.start, new);
        replaces
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn each_address_has_the_code_that_was_mapped_there_last(
            calls in prop::collection::vec((0..24u64, 1..8u64, 0..3u64, 0..2usize), 1..12),
        ) {
            let modules = [Module::for_test(1), Module::for_test(2)];
            let (mut mappings, mut truth) = (Mappings::default(), [None; 32]);
            for (serial, (start, length, shift, module)) in calls.into_iter().enumerate() {
                let module = modules[module].clone();
                let mut changed = false;
                for address in start..start + length {
                    let code = (module.id, address + shift);
                    changed |= truth[address as usize].replace(code).is_some_and(|old| old != code);
                }
                let (end, offset, serial) = (start + length, start + shift, serial as u32);
                let mapping = Mapping { start, end, offset, module, serial, replaced_at: 0, is_shared: false };
                prop_assert_eq!(mappings.insert(mapping, 1), changed);
                prop_assert!(!changed || mappings.find(start).unwrap().serial == serial);
            }
            for (address, code) in (0..).zip(truth) {
                let found = mappings.find(address).map(|m| (m.module.id, m.file_offset(address).0));
                prop_assert_eq!(found, code);
            }
        }
    }
}
