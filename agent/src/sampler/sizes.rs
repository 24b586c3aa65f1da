//! How large the kernel's tables are. Processes come long after an agent that starts with its host,
//! so the sizes follow what the host could run.

use rootward_ebpf::tables::TableSizes;

use super::perf_events::online_cpus;
use super::programs::Scope;
use crate::limits::sampling::MAX_WAITING_THREADS;

/// Most processes have far fewer, and a few have hundreds.
const RANGES_PER_SLOT: u32 = 16;
const BYTES_PER_PROCESS: u64 = 4 << 20;

#[derive(Clone, Copy)]
pub struct HostSize {
    cpus: u32,
    /// Zero where the target is a few processes, however many the host has room for.
    memory_bytes: u64,
}

impl HostSize {
    pub fn for_scope(scope: &Scope) -> Self {
        let host = rustix::system::sysinfo();
        let memory_bytes = match scope {
            Scope::TargetPids => 0,
            _ => host.totalram.saturating_mul(host.mem_unit.into()),
        };
        Self { cpus: online_cpus(), memory_bytes }
    }

    pub fn tables(self) -> TableSizes {
        let by_memory = (self.memory_bytes / BYTES_PER_PROCESS).min(1 << 14) as u32;
        let process_slots = self.per_cpu(128, 1 << 11, 1 << 15).max(by_memory.next_power_of_two());
        TableSizes {
            process_slots,
            ranges: process_slots * RANGES_PER_SLOT,
            block_slots: self.per_cpu(512, 1 << 15, 1 << 17),
            rows: self.per_cpu(8192, 1 << 20, 1 << 21),
        }
    }

    pub fn waiting_threads(self) -> u32 {
        self.per_cpu(512, *MAX_WAITING_THREADS.start(), *MAX_WAITING_THREADS.end())
    }

    fn per_cpu(self, count: u32, least: u32, most: u32) -> u32 {
        self.cpus.saturating_mul(count).clamp(least, most).next_power_of_two()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tables_grow_with_the_host_up_to_a_limit() {
        let sizes = |cpus, gib: u64| {
            let sizes = HostSize { cpus, memory_bytes: gib << 30 }.tables();
            (sizes.process_slots, sizes.block_slots, sizes.rows)
        };
        assert_eq!(sizes(2, 0), (2048, 32_768, 1 << 20));
        assert_eq!(sizes(2, 24), (8192, 32_768, 1 << 20));
        assert_eq!(sizes(96, 384), (16_384, 65_536, 1 << 20));
        assert_eq!(sizes(256, 1024), (32_768, 131_072, 1 << 21));
        assert_eq!(sizes(8192, 1 << 20), sizes(256, 1024));
    }
}
