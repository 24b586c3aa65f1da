//! The agent's side of the kernel: loading the programs, reading what they send, and writing the
//! tables that they walk stacks with. Nothing outside this folder touches eBPF or perf events.

mod btf;
mod counters;
mod kernel_names;
mod live;
mod perf_events;
mod preflight;
mod process_tables;
mod programs;
mod record;
mod rule_pool;
mod shared;
mod side_band;
mod source;
mod unwind_tables;

pub use live::{LiveKernel, RingBuffer, Sampler};
pub use perf_events::online_cpus;
pub use preflight::{CHECKS, UnsupportedHost, require_supported_host};
pub use programs::{Plan, Scope, TargetPids};
pub use record::{Payload, Record};
pub use source::{Kernel, LostSamples, Records};
pub use unwind_tables::UnwindTables;
