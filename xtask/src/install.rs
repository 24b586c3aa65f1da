//! `cargo xtask check-install`: `cargo install` gives a binary that works far from the checkout.

use std::path::Path;

use anyhow::{Result, ensure};
use rootward_tests::{Profile, Workload};
use xshell::{Shell, cmd};

use crate::workspace::{as_root, root, shell, target_dir};

const VERSION: &str = env!("CARGO_PKG_VERSION");

pub fn run() -> Result<()> {
    let shell = shell()?;
    let away = shell.create_temp_dir()?;
    let (checkout, target) = (root(), target_dir());
    shell.set_var("CARGO_TARGET_DIR", &target);
    cmd!(
        shell,
        "cargo package --package rootward-ebpf --package rootward --no-verify --allow-dirty"
    )
    .run()?;

    shell.change_dir(away.path());
    // The clone makes the last commit a branch's head, even where the checkout is detached.
    cmd!(shell, "git init --quiet --bare --initial-branch=main clone").run()?;
    cmd!(shell, "git -C clone fetch --quiet --depth=1 {checkout} HEAD:main").run()?;
    install_and_record(
        &shell,
        &["--git", &format!("file://{}/clone", away.path().display()), "rootward"],
    )?;

    for package in ["rootward-ebpf", "rootward"] {
        // Cargo dates packaged files 2006, and would take an earlier run's build for current.
        cmd!(shell, "tar --extract --touch --file {target}/package/{package}-{VERSION}.crate")
            .run()?;
    }
    let sibling = away.path().join(format!("rootward-ebpf-{VERSION}"));
    let patch = format!("patch.crates-io.rootward-ebpf.path={sibling:?}");
    install_and_record(&shell, &["--path", &format!("rootward-{VERSION}"), "--config", &patch])
}

fn install_and_record(shell: &Shell, source: &[&str]) -> Result<()> {
    let prefix = tempfile::tempdir()?;
    let prefix = prefix.path();
    // The dependencies are those of the release build. Our own crate need not be optimized again.
    let quickly = "--config=profile.release.package.rootward.opt-level=0";
    cmd!(shell, "cargo install --locked {quickly} --root {prefix} {source...}").run()?;

    let profile = prefix.join("split.pb.gz");
    let record = as_root(shell, [prefix.join("bin/rootward")])
        .args(["record", "-o"])
        .arg(&profile)
        .arg("--");
    record.args([&Workload::new("split.c").build(), Path::new("0.3")]).run()?;
    let found = Profile::read(profile).count(|sample| sample.is_whole() && sample.has("half"));
    ensure!(
        found > 0,
        "the installed binary recorded no whole stack through the workload's `half`"
    );
    Ok(())
}
