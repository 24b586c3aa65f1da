//! The tables that the kernel's walker reads. They are plain shared memory, so tests can have them
//! without a kernel.

use super::process_tables::ProcessTables;
use super::rule_pool::RulePool;
use super::shared::Shared;

pub struct UnwindTables {
    pub processes: ProcessTables,
    pub rules: RulePool,
}

/// The maps `PROCESSES`, `RANGES`, `BLOCKS` and `ROWS`.
pub(super) type TableMaps = [Shared; 4];

impl UnwindTables {
    pub(super) fn new([slots, ranges, blocks, rows]: TableMaps, max_blocks: usize) -> Self {
        Self {
            processes: ProcessTables::new(slots, ranges),
            rules: RulePool::new(blocks, rows, max_blocks),
        }
    }
}

#[cfg(test)]
pub mod reader;
#[cfg(test)]
mod tests;
