//! What reading an untrusted file may cost, in memory and in CPU time.

mod cgroup;
mod memory;
mod time;

pub use cgroup::memory_limit;
pub use memory::{MemoryBudget, return_freed_memory};
pub use time::{TimeBudget, thread_time};
