//! The agent's side of the kernel: loading the programs, reading what they send, and writing the
//! tables that they walk stacks with. Nothing outside this folder touches eBPF or perf events.

mod btf;
mod counters;
mod cpu_counters;
mod extra_tables;
mod kernel_names;
mod live;
mod object;
mod on_demand;
mod perf_events;
mod perf_link;
mod pid_map;
mod preflight;
mod probe_programs;
mod process_tables;
mod programs;
mod record;
mod rule_pool;
mod runtime_tables;
mod shared;
mod side_band;
mod sizes;
mod source;
mod unwind_tables;
mod uprobes;

pub use live::{LiveKernel, RingBuffer, Sampler};
pub use on_demand::OnDemand;
pub use perf_events::online_cpus;
pub use perf_link::PerfLink;
pub use pid_map::PidMap;
pub use preflight::{CHECKS, UnsupportedHost, require_supported_host};
pub use probe_programs::ProbePlan;
pub use programs::{Plan, Scope, TargetPids};
pub use record::{Payload, Record};
pub use runtime_tables::RuntimeTables;
pub use source::{Kernel, LostSamples, Records};
pub use unwind_tables::{TableReader, UnwindTables};
pub use uprobes::{Handler, Uprobe, Uprobes};
