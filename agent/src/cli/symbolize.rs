//! `rootward symbolize`, and the flags that say where debug files are.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::input::read_file;
use super::output::OutputArgs;
use super::progress::while_naming;
use crate::symbolize::{Options, Symbolizer};

/// For every subcommand that names frames.
#[derive(clap::Args, Clone, Debug, Default)]
pub struct SymbolArgs {
    /// Look for debug files in this folder too, by build id (repeatable)
    #[arg(long = "debug-dir", value_name = "DIR", value_hint = clap::ValueHint::DirPath, value_parser = folder)]
    debug_dirs: Vec<PathBuf>,
    /// The longest wait for the servers of DEBUGINFOD_URLS
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = humantime::parse_duration)]
    debuginfod_timeout: Duration,
}

impl SymbolArgs {
    pub fn options(&self) -> Options {
        Options::new(self.debug_dirs.clone(), self.debuginfod_timeout)
    }
}

fn folder(path: &str) -> Result<PathBuf> {
    ensure!(std::fs::metadata(path)?.is_dir(), "it is not a folder");
    Ok(path.into())
}

#[derive(clap::Args)]
#[command(mut_arg("paths", |output| output.required(true)))]
pub struct Args {
    /// A pprof profile whose mappings have build ids
    #[arg(value_hint = clap::ValueHint::FilePath)]
    file: PathBuf,
    #[command(flatten)]
    symbols: SymbolArgs,
    #[command(flatten)]
    output: OutputArgs,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let outputs = args.output.create()?;
    let mut profile = read_file(&args.file, Some(&args.symbols.options()))?;
    ensure!(
        profile.mappings.len() > 0 || profile.samples.is_empty(),
        "{} has no addresses to name: give a pprof profile, as `record -o FILE.pb.gz` writes",
        args.file.display()
    );
    let renaming = while_naming(|progress| {
        Symbolizer::new(args.symbols.options()).improve(&mut profile, progress)
    });
    let advice = renaming.naming.advice(&profile).unwrap_or_default();
    // This leaves out the names that were replaced.
    profile = profile.select(0..profile.samples.len());
    outputs.into_iter().try_for_each(|output| output.write(&profile))?;
    let (improved, lacking) = (renaming.improved, renaming.lacking);
    eprint!(
        "Found more about {improved} of the {lacking} addresses that had no source line.\n{advice}"
    );
    Ok(ExitCode::SUCCESS)
}
