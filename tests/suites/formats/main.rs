//! `rootward convert` and `rootward repair`, on real files and beside the tools that write them.

mod bad_input;
mod convert;
mod destinations;
mod repair;
mod sources;
mod stored;
mod xray;

use std::path::Path;
use std::process::Command;

use rootward_tests::rootward;

/// `rootward SUBCOMMAND INPUT -o OUTPUT`.
fn rewrite(subcommand: &str, input: &Path, output: &Path) -> Command {
    let mut command = rootward();
    command.arg(subcommand).arg(input).arg("-o").arg(output);
    command
}
