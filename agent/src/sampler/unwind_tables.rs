//! The tables that the kernel's walker reads. They are plain shared memory, so tests and the oracle can have
//! them without a kernel.

mod reader;

pub use self::reader::TableReader;
use super::extra_tables::ExtraTables;
use super::process_tables::ProcessTables;
use super::rule_pool::RulePool;
use super::shared::Shared;

pub struct UnwindTables {
    pub processes: ProcessTables,
    pub rules: RulePool,
    pub extra: ExtraTables,
}

pub(super) const TABLE_MAPS: [&str; 8] =
    ["PROCESSES", "RANGES", "BLOCKS", "ROWS", "LONG_RULES", "GUESSES", "OTHER_STACKS", "JVMS"];
pub(super) type TableMaps = [Shared; TABLE_MAPS.len()];

impl UnwindTables {
    pub(super) fn new(
        [slots, ranges, blocks, rows, extra @ .., jvms]: TableMaps,
        max_blocks: usize,
        seed: u64,
    ) -> Self {
        Self {
            processes: ProcessTables::new(slots, ranges, jvms),
            rules: RulePool::new(blocks, rows, max_blocks),
            extra: ExtraTables::new(extra, seed),
        }
    }
}

#[cfg(test)]
mod tests;
