//! What was mapped where and when, and where each process belongs.

mod cgroups;
mod change;
mod container;
mod data_files;
mod jit_dump;
mod loader;
mod locate;
mod mappings;
mod memory;
mod modules;
mod moved_text;
mod otel_context;
mod perf_map;
mod proc;
pub mod resident;
mod state;
mod system;
mod table;

pub use cgroups::members_of_cgroup;
pub use change::{Change, MappedFile};
pub use container::Placement;
pub use data_files::DataFiles;
pub use jit_dump::{JitDump, JitDumpIndex};
pub use mappings::Mapping;
pub use memory::LiveMemory;
pub use modules::{Code, Module};
#[cfg(test)]
pub use perf_map::Prefix;
pub use perf_map::{MapVersion, PerfMapFile, PerfMaps};
pub use proc::{ProcFs, descendants, live_threads};
pub use state::{AddressSpace, Process, ProcessInfo};
pub use system::{Identity, Status, System};
pub use table::ProcessTable;
