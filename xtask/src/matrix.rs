//! `cargo xtask matrix`: every version of what CI tries one version of.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::builder::PossibleValuesParser;
use rootward_tests::{MATRIX_VARIABLE, interpreters_variable};

use crate::workspace::shell;
use crate::{runtimes, setup, test, vm};

type Row = fn() -> Result<()>;

/// A runtime adds its row here: the packages of its other versions, and the tests that go through
/// them with `rootward_tests::variants`.
const ROWS: &[(&str, Row)] = &[
    ("toolchains", || all_variants(&[], "names", "toolchains::")),
    ("python", || all_interpreters("python", &runtimes::pythons()?)),
    ("jvm", || all_jvms(&runtimes::javas()?)),
    ("go", || all_variants(&[], "names", "go::other_versions")),
    ("kernels", || vm::run(vm::Args::default())),
];

#[derive(clap::Args)]
pub struct Args {
    /// The rows to run [default: all]
    #[arg(value_parser = PossibleValuesParser::new(ROWS.iter().map(|(name, _)| name)))]
    rows: Vec<String>,
}

pub fn run(args: Args) -> Result<()> {
    let mut failed = Vec::new();
    for (name, row) in ROWS {
        if (args.rows.is_empty() || args.rows.iter().any(|chosen| chosen == name))
            && let Err(error) = row()
        {
            eprintln!("{name}: {error:#}");
            failed.push(*name);
        }
    }
    ensure!(failed.is_empty(), "these rows failed: {}", failed.join(", "));
    Ok(())
}

fn all_interpreters(runtime: &str, programs: &[PathBuf]) -> Result<()> {
    runtimes::run(runtimes::Args { check: true })?;
    let shell = shell()?;
    shell.set_var(interpreters_variable(runtime), std::env::join_paths(programs)?);
    test::run_in(&shell, test::Args { suite: Some("runtimes".into()), names: vec![runtime.into()] })
}

/// A JVM publishes its layouts, so there is no table to check.
fn all_jvms(programs: &[PathBuf]) -> Result<()> {
    let shell = shell()?;
    shell.set_var(MATRIX_VARIABLE, "1");
    shell.set_var(interpreters_variable("jvm"), std::env::join_paths(programs)?);
    test::run_in(&shell, test::Args { suite: Some("runtimes".into()), names: vec!["jvm::".into()] })
}

/// `packages` are those beyond what `cargo xtask test` installs.
fn all_variants(packages: &[&str], suite: &str, tests: &str) -> Result<()> {
    setup::debian_packages(packages)?;
    let shell = shell()?;
    shell.set_var(MATRIX_VARIABLE, "1");
    test::run_in(&shell, test::Args { suite: Some(suite.into()), names: vec![tests.into()] })
}
