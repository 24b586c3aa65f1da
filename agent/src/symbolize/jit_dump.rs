//! Names of generated code, from a JIT compiler's dump.

use std::rc::Rc;

use foldhash::HashMap;

use crate::budget::MemoryBudget;
use crate::limits::binaries::MAX_JIT_RECORDS;
use crate::process::{JitDump, MapVersion};

/// The code that lay at each of some addresses, in the order of the dump.
#[derive(Default)]
pub struct JitNames {
    /// Each with its time, if that is known, and its index.
    by_address: Vec<Vec<(Option<u64>, u64)>>,
    names: HashMap<u64, Rc<str>>,
    pub is_incomplete: bool,
}

impl JitNames {
    /// `addresses` are sorted. What was logged after `until` is left out.
    pub fn read(dump: &JitDump, until: u64, addresses: &[u64], memory: &MemoryBudget) -> Self {
        let mut found = Self { by_address: vec![Vec::new(); addresses.len()], ..Self::default() };
        found.is_incomplete = found.scan(dump, until, addresses, memory).is_none();
        found
    }

    fn scan(
        &mut self,
        dump: &JitDump,
        until: u64,
        addresses: &[u64],
        memory: &MemoryBudget,
    ) -> Option<()> {
        // A compiler may keep all of it in a buffer until it exits.
        let Ok(mut records) = dump.records(None) else { return Some(()) };
        let (mut steps, mut moved) = (MAX_JIT_RECORDS, foldhash::HashSet::default());
        while let Some(code) = records.next_code(&mut steps).filter(|it| it.time <= Some(until)) {
            let first = addresses.partition_point(|&address| address < code.addresses.start);
            let count = addresses[first..].partition_point(|&address| address < code.addresses.end);
            if count == 0 {
                continue;
            }
            memory.take(24 * count + code.name.as_ref().map_or(0, Vec::len))?;
            match &code.name {
                Some(name) => {
                    drop(self.names.insert(code.index, String::from_utf8_lossy(name).into()))
                }
                None => drop(moved.insert(code.index)),
            }
            self.by_address[first..first + count]
                .iter_mut()
                .for_each(|it| it.push((code.time, code.index)));
        }
        let mut records = dump.records(None).ok()?;
        while !moved.is_empty()
            && let Some(code) = records.next_code(&mut steps)
        {
            if let Some(name) = code.name.filter(|_| moved.remove(&code.index)) {
                memory.take(name.len())?;
                self.names.insert(code.index, String::from_utf8_lossy(&name).into());
            }
        }
        (steps > 0).then_some(())
    }

    /// The names that the address at this position may have had, and whether one of them surely
    /// replaced all that came before this dump.
    pub fn at(
        &self,
        position: usize,
        version: &MapVersion,
    ) -> (impl Iterator<Item = &Rc<str>>, bool) {
        let (all, times) = (&self.by_address[position], version.times());
        let settled = all.iter().rposition(|(time, _)| time.is_some_and(|it| it < times.start));
        let since = &all[settled.unwrap_or(0)..];
        let in_time = since.iter().filter(move |(time, _)| time.is_none_or(|it| it < times.end));
        (in_time.filter_map(|(_, index)| self.names.get(index)), settled.is_some())
    }
}
