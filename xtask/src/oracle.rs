//! `cargo xtask oracle`: gdb's stacks of any program, beside those of both walkers.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::setup;
use crate::workspace::{as_root, shell, target_dir};

#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub struct Args {
    /// `[OPTIONS] -- COMMAND...`; `--help` lists the options
    #[arg(allow_hyphen_values = true)]
    words: Vec<OsString>,
}

/// What `rootward-oracle` prints.
#[derive(serde::Deserialize, Default)]
pub struct Counts {
    pub stacks: usize,
    pub whole: usize,
    pub completed_by_gdb: usize,
    pub agreed: usize,
    pub differing: usize,
}

pub fn build() -> Result<PathBuf> {
    setup::program_or_package("gdb", "gdb")?;
    let shell = shell()?;
    cmd!(shell, "cargo build --workspace --bin rootward-oracle").run()?;
    Ok(target_dir().join("debug/rootward-oracle"))
}

pub fn run(args: Args) -> Result<()> {
    let shell = Shell::new()?;
    let printed = as_root(&shell, [build()?]).args(&args.words).quiet().read()?;
    println!("{printed}");
    let counts: Counts = serde_json::from_str(&printed).unwrap_or_default();
    ensure!(counts.differing == 0, "{} stacks differ", counts.differing);
    Ok(())
}
