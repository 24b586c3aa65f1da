//! `rootward preload-path`: the library with which a service opts in to `--events alloc`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use crate::preload;

#[derive(clap::Args)]
pub struct Args {
    /// Write the library into this folder, such as that of a container's image
    #[arg(long, value_name = "FOLDER", value_hint = clap::ValueHint::DirPath)]
    dir: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let path = args.dir.as_deref().map_or_else(preload::path, preload::write_to)?;
    writeln!(io::stdout(), "{}", path.display())?;
    Ok(ExitCode::SUCCESS)
}
