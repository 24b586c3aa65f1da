//! The interpreters of the matrix, and `cargo xtask runtime-tables`, which reads their headers.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::builder::PossibleValuesParser;
use xshell::{Shell, cmd};

use crate::workspace::shell;
use crate::{scripts, setup};

/// A `t` marks a free-threaded build.
const PYTHONS: &[&str] =
    &["3.8", "3.9", "3.10", "3.11", "3.12", "3.13", "3.13t", "3.14", "3.14t", "3.15", "3.15t"];
/// conda-forge has no such build, so it has a row in the table and none in the matrix.
const UNTESTED_PYTHON: &str = "3.15t";
const JDKS: &[&str] = &["8", "11", "21", "23", "25"];

type Table = fn(&Shell) -> Result<String>;

const TABLES: &[(&str, Table)] = &[
    ("python", python_table),
    ("ruby", scripts::ruby_table),
    ("php", scripts::php_table),
    ("perl", scripts::perl_table),
];

#[derive(clap::Args)]
pub struct Args {
    /// Change nothing, and fail if a committed table is not what the headers give
    #[arg(long)]
    pub check: bool,
    /// The runtimes whose tables to write [default: all]
    #[arg(value_parser = PossibleValuesParser::new(TABLES.iter().map(|(name, _)| name)))]
    pub runtimes: Vec<String>,
}

pub fn run(args: Args) -> Result<()> {
    let shell = shell()?;
    let is_chosen =
        |name: &str| args.runtimes.is_empty() || args.runtimes.iter().any(|it| it == name);
    for (name, table) in TABLES.iter().filter(|(name, _)| is_chosen(name)) {
        let (path, table) = (format!("agent/src/runtime/{name}/offsets.txt"), table(&shell)?);
        if args.check {
            let is_current = shell.read_file(&path)? == table;
            ensure!(is_current, "{path} is stale: run `cargo xtask runtime-tables`");
        } else {
            shell.write_file(path, table)?;
        }
    }
    Ok(())
}

fn python_table(shell: &Shell) -> Result<String> {
    let row = |version: &&str| {
        // The two builds have the same headers, but for one macro.
        let number = version.trim_end_matches('t');
        let flags = (number != *version).then_some("-DPy_GIL_DISABLED=1");
        let headers = python_prefix(number)?.join(format!("include/python{number}"));
        let folders = ["", "internal", "internal/mimalloc"].map(|folder| headers.join(folder));
        table_row(shell, "python", &folders, flags.as_slice())
    };
    PYTHONS.iter().map(row).collect()
}

pub fn pythons() -> Result<Vec<PathBuf>> {
    let program = |version: &&str| Ok(python_prefix(version)?.join(format!("bin/python{version}")));
    PYTHONS.iter().filter(|&&version| version != UNTESTED_PYTHON).map(program).collect()
}

pub fn javas() -> Result<Vec<PathBuf>> {
    let program = |version: &&str| Ok(setup::conda_package("openjdk", version)?.join("bin/java"));
    JDKS.iter().map(program).collect()
}

fn python_prefix(version: &str) -> Result<PathBuf> {
    let number = version.trim_end_matches('t');
    let abi = format!("python_abi=*=*_cp{}", version.replace('.', ""));
    let packages = [format!("python={number}"), abi];
    setup::conda_environment(&format!("python-{version}"), &packages)
}

/// What `xtask/offsets/RUNTIME.c` prints when it is compiled with these headers.
pub fn table_row(
    shell: &Shell,
    runtime: &str,
    headers: &[impl AsRef<Path>],
    flags: &[&str],
) -> Result<String> {
    let folder = shell.create_temp_dir()?;
    let program = folder.path().join("offsets");
    let mut compile =
        cmd!(shell, "gcc -Wall -Wextra -Werror {flags...} xtask/offsets/{runtime}.c -o {program}");
    for folder in headers {
        compile = compile.arg("-isystem").arg(folder.as_ref());
    }
    compile.quiet().run()?;
    Ok(shell.cmd(program).read()? + "\n")
}
