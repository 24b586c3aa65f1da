//! Benchmarks. Each returns its section of `docs/performance.md`, as Markdown under a `##` heading.

mod agent;
mod cost;
mod fleet;
mod formats;
mod jvm;
pub mod measure;
mod memory;
mod node;
mod oracle;
mod page;
mod perf_data;
mod profilers;
mod python;
mod reports;
mod sampling;
mod scripts;
mod servers;
mod symbols;
mod timeline;
mod times;
mod waits;

use std::path::Path;

use anyhow::{Context, Result, ensure};
use clap::builder::PossibleValuesParser;

use crate::workspace;

type Benchmark = fn(&Path) -> Result<String>;

/// In the order of the page.
const SECTIONS: &[(&str, Benchmark)] = &[
    ("sampling", sampling::run),
    ("cost", cost::run),
    ("oracle", oracle::run),
    ("python", python::run),
    ("jvm", jvm::run),
    ("node", node::run),
    ("scripts", scripts::run),
    ("waits", waits::run),
    ("times", times::run),
    ("memory", memory::run),
    ("agent", agent::run),
    ("fleet", fleet::run),
    ("symbols", symbols::run),
    ("formats", formats::run),
    ("perf-data", perf_data::run),
    ("reports", reports::run),
    ("timeline", timeline::run),
];

#[derive(clap::Args)]
pub struct Args {
    /// The sections to measure; the others keep their figures [default: all]
    #[arg(value_parser = PossibleValuesParser::new(SECTIONS.iter().map(|(name, _)| name)))]
    sections: Vec<String>,
    /// Only print the figures
    #[arg(long)]
    no_write: bool,
}

pub fn run(args: Args) -> Result<()> {
    let rootward = workspace::release_binary()?;
    let order: Vec<_> = SECTIONS.iter().map(|(name, _)| *name).collect();
    let mut failed = Vec::new();
    for (name, benchmark) in SECTIONS {
        if !args.sections.is_empty() && !args.sections.iter().any(|chosen| chosen == name) {
            continue;
        }
        eprintln!("Measuring: {name}");
        match benchmark(&rootward) {
            Ok(section) => {
                println!("{section}");
                if !args.no_write {
                    page::replace_section(&order, name, &section)
                        .context("cannot write docs/performance.md")?;
                }
            }
            Err(error) => {
                eprintln!("{name} failed: {error:#}");
                failed.push(*name);
            }
        }
    }
    ensure!(failed.is_empty(), "these sections were not measured: {}", failed.join(", "));
    Ok(())
}
