//! `cargo xtask test`: the unit tests, then the end-to-end suites against the release binary.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use rootward_tests::{
    BINARY_VARIABLE, GO_ROOTS_VARIABLE, NEAR_MISS, interpreters_variable, java_with_virtual_threads,
};
use serde_json::Value;
use xshell::{Cmd, Shell, cmd};

use crate::setup;
use crate::workspace::{as_root, is_root, release_binary, root, shell};

/// Compilers for the workloads, and the real counterparts that tests compare with.
const PACKAGES: &[&str] = &[
    "binutils",
    "clang-22",
    "curl",
    "debuginfod",
    "dwz",
    "elfutils",
    "g++",
    "gcc",
    "iproute2",
    "libc6-dbg",
    "libc6-dev",
    "libclang-rt-22-dev",
    "libjemalloc2",
    "libmimalloc2.0",
    "libpython3.11",
    "libssl-dev",
    "libtcmalloc-minimal4",
    "linux-perf",
    "lld-22",
    "llvm-22",
    "mold",
    "musl-tools",
    "nginx-light",
    "openssl",
    "perl",
    "php8.2-cli",
    "php8.2-fpm",
    "python3",
    "ruby",
    "squid",
    "tmux",
    "xz-utils",
];

/// The suites that plain `cargo test` runs. Their tests that need more are marked `#[ignore]`.
const QUICK_SUITES: &[&str] = &["formats", "reports"];

#[derive(clap::Args)]
pub struct Args {
    /// Run only this end-to-end suite, a folder of tests/suites
    pub suite: Option<String>,
    /// Run only the tests whose name contains one of these
    pub names: Vec<String>,
}

pub fn run(args: Args) -> Result<()> {
    run_in(&shell()?, args)
}

pub fn run_in(shell: &Shell, args: Args) -> Result<()> {
    setup::debian_packages(PACKAGES)?;
    setup::program_or_package("go", "golang-go")?;
    shell.set_var(GO_ROOTS_VARIABLE, setup::go_roots(shell)?);
    setup::browser()?;
    setup::node_packages("tests/viewers")?;
    setup::program_or_package("node", "nodejs")?;
    setup::program_or_package("javac", "default-jdk-headless")?;
    let other_javas = interpreters_variable("jvm");
    if java_with_virtual_threads().is_none() && shell.var_os(&other_javas).is_none() {
        shell.set_var(other_javas, setup::conda_package("openjdk", "25")?.join("bin/java"));
    }
    // Go builds this tool on its first use, which takes longer than a test may.
    cmd!(shell, "go tool -n pprof").quiet().ignore_stdout().run()?;
    let mut failed = Vec::new();
    if args.suite.is_none()
        && cmd!(shell, "cargo test --workspace --lib --bins --no-fail-fast -- --include-ignored")
            .run()
            .is_err()
    {
        failed.push("the unit tests".to_owned());
    }

    let (mut suites, mut matched) = (build_suites()?, 0);
    suites.retain(|name, _| {
        args.suite.as_ref().map_or(name != crate::vm::SUITE, |chosen| chosen == name)
    });
    ensure!(!suites.is_empty(), "there is no such suite: see tests/suites");
    shell.set_var(BINARY_VARIABLE, release_binary()?);
    shell.set_var("CARGO_MANIFEST_DIR", root().join("tests"));
    shell.change_dir("tests");
    for (name, executable) in suites {
        let start = Instant::now();
        let names = &args.names;
        matched += cmd!(shell, "{executable} --list {names...}").read()?.matches(": test").count();
        let has_passed = if QUICK_SUITES.contains(&name.as_str()) {
            without_privilege(shell, &executable).args(names).run().is_ok()
                & run_suite(shell, &executable, &["--ignored"], names)?
        } else {
            run_suite(shell, &executable, &[], names)?
        };
        eprintln!("Suite {name} took {:.0?}", start.elapsed());
        failed.extend((!has_passed).then_some(name));
    }
    ensure!(matched > 0, "no test has such a name");
    ensure!(failed.is_empty(), "these failed: {}", failed.join(", "));
    Ok(())
}

/// So that a test fails here if it needs privilege and does not say so.
fn without_privilege<'a>(shell: &'a Shell, executable: &Path) -> Cmd<'a> {
    if is_root() {
        // The checkout may be another user's.
        cmd!(shell, "setpriv --bounding-set=-all,+dac_override --inh-caps=-all {executable}")
    } else {
        shell.cmd(executable)
    }
}

/// The timer of a virtual machine skips beats while its host is busy. So tests that failed only by
/// a near miss of a measurement have two more tries, alone.
fn run_suite(shell: &Shell, executable: &Path, flags: &[&str], names: &[String]) -> Result<bool> {
    // What Rootward writes belongs to the tests, which run as root, whoever called sudo.
    let tests = || as_root(shell, ["env", "--unset=SUDO_UID"]).arg(executable).args(flags);
    // Each test keeps a core busy with a workload.
    let suite = tests().arg("--test-threads=2").args(names);
    let output = suite.ignore_status().output()?;
    let printed = String::from_utf8_lossy(&output.stdout);
    print!("{printed}{}", String::from_utf8_lossy(&output.stderr));
    let Some(missed) = near_misses(&printed) else { return Ok(output.status.success()) };
    let passes = |name| (0..2).any(|_| tests().args(["--exact", name]).run().is_ok());
    Ok(missed.into_iter().all(passes))
}

/// The tests that failed in a suite's output, if there are any and each was a near miss.
pub fn near_misses(printed: &str) -> Option<Vec<&str>> {
    // With `--show-output`, the tests that passed come first.
    let printed = printed.split_once("\nfailures:\n").map_or(printed, |(_, failures)| failures);
    let failures = printed.split("\n---- ").filter_map(|part| part.split_once(" stdout ----\n"));
    let missed: Option<Vec<_>> =
        failures.map(|(name, why)| why.contains(NEAR_MISS).then_some(name)).collect();
    missed.filter(|missed| !missed.is_empty())
}

/// Compiles the end-to-end suites, and gives each one's executable.
pub fn build_suites() -> Result<BTreeMap<String, PathBuf>> {
    let shell = shell()?;
    let messages = cmd!(
        shell,
        "cargo test --workspace --test * --no-run --message-format=json-render-diagnostics"
    );
    let mut suites = BTreeMap::new();
    for line in messages.read()?.lines() {
        let message: Value = serde_json::from_str(line).context("Cargo's message is not JSON")?;
        let target = &message["target"];
        if let (Some(name), Some(executable)) =
            (target["name"].as_str(), message["executable"].as_str())
            && target["kind"][0] == "test"
        {
            suites.insert(name.to_owned(), executable.into());
        }
    }
    Ok(suites)
}
