//! What users' files, scripts and dashboards rely on, as `tests/data/promises` holds it.
//! Before a release, run these tests with `ROOTWARD_PROMISE=1`. No line there may change or go.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use regex::Regex;
use rootward_tests::{
    CommandExt, Deployment, Profile, Workload, data, repository, rootward, scratch, spare_address,
};
use serde_json::Value;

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
    page("service.md") + &page("collectors.md") + &page("kubernetes.md")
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
    for table in
        ["", "[[push]]", "[[keep]]", "[[drop]]", "[history]", "[spool]", "[http]", "[kubernetes]"]
    {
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

#[test]
fn routes_keep_their_paths_and_content_types() {
    let deployment = Deployment::new("");
    let agent = deployment.start();
    let answer = |route: &str| {
        let mut curl = Command::new("curl");
        curl.args([
            "-s",
            "--noproxy",
            "*",
            "-o",
            "/dev/null",
            "-w",
            "%{http_code} %{content_type}",
        ]);
        let answer = curl.arg(format!("http://{}{route}", agent.address)).succeeds().stdout;
        format!("{route} {}", answer.split(';').next().unwrap())
    };
    let routes = ["/healthz", "/metrics", "/debug/pprof/profile?seconds=1"];
    assert_promised("routes.txt", &routes.map(answer).into());
}

/// Adds each key below `value`, with the kind of its value: `PATH.functions[].name string`.
fn add_keys(path: &str, value: &Value, keys: &mut BTreeSet<String>) {
    let kind = match value {
        Value::Null => return,
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(items) => {
            items.iter().for_each(|item| add_keys(&format!("{path}[]"), item, keys));
            "array"
        }
        Value::Object(fields) => {
            fields.iter().for_each(|(key, field)| add_keys(&format!("{path}.{key}"), field, keys));
            "object"
        }
    };
    keys.insert(format!("{path} {kind}"));
}

#[test]
fn json_keeps_its_keys_and_their_kinds() {
    let (folder, mut keys) = (scratch(), BTreeSet::new());
    let run = |words: &str| {
        let mut command = rootward();
        command.current_dir(&folder).args(words.split(' '));
        command
    };
    let mut record = run("record --summary-json summary.json -o split.pb.gz --");
    record.arg(Workload::new("split.c").build()).arg("0.3").succeeds();
    let mut summary: Value =
        serde_json::from_slice(&fs::read(folder.path().join("summary.json")).unwrap()).unwrap();
    // The manual calls the others diagnostics, and the reasons depend on what happened.
    let counts = ["taken", "whole", "repaired", "filtered", "truncated", "lost"];
    summary.as_object_mut().unwrap().retain(|key, _| counts.contains(&key.as_str()));
    summary
        .as_object_mut()
        .unwrap()
        .values_mut()
        .filter_map(Value::as_object_mut)
        .for_each(|it| it.clear());
    add_keys("record --summary-json ", &summary, &mut keys);

    fs::write(folder.path().join("base.folded"), "main;parse 10000\nmain;store 10000\n").unwrap();
    fs::write(folder.path().join("new.folded"), "main;parse 20000\nmain;store 10000\n").unwrap();
    for (name, arguments, status) in [
        ("report", "split.pb.gz", 0),
        ("report", "split.pb.gz --by thread", 0),
        ("report", "split.pb.gz --callers burn", 0),
        ("report", "split.pb.gz --callees main", 0),
        ("annotate", "split.pb.gz burn --asm", 0),
        ("diff", "base.folded new.folded --fail-above 2", 3),
    ] {
        let json = run(&format!("{name} {arguments} --json")).finish().expect_code(status).stdout;
        add_keys(&format!("{name} --json "), &serde_json::from_str(&json).unwrap(), &mut keys);
    }
    assert_promised("json-keys.txt", &keys);
}
