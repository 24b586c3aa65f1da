//! Ruby, PHP and Perl: their interpreters in the matrix, and their tables of offsets.

use std::fmt::Write;
use std::fs;
use std::os::unix::fs::PermissionsExt as _;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;
use xshell::{Shell, cmd};

use crate::runtimes::table_row;
use crate::setup;
use crate::workspace::{root, shell};

/// conda-forge's. Those of Debian 12 and 13 are tried as well.
const RUBIES: &[&str] = &["3.1", "3.2", "3.3", "3.4", "4.0"];
const PHPS: &[&str] = &["8.1", "8.5"];
const PERLS: &[&str] = &["5.32", "5.44"];

const DEBIAN_13_PACKAGES: &str = "perl,php8.4-cli,php8.4-dev,ruby";
const DEBIAN_13_PHP_HEADERS: &str = "usr/include/php/20240924";
const DEBIAN_13_PERL_LIBRARY: &str = "usr/lib/x86_64-linux-gnu/perl/5.40";
/// The name of each one's launcher, and its command.
const DEBIAN_13_COMMANDS: [(&str, &str); 3] =
    [("ruby", "ruby3.3"), ("php", "php8.4 -n -dzend_extension=opcache"), ("perl", "perl")];
/// Runs the command with the `/usr` of the folder that holds this script.
const LAUNCHER: &str = r#"#!/bin/sh
exec unshare --mount sh -c 'mount --bind "$0/usr" /usr && exec /usr/bin/COMMAND "$@"' "${0%/*}" "$@"
"#;

/// The crate in which rbspy keeps Ruby's own structures, a file for each release.
const RUBY_BINDINGS: (&str, &str) = ("rbspy-ruby-structs", "0.55.0");

pub fn rubies() -> Result<Vec<PathBuf>> {
    programs("ruby", RUBIES)
}

pub fn phps() -> Result<Vec<PathBuf>> {
    programs("php", PHPS)
}

pub fn perls() -> Result<Vec<PathBuf>> {
    programs("perl", PERLS)
}

fn programs(name: &str, versions: &[&str]) -> Result<Vec<PathBuf>> {
    let program = |version| {
        let prefix =
            setup::conda_environment(&format!("{name}-{version}"), &[format!("{name}={version}")]);
        Ok(prefix?.join("bin").join(name))
    };
    versions.iter().map(program).chain([Ok(debian_13()?.join(name))]).collect()
}

/// Its interpreters, unpacked beside their launchers.
fn debian_13() -> Result<PathBuf> {
    setup::debian_packages(&["mmdebstrap"])?;
    setup::cached("debian-13-interpreters", |folder| {
        let shell = shell()?;
        let options = ["--quiet", "--variant=extract", "--include", DEBIAN_13_PACKAGES];
        cmd!(shell, "mmdebstrap {options...} trixie {folder}").run()?;
        for (name, command) in DEBIAN_13_COMMANDS {
            shell.write_file(folder.join(name), LAUNCHER.replace("COMMAND", command))?;
            fs::set_permissions(folder.join(name), fs::Permissions::from_mode(0o755))?;
        }
        Ok(())
    })
}

pub fn php_table(shell: &Shell) -> Result<String> {
    setup::debian_packages(&["php8.2-dev"])?;
    let mut rows = Vec::new();
    for php in phps()?.iter().chain([&"/usr/bin/php".into()]) {
        let config = php.with_file_name("php-config");
        let headers = match config.exists() {
            true => PathBuf::from(cmd!(shell, "{config} --include-dir").read()?),
            false => php.with_file_name(DEBIAN_13_PHP_HEADERS),
        };
        let folders = ["", "main", "Zend", "TSRM"].map(|folder| headers.join(folder));
        rows.push(table_row(shell, "php", &folders, &[])?);
    }
    rows.sort();
    Ok(rows.concat())
}

pub fn perl_table(shell: &Shell) -> Result<String> {
    setup::debian_packages(&["perl"])?;
    let mut rows = Vec::new();
    for perl in perls()?.iter().chain([&"/usr/bin/perl".into()]) {
        let debians = perl.with_file_name(DEBIAN_13_PERL_LIBRARY);
        let library = match debians.exists() {
            true => debians,
            false => {
                shell.cmd(perl).args(["-MConfig", "-e", "print $Config{archlibexp}"]).read()?.into()
            }
        };
        for flags in [&["-O"][..], &["-O", "-DWITHOUT_THREADS"]] {
            rows.push(table_row(shell, "perl", &[library.join("CORE")], flags)?);
        }
    }
    rows.sort();
    Ok(rows.concat())
}

/// It has a row for each release that differs from the one before.
pub fn ruby_table(shell: &Shell) -> Result<String> {
    let (folder, mut table) = (shell.create_temp_dir()?, String::new());
    let (bindings, fields) =
        (ruby_bindings(shell, folder.path())?, root().join("xtask/offsets/ruby.rs"));
    for series in RUBIES {
        let name = format!("ruby_{}", series.replace('.', "_"));
        let files = (0..).map(|patch| bindings.join(format!("{name}_{patch}.rs")));
        let (mut modules, mut calls) = (String::new(), String::new());
        for (patch, file) in files.take_while(|file| file.exists()).enumerate() {
            writeln!(modules, "mod r{patch} {{ include!({file:?}); include!({fields:?}); }}")?;
            writeln!(
                calls,
                "for (name, value) in r{patch}::fields() {{ print!(\" {{name}}={{value}}\") }} println!();"
            )?;
        }
        let program = folder.path().join(&name);
        let compile =
            cmd!(shell, "rustc --edition=2021 --cap-lints=allow --cfg {name} -o {program} -");
        compile.stdin(format!("{modules} fn main() {{ {calls} }}")).quiet().run()?;
        let printed = shell.cmd(program).read()?;
        let mut rows: Vec<_> = printed.lines().enumerate().collect();
        rows.dedup_by_key(|(_, fields)| *fields);
        rows.iter().try_for_each(|(patch, fields)| writeln!(table, "{series}.{patch}{fields}"))?;
    }
    Ok(table)
}

fn ruby_bindings(shell: &Shell, folder: &Path) -> Result<PathBuf> {
    let ((name, version), manifest) = (RUBY_BINDINGS, folder.join("Cargo.toml"));
    let package = "[package]\nname = 'bindings'\nedition = '2024'\n[lib]\npath = 'lib.rs'";
    shell.write_file(&manifest, format!("{package}\n[dependencies]\n{name} = '={version}'"))?;
    let metadata =
        cmd!(shell, "cargo metadata --quiet --format-version 1 --manifest-path {manifest}");
    let metadata: Value = serde_json::from_str(&metadata.read()?)?;
    let found = metadata["packages"].as_array().into_iter().flatten().find(|it| it["name"] == name);
    let path = found
        .and_then(|it| it["manifest_path"].as_str())
        .with_context(|| format!("Cargo did not fetch {name}"))?;
    Ok(Path::new(path).with_file_name("src"))
}
