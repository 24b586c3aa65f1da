//! `cargo xtask build-ebpf`: the committed object, byte for byte the same on every machine.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use xshell::{Cmd, Shell, cmd};

use crate::setup;
use crate::workspace::{root, shell, target_dir};

const OBJECT: &str = "agent/bpf/rootward.bpf.o";
const TARGET: &str = "bpfel-unknown-none";
/// The object's bytes depend on these three, so they are pinned.
const RUST: &str = "1.95.0";
const LLVM: &str = "22";
const LINKER: &str = "0.13.0";

#[derive(clap::Args)]
pub struct Args {
    /// Change nothing, and fail if the committed object is not what the sources give
    #[arg(long)]
    check: bool,
}

pub fn run(args: Args) -> Result<()> {
    if args.check {
        return check();
    }
    let built = build()?;
    // Writing the same bytes again would make Cargo rebuild the agent.
    if fs::read(root().join(OBJECT)).ok().as_ref() != Some(&built) {
        shell()?.write_file(OBJECT, &built)?;
    }
    eprintln!("{OBJECT}: {} bytes", built.len());
    Ok(())
}

pub fn check() -> Result<()> {
    let committed = shell()?.read_binary_file(OBJECT)?;
    ensure!(
        build()? == committed,
        "{OBJECT} is stale: run `cargo xtask build-ebpf`, and commit it"
    );
    Ok(())
}

/// The programs compile only for the BPF target, so the workspace's own clippy run skips them.
pub fn clippy() -> Result<()> {
    Ok(cargo(&shell()?, "clippy")?.args(["--", "--deny", "warnings"]).run()?)
}

fn build() -> Result<Vec<u8>> {
    let shell = shell()?;
    setup::debian_packages(&[&format!("llvm-{LLVM}")])?;
    cargo(&shell, "build")?
        .env(format!("CARGO_TARGET_{}_LINKER", shouted(TARGET)), linker()?)
        .run()?;
    let linked = target_dir().join(TARGET).join("ebpf/rootward-bpf");
    let objcopy = format!("llvm-objcopy-{LLVM}");
    Ok(cmd!(shell, "{objcopy} --strip-debug {linked} -").quiet().output()?.stdout)
}

fn cargo<'a>(shell: &'a Shell, subcommand: &str) -> Result<Cmd<'a>> {
    let sysroot = setup::rust_with_sources(shell, RUST)?;
    let cargo = cmd!(
        shell,
        "cargo {subcommand} --package rootward-ebpf --features programs --bin rootward-bpf"
    );
    Ok(cargo
        .args(["--profile", "ebpf", "--target", TARGET, "-Z", "build-std=core"])
        // No stable compiler ships `core` for this target, and building it is an unstable feature.
        .env("RUSTC_BOOTSTRAP", "1")
        .env("CARGO_INCREMENTAL", "0")
        .env("CARGO_ENCODED_RUSTFLAGS", compiler_flags(&sysroot)?.join("\x1f")))
}

/// BTF holds the path of every source file, so each place where sources lie gets a fixed name.
fn compiler_flags(sysroot: &Path) -> Result<Vec<String>> {
    let cargo_home = env::var_os("CARGO_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(env::home_dir()?.join(".cargo")));
    let registries =
        cargo_home.context("cannot find Cargo's home folder")?.join("registry/src").read_dir()?;
    // Where several prefixes fit a path, the last one counts.
    let mut places = vec![(root(), "."), (sysroot.join(setup::RUST_SOURCES), "/rust")];
    places.extend(registries.flatten().map(|registry| (registry.path(), "/crates")));
    let remaps = places
        .iter()
        .map(|(place, name)| format!("--remap-path-prefix={}={name}", place.display()));
    Ok([r#"--cfg=bpf_target_arch="x86_64""#, "-Clink-arg=--btf"]
        .map(String::from)
        .into_iter()
        .chain(remaps)
        .collect())
}

fn linker() -> Result<PathBuf> {
    let installed = setup::cached(&format!("bpf-linker-{LINKER}"), |folder| {
        setup::debian_packages(&[&format!("llvm-{LLVM}-dev")])?;
        let shell = shell()?;
        let search_path = format!("/usr/lib/llvm-{LLVM}/bin:{}", shell.var("PATH")?);
        // It is a thin driver over LLVM, so optimizing it gains nothing and takes a minute.
        let install =
            cmd!(shell, "cargo install --locked bpf-linker@{LINKER} --debug --no-default-features");
        let install = install.args(["--features", &format!("llvm-{LLVM}"), "--root"]).arg(folder);
        Ok(install.env("PATH", search_path).env_remove("CARGO_TARGET_DIR").run()?)
    })?;
    Ok(installed.join("bin/bpf-linker"))
}

fn shouted(target: &str) -> String {
    target.to_uppercase().replace('-', "_")
}
