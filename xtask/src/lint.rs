//! `cargo xtask lint`: every formatter, linter and type checker, with warnings as errors.

use std::path::Path;

use anyhow::{Result, ensure};
use clap::builder::PossibleValuesParser;
use xshell::{Shell, cmd};

use crate::workspace::shell;
use crate::{ebpf, setup};

type Check = fn(&Shell) -> Result<()>;

const CHECKS: &[(&str, Check)] = &[
    ("rustfmt", rustfmt),
    ("shellcheck", shellcheck),
    ("workloads", workloads),
    ("page", page),
    ("chart", chart),
    ("licences", licences),
    ("clippy", clippy),
    ("ebpf", |_| ebpf::clippy().and_then(|()| ebpf::check())),
];

#[derive(clap::Args)]
pub struct Args {
    /// The checks to run [default: all]
    #[arg(value_parser = PossibleValuesParser::new(CHECKS.iter().map(|(name, _)| name)))]
    checks: Vec<String>,
}

pub fn run(args: Args) -> Result<()> {
    let mut failed = Vec::new();
    for (name, check) in CHECKS {
        if (args.checks.is_empty() || args.checks.iter().any(|chosen| chosen == name))
            && let Err(error) = check(&shell()?)
        {
            eprintln!("{name}: {error:#}");
            failed.push(*name);
        }
    }
    ensure!(failed.is_empty(), "these checks failed: {}", failed.join(", "));
    Ok(())
}

fn rustfmt(shell: &Shell) -> Result<()> {
    // Cargo would pass over the workloads, which belong to no package.
    let sources = tracked(shell, &["*.rs"])?;
    Ok(cmd!(shell, "rustfmt --check --edition=2024 {sources...}").quiet().run()?)
}

fn clippy(shell: &Shell) -> Result<()> {
    let clippy = cmd!(shell, "cargo clippy --workspace --all-targets");
    Ok(clippy.args(["--", "--deny", "warnings"]).run()?)
}

fn shellcheck(shell: &Shell) -> Result<()> {
    setup::program_or_package("shellcheck", "shellcheck")?;
    let scripts =
        cmd!(shell, "git grep --files-with-matches --extended-regexp '^#!/.*sh$' -- :!*.rs :!*.md")
            .read()?;
    Ok(shell.cmd("shellcheck").args(scripts.lines()).run()?)
}

/// The programs that tests profile, each by its own language's checker.
fn workloads(shell: &Shell) -> Result<()> {
    setup::debian_packages(&["gcc", "g++"])?;
    setup::program_or_package("go", "golang-go")?;
    // `go vet` compiles the C of a Go package, which needs a header that cgo makes.
    let c_sources =
        tracked(shell, &["*.c", "*.cc", "*.cpp", ":!tests/workloads/gopher", ":!xtask/offsets"])?;
    cmd!(shell, "gcc -fsyntax-only -Wall -Wextra -Werror -Itests/workloads {c_sources...}")
        .quiet()
        .run()?;

    let ruff = setup::conda_environment("ruff-0.14", &["ruff=0.14".into()])?.join("bin/ruff");
    let scripts = tracked(shell, &["*.py"])?;
    cmd!(shell, "{ruff} check --quiet --no-cache {scripts...}").quiet().run()?;

    setup::debian_packages(&["perl", "php8.2-cli", "ruby"])?;
    for (pattern, checker) in
        [("*.rb", ["ruby", "-wc"]), ("*.php", ["php", "-l"]), ("*.pl", ["perl", "-wc"])]
    {
        for script in tracked(shell, &[pattern])? {
            let checked =
                shell.cmd(checker[0]).args([checker[1], &script]).ignore_status().output()?;
            let complaints = String::from_utf8_lossy(&checked.stderr);
            let is_clean = complaints.lines().all(|line| line.ends_with("syntax OK"));
            ensure!(checked.status.success() && is_clean, "{script}: {complaints}");
        }
    }

    let output = shell.create_temp_dir()?;
    setup::program_or_package("javac", "default-jdk-headless")?;
    let (java_sources, classes) = (tracked(shell, &["*.java"])?, output.path());
    cmd!(shell, "javac -Xlint:all -Werror -d {classes} {java_sources...}").quiet().run()?;

    for source in tracked(shell, &["tests/workloads/*.rs"])? {
        let clippy =
            cmd!(shell, "clippy-driver --edition=2024 --emit=metadata --deny warnings {source}");
        clippy.arg("--out-dir").arg(output.path()).quiet().run()?;
    }
    for source in tracked(shell, &["*.go"])? {
        let changes = cmd!(shell, "gofmt -d {source}").read()?;
        ensure!(changes.is_empty(), "gofmt would change:\n{changes}");
        // It takes minutes to compile, so the matrix vets it.
        if source.starts_with(crate::matrix::COLLECTOR_SOURCE) {
            continue;
        }
        let source = shell.current_dir().join(source);
        let _inside = shell.push_dir(source.parent().unwrap_or(&source));
        let package = if shell.path_exists("go.mod") { Path::new(".") } else { &source };
        cmd!(shell, "go vet {package}").run()?;
    }
    Ok(())
}

/// The script of the HTML report.
fn page(shell: &Shell) -> Result<()> {
    setup::program_or_package("npm", "npm")?;
    for manifest in tracked(shell, &["*package.json"])? {
        let _inside = shell.push_dir(Path::new(&manifest).parent().unwrap_or(Path::new(".")));
        cmd!(shell, "npm ci --ignore-scripts --no-audit --no-fund").run()?;
        cmd!(shell, "npm run lint --if-present").run()?;
    }
    Ok(())
}

fn chart(shell: &Shell) -> Result<()> {
    let helm = setup::helm()?;
    let values = "image.repository=localhost/rootward,secretName=a,http.tokenKey=b";
    Ok(cmd!(shell, "{helm} lint --quiet --strict --set {values} packaging/helm/rootward").run()?)
}

fn licences(shell: &Shell) -> Result<()> {
    let deny = setup::rust_program("cargo-deny", "0.19.0")?;
    Ok(cmd!(shell, "{deny} --workspace --all-features check licenses sources").run()?)
}

fn tracked(shell: &Shell, patterns: &[&str]) -> Result<Vec<String>> {
    Ok(cmd!(shell, "git ls-files -- {patterns...}").read()?.lines().map(String::from).collect())
}
