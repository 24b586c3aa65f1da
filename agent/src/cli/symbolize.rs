//! `rootward symbolize`.

use std::path::PathBuf;
use std::process::ExitCode;

use crate::symbolize::Options;

/// For every subcommand that names frames.
#[derive(clap::Args, Clone, Debug, Default)]
pub struct SymbolArgs {
    /// Look for debug files in this folder too, by build id (repeatable)
    #[arg(long = "debug-dir", value_name = "DIR", value_hint = clap::ValueHint::DirPath)]
    debug_dirs: Vec<PathBuf>,
}

impl SymbolArgs {
    pub fn options(&self) -> Options {
        Options { debug_dirs: self.debug_dirs.clone() }
    }
}

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_args: Args) -> anyhow::Result<ExitCode> {
    anyhow::bail!("`symbolize` is not built yet")
}
