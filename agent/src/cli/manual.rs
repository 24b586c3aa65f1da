//! `rootward manual`: man pages and shell completions, made from the same text as `--help`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Command, CommandFactory};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    part: Part,
}

#[derive(clap::Subcommand)]
enum Part {
    /// Write a man page for each subcommand into a folder
    Pages { folder: PathBuf },
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

pub fn run(args: Args) -> Result<ExitCode> {
    let command = super::Command::command();
    match args.part {
        Part::Pages { folder } => clap_mangen::generate_to(command, &folder)
            .with_context(|| format!("cannot write the man pages in {}", folder.display()))?,
        Part::Completions { shell } => {
            // The generator panics when its writer fails, as a closed pipe does.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut without_hidden(&command), "rootward", &mut script);
            io::stdout().write_all(&script)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// The generators offer hidden subcommands and flags too, and clap cannot remove one.
fn without_hidden(command: &Command) -> Command {
    let subcommands = command.get_subcommands().filter(|it| !it.is_hide_set());
    Command::new(&*command.get_name().to_owned().leak())
        .about(command.get_about().cloned().unwrap_or_default())
        .version(command.get_version().map(|version| &*version.to_owned().leak()))
        .args(command.get_arguments().filter(|it| !it.is_hide_set()).cloned())
        .groups(command.get_groups().filter(|group| group.get_id() == "target").cloned())
        .subcommands(subcommands.map(without_hidden))
}
