//! Benchmarks. Each returns its section of `docs/performance.md`, as Markdown.

mod agent;
mod formats;
mod reports;
mod symbols;
