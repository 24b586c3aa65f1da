//! `report`, `annotate`, `merge`, `diff` and the page.

mod annotate;
mod browser;
mod diff;
mod go_pprof;
mod input;
mod loss;
mod page;
mod project;
mod report;
mod rights;
mod roots;
mod snapshots;
mod view;

use std::path::{Path, PathBuf};
use std::process::Command;

use rootward_tests::{CommandExt as _, Record, Recording, Workload, rootward, scratch};
use serde_json::Value;
use tempfile::TempDir;

const HOSTILE: &str = "</script><img src=x onerror=alert(1)>";

/// `rootward SUBCOMMAND INPUT... FLAG...`
fn run(subcommand: &str, inputs: &[&Path], flags: &[&str]) -> Command {
    let mut command = rootward();
    command.arg(subcommand).args(inputs).args(flags);
    command
}

#[track_caller]
fn json(subcommand: &str, inputs: &[&Path], flags: &[&str]) -> Value {
    serde_json::from_str(&run(subcommand, inputs, flags).arg("--json").succeeds().stdout).unwrap()
}

#[track_caller]
fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap_or_else(|| panic!("{value} is no list"))
}

/// Self and total.
fn cost(value: &Value) -> [i64; 2] {
    ["self", "total"].map(|key| value[key].as_i64().unwrap())
}

fn record_split() -> Recording {
    Record::new().command(Workload::new("split.c").build(), &["0.4"]).run()
}

/// A Go program, and the folder of the profiles that Go took of it.
fn go_profiles() -> (PathBuf, TempDir) {
    let (program, folder) = (Workload::new("self_profiled.go").build(), scratch());
    Command::new(&program).arg(folder.path()).succeeds();
    (program, folder)
}

/// A file of 50 lines: `line 1` and so on, with markup in the 42nd.
fn numbered_source(folder: &Path) -> PathBuf {
    let line =
        |number| if number == 42 { format!("{HOSTILE}\n") } else { format!("line {number}\n") };
    let path = folder.join("app.c");
    std::fs::write(&path, (1..=50).map(line).collect::<String>()).unwrap();
    path
}
