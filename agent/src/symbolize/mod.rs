//! Addresses to inlined frames: DWARF, symbol tables, Go and JIT code.

mod budgets;
mod cache;
mod debuginfod;
mod demangle;
mod diagnostics;
mod dwarf;
mod file_ids;
mod jit_dump;
mod options;
mod perf_map;
mod plt;
mod read_ahead;
mod resolve;
mod stored;
mod symbol_cache;
mod symbolizer;
mod symbols;
#[cfg(test)]
mod tests;

pub use demangle::demangle;
pub use diagnostics::Naming;
pub use options::{Options, Server};
pub use symbolizer::{Source, Symbolizer};
