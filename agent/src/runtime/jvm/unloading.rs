//! Whether a JVM has unloaded classes since a sample. Others then soon take their addresses, so what
//! is read afterwards may be of those.

use super::structs::Structs;
use crate::clock;
use crate::limits::runtimes::MAX_JVM_TABLE_ROWS;
use crate::unwind::LiveJvm;

const COUNTER_NAME: &[u8] = b"java.cls.unloadedClasses\0";

pub struct Unloading {
    /// The address of a count that rises before any class is freed.
    counter: u64,
    count: Option<u64>,
    unchanged_since: u64,
}

impl Unloading {
    /// None while the JVM is not ready.
    pub fn new(structs: &Structs, vm: &mut LiveJvm) -> Option<Self> {
        // With `-XX:-UsePerfData`, any collection has to count as one that unloads.
        let counter = performance_counter(structs, vm).or_else(|| {
            let heap = structs.static_word("Universe::_collectedHeap", vm)?;
            heap.checked_add(structs.get("CollectedHeap::_total_collections")?)
        })?;
        Some(Self { counter, count: vm.number(counter, 0, 4), unchanged_since: 0 })
    }

    /// To be asked after the reading. A process that has just gone has unloaded no more.
    pub fn may_have_come_after(&mut self, time: u64, vm: &mut LiveJvm) -> bool {
        let count = vm.number(self.counter, 0, 4);
        if count.is_some() && count != self.count {
            (self.count, self.unchanged_since) = (count, clock::now());
        }
        self.unchanged_since > time
    }
}

/// One of those that `jstat` shows.
fn performance_counter(structs: &Structs, vm: &mut LiveJvm) -> Option<u64> {
    let start = structs.static_word("PerfMemory::_start", vm)?;
    let field = |vm: &mut LiveJvm, of: u64, name: &str| vm.number(of, structs.get(name)?, 4);
    let mut entry = start.wrapping_add(field(vm, start, "PerfDataPrologue::entry_offset")?);
    for _ in 0..field(vm, start, "PerfDataPrologue::num_entries")?.min(MAX_JVM_TABLE_ROWS) {
        let name = entry.wrapping_add(field(vm, entry, "PerfDataEntry::name_offset")?);
        if vm.bytes(name, COUNTER_NAME.len())? == COUNTER_NAME {
            return Some(entry.wrapping_add(field(vm, entry, "PerfDataEntry::data_offset")?));
        }
        entry = entry.wrapping_add(field(vm, entry, "PerfDataEntry::entry_length")?);
    }
    None
}
