//! The agent's side of the kernel: loading the programs, reading what they send, and writing the
//! tables that they walk stacks with.

mod btf;
mod clocks;
mod fitness;
mod kernel_names;
mod process_tables;
mod programs;
mod record;
mod rule_pool;
mod shared;
mod side_band;

pub use clocks::{Clocks, now};
pub use fitness::{CHECKS, Unfit, require_fit_host};
pub use process_tables::ProcessTables;
pub use programs::{Loaded, Marks, Plan, Programs, Scope};
pub use record::Record;
pub use rule_pool::RulePool;
