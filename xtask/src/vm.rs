//! `cargo xtask vm`: the tests that depend on the kernel, on Debian's kernels in QEMU.

use std::fmt::Write as _;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rootward_tests::{BINARY_VARIABLE, GUEST_VARIABLE, PREPARE_VARIABLE, WORKLOADS_VARIABLE};
use xshell::cmd;

use crate::guest::{self, Image, Kernel};
use crate::workspace::{release_binary, root, shell, target_dir};
use crate::{setup, test};

/// The suite that changes the whole machine, and so runs nowhere else.
pub const SUITE: &str = "guest";

/// Each suite, with the arguments that choose those of its tests that guests run.
const SELECTION: &[(&str, &[&str])] = &[
    (SUITE, &[]),
    (
        "record",
        &[
            "exact::",
            "signals::",
            "kernel::",
            "lives::",
            "libraries::",
            "generated::",
            "switches::",
            "--skip",
            "host_",
        ],
    ),
    ("fleet", &["--skip", "host_"]),
    ("waits", &["--skip", "host_"]),
    ("memory", &["--include-ignored", "--skip", "host_"]),
    ("runtimes", &["pretender::", "--skip", "host_"]),
    ("service", &["guest::", "--include-ignored"]),
];

const SUITE_STARTS: &str = "Running the suite ";
const SUITE_FAILED: &str = "The suite failed";
const PASSED: &str = "Every suite passed";
const TIME_LIMIT: Duration = Duration::from_secs(15 * 60);

#[derive(clap::Args, Default)]
pub struct Args {
    /// Boot only this kernel
    #[arg(long)]
    kernel: Option<Kernel>,
    /// Run only this suite
    suite: Option<String>,
    /// Run the tests whose name contains one of these, in place of the usual choice
    names: Vec<String>,
}

pub fn run(args: Args) -> Result<()> {
    setup::debian_packages(guest::PACKAGES)?;
    let names: Vec<_> = args.names.iter().map(String::as_str).collect();
    let mut selection = SELECTION.to_vec();
    selection.retain(|(suite, _)| args.suite.as_deref().is_none_or(|chosen| chosen == *suite));
    if let (Some(suite), [_, ..]) = (&args.suite, &names[..]) {
        selection = vec![(suite, &names)];
    }
    ensure!(!selection.is_empty(), "guests usually run no test of that suite: name the tests too");

    let mut failed = Vec::new();
    for kernel in args.kernel.map_or(Kernel::ALL.to_vec(), |kernel| vec![kernel]) {
        if !passes(kernel, &selection)? {
            failed.push(kernel.series());
        }
    }
    ensure!(failed.is_empty(), "tests failed on Linux {}", failed.join(" and "));
    Ok(())
}

/// As on the host, tests that failed only by a near miss have another try.
fn passes(kernel: Kernel, selection: &[(&str, &[&str])]) -> Result<bool> {
    let console = boot(kernel, selection)?;
    if console.contains(PASSED) {
        return Ok(true);
    }
    let Some(missed) = near_misses_by_suite(&console, selection.len()) else { return Ok(false) };
    let again: Vec<_> = missed.iter().map(|(suite, choice)| (*suite, &choice[..])).collect();
    Ok(boot(kernel, &again)?.contains(PASSED))
}

fn boot(kernel: Kernel, selection: &[(&str, &[&str])]) -> Result<String> {
    let image = image_of(selection)?;
    add_overlayfs(&image, kernel)?;
    kernel.boot(&image.pack()?, "", TIME_LIMIT)
}

/// A selection of the tests that failed, if all `suites` ended and no test failed otherwise.
fn near_misses_by_suite(console: &str, suites: usize) -> Option<Vec<(&str, Vec<&str>)>> {
    let parts: Vec<_> = console.split(SUITE_STARTS).skip(1).collect();
    let has_ended = parts.len() == suites && parts.iter().all(|it| it.contains("\ntest result: "));
    let failed = parts.iter().filter(|part| part.contains(SUITE_FAILED)).map(|part| {
        let choice = [vec!["--include-ignored", "--exact"], test::near_misses(part)?].concat();
        Some((part.lines().next()?, choice))
    });
    failed.collect::<Option<Vec<_>>>().filter(|missed| has_ended && !missed.is_empty())
}

/// The suites and all that they need, at the paths that these have on the host.
fn image_of(selection: &[(&str, &[&str])]) -> Result<Image> {
    let image = Image::new()?;
    let (suites, package) = (test::build_suites()?, root().join("tests"));
    let shell = shell()?;
    let workloads = shell.create_dir(target_dir().join("guest-workloads"))?;
    shell.set_var(WORKLOADS_VARIABLE, &workloads);
    shell.set_var("CARGO_MANIFEST_DIR", &package);
    shell.set_var(BINARY_VARIABLE, "/bin/false");

    let mut runs = String::new();
    for &(suite, choice) in selection {
        let executable = suites.get(suite).with_context(|| format!("there is no suite {suite}"))?;
        let listing = cmd!(shell, "{executable} --list {choice...}").read()?;
        ensure!(listing.contains(": test"), "no test of the suite {suite} matches {choice:?}");
        let prepare = cmd!(shell, "{executable} {choice...}").env(PREPARE_VARIABLE, "1");
        prepare.quiet().ignore_status().ignore_stdout().ignore_stderr().run()?;
        image.program(executable, format!("/suites/{suite}"))?;
        // The suite `guest` prints figures that are worth reading.
        let show = if suite == SUITE { "--show-output" } else { "" };
        writeln!(
            runs,
            "echo {SUITE_STARTS}{suite}\n\
             /suites/{suite} --test-threads=1 --color=never {show} {} \
             || {{ failed=1; echo {SUITE_FAILED}; }}",
            choice.join(" ")
        )?;
    }
    for built in shell.read_dir(&workloads)? {
        shell.read_dir(built)?.iter().try_for_each(|file| image.libraries_of(file))?;
    }
    for folder in [&workloads, &package.join("workloads")] {
        image.copy(folder, folder)?;
    }
    image.program(release_binary()?, "/bin/rootward")?;
    image.program(which::which("busybox")?, "/bin/busybox")?;
    image.script("/init", &init_script(&package, &workloads, &runs))?;
    Ok(image)
}

fn add_overlayfs(image: &Image, kernel: Kernel) -> Result<()> {
    let (shell, files) = (shell()?, kernel.files()?);
    for release in shell.read_dir(files.join("lib/modules"))? {
        image.copy(release.join("kernel/fs/overlayfs"), release.strip_prefix(&files)?)?;
    }
    Ok(())
}

fn init_script(package: &Path, workloads: &Path, runs: &str) -> String {
    format!(
        "#!/bin/busybox sh
/bin/busybox --install -s /bin
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mount -t cgroup2 cgroup2 /sys/fs/cgroup
ip link set lo up
export PATH=/bin {GUEST_VARIABLE}=1 {BINARY_VARIABLE}=/bin/rootward
export CARGO_MANIFEST_DIR={package:?} {WORKLOADS_VARIABLE}={workloads:?}
uname -rv
{runs}[ -z \"$failed\" ] && echo {PASSED}
poweroff -f
"
    )
}

#[cfg(test)]
mod tests {
    use rootward_tests::NEAR_MISS;

    use super::*;

    #[test]
    fn only_near_misses_are_tried_again() {
        let passed = format!("{SUITE_STARTS}waits\ntest result: ok\n");
        let shown = "\nsuccesses:\n\n---- c stdout ----\nfigures\n";
        let failed = |why: &str| {
            let report =
                format!("{shown}\nfailures:\n\n---- a::b stdout ----\n{why}\ntest result: FAILED");
            format!("{SUITE_STARTS}record\n{report}\n{SUITE_FAILED}\n")
        };
        let missed = passed.clone() + &failed(NEAR_MISS);
        let again = vec![("record", vec!["--include-ignored", "--exact", "a::b"])];
        assert_eq!(near_misses_by_suite(&missed, 2), Some(again));
        assert_eq!(near_misses_by_suite(&missed, 3), None);
        for other in [failed("wrong stacks"), format!("{SUITE_STARTS}memory\nOops")] {
            assert_eq!(near_misses_by_suite(&(missed.clone() + &other), 3), None);
        }
    }
}
