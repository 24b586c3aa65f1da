//! Addresses to inlined frames: DWARF, symbol tables, Go and JIT code.

mod answers;
mod budget;
mod cache;
mod debuginfod;
mod demangle;
mod dwarf;
mod effort;
mod naming;
mod options;
mod perf_map;
mod plt;
mod resolve;
mod stored;
mod symbolizer;
mod symbols;
#[cfg(test)]
mod tests;

pub use naming::Naming;
pub use options::{Options, Server};
pub use symbolizer::{Source, Symbolizer};
