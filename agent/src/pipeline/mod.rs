//! The one pipeline, from the kernel's records to a symbolized window.

mod batching;
mod dropped;
mod event_loop;
mod filter;
mod handle;
mod idle;
mod labels;
mod memory;
mod off_cpu;
mod options;
mod perf_data;
mod probes;
mod processor;
pub mod replay;
mod runtimes;
mod sampling_thread;
mod stats;
mod table_loader;
mod targets;
#[cfg(test)]
mod tests;
mod unwinder;
mod wait;
mod wakers;
mod weight;
mod window;

pub use filter::{Filter, Rule};
pub use handle::Pipeline;
pub use options::{Options, Overhead, Target, Tuning};
pub use perf_data::{Replayed, read_perf_data};
#[cfg(any(test, fuzzing))]
pub use probes::fuzz::go_heap as fuzz_go_heap;
pub use sampling_thread::trial;
pub use stats::SampleStats;
pub use targets::open_cgroups;
pub use window::{RawWindow, ThreadState, Window};

pub use crate::sampler::UnsupportedHost;
