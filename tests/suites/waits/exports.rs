//! The exports, in the Firefox Profiler's own loader and against speedscope's schema.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use rootward_tests::{CommandExt, assert_within, data, repository, rootward, scratch, wait_until};
use serde_json::Value;

use crate::timeline::{record_stall, report};

fn convert(input: &Path, output: PathBuf, flags: &[&str]) -> PathBuf {
    rootward().arg("convert").arg(input).arg("-o").arg(&output).args(flags).succeeds();
    output
}

fn node() -> Command {
    let mut node = Command::new("node");
    node.current_dir(repository().join("tests/viewers"));
    node
}

/// The Firefox Profiler's command line, which keeps a profile in a process of its own.
struct Firefox(tempfile::TempDir);

impl Firefox {
    fn load(path: &Path) -> Self {
        let firefox = Self(scratch());
        // It gives up on a process that starts slowly, though that goes on.
        firefox.command(&["load", path.to_str().unwrap()]).output().unwrap();
        wait_until("the profile to load", || {
            firefox.command(&["status"]).finish().status.success()
        });
        firefox
    }

    fn command(&self, words: &[&str]) -> Command {
        let mut command = node();
        command
            .env("PROFILER_CLI_SESSION_DIR", self.0.path())
            .env("PROFILER_CLI_NO_SYMBOLICATE", "1");
        command.arg("node_modules/.bin/profiler-cli").args(words);
        command
    }

    /// Of the thread that is selected.
    fn total(&self, function: &str) -> i64 {
        let listed =
            self.command(&["thread", "functions", "--search", function, "--json"]).succeeds();
        let listed: Value = serde_json::from_str(&listed.stdout).unwrap();
        let mut functions = listed["functions"].as_array().unwrap().iter();
        functions.find(|it| it["name"] == function).unwrap()["totalSamples"].as_i64().unwrap()
    }
}

impl Drop for Firefox {
    fn drop(&mut self) {
        let _ = self.command(&["stop", "--all"]).output();
    }
}

/// Checks the file, and gives the total of one function in all threads.
fn speedscope_total(path: &Path, function: &str) -> i64 {
    let check = "const ajv = new (require('ajv'))({ strict: false });
        const schema = require('speedscope/dist/release/file-format-schema.json');
        if (!ajv.validate(schema, require(process.argv[1]))) throw ajv.errorsText();";
    node().args(["-e", check]).arg(path).succeeds();
    let file: Value = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
    let mut total = 0;
    for thread in file["profiles"].as_array().unwrap() {
        let (mut open, mut now) = (Vec::new(), 0);
        for event in thread["events"].as_array().unwrap() {
            let at = event["at"].as_i64().unwrap();
            let name = file["shared"]["frames"][event["frame"].as_u64().unwrap() as usize]["name"]
                .as_str()
                .unwrap();
            assert!(at >= now);
            total += if open.contains(&function) { at - now } else { 0 };
            now = at;
            if event["type"] == "O" { open.push(name) } else { assert_eq!(open.pop(), Some(name)) }
        }
        assert!(open.is_empty() && thread["endValue"] == now);
    }
    total
}

fn our_total(input: &Path, sample_type: &str, function: &str) -> i64 {
    report(input, &["--type", sample_type, "--callers", function])["callers"]["of"]["total"]
        .as_i64()
        .unwrap()
}

#[test]
fn host_both_viewers_show_a_stall_with_our_totals() {
    let (recording, folder) = (record_stall("1"), scratch());
    let (input, at) = (recording.path(), |name| folder.path().join(name));
    let wall = our_total(&input, "wall", "look_up");
    assert_eq!(speedscope_total(&convert(&input, at("a.speedscope.json"), &[]), "look_up"), wall);

    let firefox =
        Firefox::load(&convert(&input, at("a.firefox.json.gz"), &["--where=thread=server"]));
    let shown = firefox.total("look_up") * recording.profile.raw.period;
    assert_within!(shown as f64 / wall as f64, 0.95..1.05, "{shown} for {wall}");
    let markers = firefox.command(&["thread", "markers", "--search", "reload"]).succeeds().stdout;
    assert!(markers.contains("Wait lock"), "{markers}");
}

#[test]
fn host_a_profile_without_times_keeps_its_totals() {
    let (input, folder) = (data("go-types-heap.pb.gz"), scratch());
    let (at, flags) = (|name| folder.path().join(name), ["--type=alloc_space"]);
    let top = &report(&input, &[flags[0], "--sort=total"])["functions"][0];
    let (function, total) = (top["name"].as_str().unwrap(), top["total"].as_i64().unwrap());
    assert_eq!(
        speedscope_total(&convert(&input, at("a.speedscope.json"), &flags), function),
        total
    );
    assert_eq!(
        Firefox::load(&convert(&input, at("a.firefox.json"), &flags)).total(function),
        total
    );
}
