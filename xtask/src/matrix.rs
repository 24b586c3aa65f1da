//! `cargo xtask matrix`: every version of what CI tries one version of.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::builder::PossibleValuesParser;
use rootward_tests::{MATRIX_VARIABLE, interpreters_variable};
use xshell::cmd;

use crate::workspace::{shell, target_dir};
use crate::{runtimes, scripts, setup, systemd_guest, test, vm};

pub const COLLECTOR_SOURCE: &str = "xtask/peers/otelcol";

type Row = fn() -> Result<()>;

/// A runtime adds its row here: the packages of its other versions, and the tests that go through
/// them with `rootward_tests::variants`.
const ROWS: &[(&str, Row)] = &[
    ("toolchains", || all_variants(&[], "names", "toolchains::")),
    ("python", || all_interpreters("python", &runtimes::pythons()?)),
    ("jvm", || all_jvms(&runtimes::javas()?)),
    ("node", all_nodes),
    ("ruby", || all_interpreters("ruby", &scripts::rubies()?)),
    ("php", || all_interpreters("php", &scripts::phps()?)),
    ("perl", || all_interpreters("perl", &scripts::perls()?)),
    ("go", || all_variants(&[], "names", "go::other_versions")),
    ("kubernetes", kubernetes),
    ("containers", systemd_guest::containers),
    ("collector", collector),
    ("go-labels", || all_variants(&[], "fleet", "host_go_")),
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
    runtimes::run(runtimes::Args { check: true, runtimes: vec![runtime.into()] })?;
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

/// V8 publishes its own layout, so there is no table to check.
fn all_nodes() -> Result<()> {
    let program = |major| {
        let packages = [format!("nodejs={major}")];
        Ok(setup::conda_environment(&format!("node-{major}"), &packages)?.join("bin/node"))
    };
    let programs = [22, 24, 25, 26].into_iter().map(program).collect::<Result<Vec<_>>>()?;
    let shell = shell()?;
    shell.set_var(interpreters_variable("node"), std::env::join_paths(programs)?);
    test::run_in(
        &shell,
        test::Args { suite: Some("runtimes".into()), names: vec!["node::".into()] },
    )
}

/// `packages` are those beyond what `cargo xtask test` installs.
fn all_variants(packages: &[&str], suite: &str, tests: &str) -> Result<()> {
    setup::debian_packages(packages)?;
    let shell = shell()?;
    shell.set_var(MATRIX_VARIABLE, "1");
    test::run_in(&shell, test::Args { suite: Some(suite.into()), names: vec![tests.into()] })
}

fn kubernetes() -> Result<()> {
    let packages =
        ["kubernetes-server=1.34", "kubernetes-client=1.34", "kubernetes-helm=4.2", "etcd"];
    let programs =
        setup::conda_environment("kubernetes-1.34", &packages.map(String::from))?.join("bin");
    with_real_peer("ROOTWARD_TEST_KUBERNETES", &programs, "cluster::")
}

fn collector() -> Result<()> {
    setup::program_or_package("go", "golang-go")?;
    let (shell, program) = (shell()?, target_dir().join("otelcol"));
    shell.change_dir(COLLECTOR_SOURCE);
    cmd!(shell, "go vet").run()?;
    cmd!(shell, "go build -o {program}").run()?;
    with_real_peer("ROOTWARD_TEST_OTELCOL", &program, "real::opentelemetry_collector")
}

/// Those of the suite `push` that start a program, which they find through `variable`.
fn with_real_peer(variable: &str, path: &Path, tests: &str) -> Result<()> {
    let shell = shell()?;
    shell.set_var(variable, path);
    let names = vec![tests.into(), "--ignored".into()];
    test::run_in(&shell, test::Args { suite: Some("push".into()), names })
}
