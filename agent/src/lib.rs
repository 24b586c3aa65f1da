//! Rootward, an eBPF profiler for native and interpreted programs on x86-64 Linux.
//!
//! The product is the `rootward` command; [`run`] is this library's whole public interface.

mod arch;
mod atomic_file;
mod binary;
mod budget;
mod cli;
mod clock;
mod format;

#[cfg(any(test, fuzzing))]
mod fuzz;
mod inherited;
mod kubernetes;
mod limits;
mod pipeline;
mod preload;
mod process;
mod profile;
mod repair;
mod report;
mod rights;
mod runtime;
mod sampler;
mod service;
mod ship;
mod sudo_user;
mod symbolize;
mod text;
mod text_file;
mod tls;
mod trace;
mod unwind;
mod unwind_info;

pub use cli::run;

/// For this repository's benchmarks and its oracle. Anything here may change in any release.
#[doc(hidden)]
pub mod internals {
    pub use crate::format::pprof::{decode, encode};
    pub use crate::pipeline::replay::{Thread, Walk, Walkers};
    pub use crate::repair::repair;
}

/// Property tests try the same cases on every run.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config {
        cases,
        rng_seed,
        failure_persistence: None,
        ..Default::default()
    }
}
