//! The agent's side of the kernel: loading the programs, reading what they send, and writing the
//! tables that they walk stacks with.

mod btf;
mod kernel_names;
mod perf_events;
mod preflight;
mod process_tables;
mod programs;
mod record;
mod rule_pool;
mod shared;
mod side_band;

pub use perf_events::{PerfEvents, now};
pub use preflight::{CHECKS, UnsupportedHost, require_supported_host};
pub use process_tables::ProcessTables;
pub use programs::{Loaded, Plan, Programs, Scope, TargetPids};
pub use record::Record;
pub use rule_pool::RulePool;
