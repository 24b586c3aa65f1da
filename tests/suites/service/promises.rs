//! What users' files, scripts and dashboards rely on, as `tests/data/promises` holds it.
//! Before a release, run these tests with `ROOTWARD_PROMISE=1`. No line there may change or go.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use regex::Regex;
use rootward_tests::{
    CommandExt, Deployment, Profile, Workload, data, repository, rootward, spare_address,
};

use crate::{BRISK, pulse};

/// Asserts that all that the file `name` lists is still there. With `ROOTWARD_PROMISE` set, what is new is added.
#[track_caller]
fn assert_promised(name: &str, found: &BTreeSet<String>) {
    let path = data("promises").join(name);
    if std::env::var_os("ROOTWARD_PROMISE").is_some() {
        let all = &lines_of(&path) | found;
        fs::write(&path, all.into_iter().map(|line| line + "\n").collect::<String>()).unwrap();
    }
    let promised = lines_of(&path);
    let gone = &promised - found;
    assert!(!promised.is_empty() && gone.is_empty(), "{name} promises what is gone: {gone:#?}");
}

fn lines_of(path: &Path) -> BTreeSet<String> {
    fs::read_to_string(path).unwrap().lines().map(Into::into).collect()
}

fn captures(pattern: &str, text: &str) -> Vec<String> {
    Regex::new(pattern).unwrap().captures_iter(text).map(|found| found[1].to_owned()).collect()
}

fn manual() -> String {
    let page = |name| fs::read_to_string(repository().join("docs").join(name)).unwrap();
    page("service.md") + &page("collectors.md")
}

#[test]
fn metrics_keep_their_names_types_and_labels_and_are_in_the_manual() {
    let push = format!("push = [{{ kind = 'parca', url = 'http://{}' }}]", spare_address());
    let deployment = Deployment::new(&format!("{BRISK}{push}"));
    let (agent, _load) = (deployment.start(), pulse(&deployment));
    agent.wait_for("rootward_spool_windows", 1);
    let (metrics, manual) = (agent.metrics(), manual());
    // These depend on what happened to the samples.
    let is_fixed =
        |series: &&String| !Regex::new("truncated|\"lost\"|kind=").unwrap().is_match(series);
    let series = metrics.series.keys().filter(is_fixed);
    let series = series.map(|series| series.replace(env!("CARGO_PKG_VERSION"), "VERSION"));
    let types = captures("# TYPE (.*)", &metrics.text);
    assert_promised("metrics.txt", &series.chain(types).collect());
    for name in captures(r"# TYPE (\w+)", &metrics.text) {
        assert!(manual.contains(&name), "{name} is not in the manual");
    }
}

#[test]
fn windows_keep_their_labels_and_sample_types() {
    let deployment = Deployment::new(&format!("{BRISK}events = ['cpu', 'wait', 'sched']"));
    let pod = deployment.cgroup.child(&format!("pod{}", "0".repeat(32)));
    let container = pod.child(&format!("crio-{}.scope", "0".repeat(64)));
    let agent = deployment.start();
    let _load = container.command(Workload::new("pulse.c").build()).start();
    let Profile { raw, samples, .. } = agent.capture(1);
    let text = |index: i64| &raw.string_table[index as usize];
    let types =
        raw.sample_type.iter().map(|it| format!("type {}/{}", text(it.r#type), text(it.unit)));
    let keys = samples.iter().flat_map(|it| it.labels.keys()).map(|key| format!("label {key}"));
    assert_promised("labels.txt", &types.chain(keys).collect());
}

#[test]
fn the_configuration_keeps_its_keys_and_each_is_in_the_manual() {
    let (deployment, manual) = (Deployment::new(""), manual());
    let mut keys = BTreeSet::new();
    for table in ["", "[[push]]", "[[keep]]", "[[drop]]", "[history]", "[spool]", "[http]"] {
        // The refusal of an unknown key lists the known ones.
        deployment.configure(&format!("{table}\nunknown = 1"));
        let refusal = deployment.command().arg("--check-config").fails(2);
        for key in captures("`([a-z_]+)`", refusal.split_once("expected").unwrap().1) {
            assert!(Regex::new(&format!(r"[`.\[]{key}[`.\]]")).unwrap().is_match(&manual), "{key}");
            keys.insert(format!("{table} {key}").trim().to_owned());
        }
    }
    assert_promised("config-keys.txt", &keys);
}

#[test]
fn subcommands_keep_their_flags_and_variables() {
    let help = |words: &[&str]| rootward().args(words).arg("--help").succeeds().stdout;
    let mut flags = BTreeSet::new();
    for subcommand in captures(r"(?m)^  ([a-z]+) ", &help(&[])).iter().filter(|it| *it != "help") {
        let text = help(&[subcommand]);
        let patterns = [r"(?m)^ {2,6}(?:-\w, )?(--[\w-]+)", r"(?m)^  (-\w),", r"(ROOTWARD_\w+)"];
        let found = patterns.into_iter().flat_map(|pattern| captures(pattern, &text));
        flags.extend(found.map(|flag| format!("{subcommand} {flag}")));
    }
    flags.retain(|flag| !flag.ends_with(" -h") && !flag.ends_with(" --help"));
    assert_promised("flags.txt", &flags);
}

#[test]
fn a_configuration_of_the_first_version_is_valid() {
    let deployment = Deployment::new(&fs::read_to_string(data("promises/agent.toml")).unwrap());
    deployment.write("secret", "word");
    deployment.command().arg("--check-config").succeeds();
}

#[test]
fn a_state_folder_of_the_first_version_is_read_and_carried_on() {
    let deployment = Deployment::new(&format!("{BRISK}[history]\nmax_age = '200 years'"));
    Command::new("cp").arg("-r").arg(data("promises/state")).arg(deployment.state()).succeeds();
    let window = deployment.history().next().unwrap();
    let agent = deployment.start();
    agent.wait_for_a_new_window();
    let metrics = agent.metrics();
    assert_eq!(metrics.get("rootward_windows_lost_total{reason=\"killed\"}"), 1);
    assert_eq!(metrics.get("rootward_spool_windows{destination=\"pyroscope\"}"), 1);
    agent.stop();

    let mut convert = rootward();
    let folded = deployment.write("old.folded", "");
    convert.arg("merge").arg(data("promises/state")).args(["--where", "host=example"]);
    convert.args(["--type", "samples", "-o"]).arg(&folded).succeeds();
    let expected =
        window.folded("samples").into_iter().map(|(stack, count)| format!("{stack} {count}"));
    assert_eq!(lines_of(&folded), expected.collect());
    assert_eq!(deployment.history().next().unwrap().raw, window.raw);
}
