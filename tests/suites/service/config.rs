//! The file, variables and flags, and reloading.

use std::fs;
use std::path::Path;
use std::process::Command;

use rootward_tests::{
    Agent, CommandExt, Deployment, Workload, repository, rootward, spare_address, wait_until,
};

use crate::{BRISK, count, gaps, pulse};

#[test]
fn flags_win_over_variables_and_variables_over_the_file() {
    let deployment = Deployment::new(
        "frequency = 3\ninterval = '3s'\n[labels]\na = 'file'\nb = 'file'\nc = 'file'",
    );
    let mut command = deployment.command();
    command.envs([("ROOTWARD_FREQUENCY", "5"), ("ROOTWARD_INTERVAL", "200ms")]);
    command
        .env("ROOTWARD_LABELS", "b=variable, c=variable")
        .args(["-F", "499", "--label", "c=flag"]);
    let (agent, _load) = (Agent::start(&mut command), pulse(&deployment));
    agent.wait_for("rootward_samples_taken_total", 1);
    assert!(agent.stop().stderr.contains("499 Hz in windows of 200ms"));
    let is_right = |it: &rootward_tests::Sample| {
        ["a", "b", "c"].map(|key| it.label(key)) == ["file", "variable", "flag"]
    };
    assert!(count(&deployment, is_right) > 0);
}

#[test]
fn a_bad_file_ends_the_start_with_the_status_on_which_systemd_gives_up() {
    for (text, message) in [
        ("\n\nintervall = '1s'", "agent.toml: line 3, key `intervall`: unknown field"),
        ("interval = 10", "line 1, key `interval`"),
        ("[[push]]\nkind = 'parca'", "missing field `url`"),
        (
            &format!(
                "[[push]]\nkind = 'parca'\nurl = 'http://{}'\ntoken_file = 'gone'",
                spare_address()
            ),
            "cannot read gone",
        ),
        (&"#".repeat(2 << 20), "larger than the limit"),
    ] {
        let deployment = Deployment::new(text);
        let error = deployment.command().fails(2);
        assert!(error.contains(message) && !deployment.state().exists(), "{error}");
    }
}

#[test]
fn the_packaged_file_is_valid_as_it_is_with_its_examples_and_as_windows_saves_it() {
    let packaged = fs::read_to_string(repository().join("packaging/agent.toml")).unwrap();
    let enabled = regex::Regex::new("(?m)^#([a-z\\[])").unwrap().replace_all(&packaged, "$1");
    let saved = format!("\u{feff}{}", enabled.replace('\n', "\r\n"));
    let wide: Vec<_> = saved.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let deployment = Deployment::new("");
    for text in [packaged.as_bytes(), enabled.as_bytes(), saved.as_bytes(), &wide] {
        deployment.write("agent.toml", text);
        deployment.command().arg("--check-config").succeeds();
    }
}

#[test]
fn sighup_applies_a_good_file_and_keeps_the_running_one_over_a_bad_one() {
    let deployment = Deployment::new(&format!("{BRISK}labels = {{ round = '1' }}"));
    let (agent, _load) = (deployment.start(), pulse(&deployment));
    let newest = || {
        agent.wait_for_a_new_window();
        agent.wait_for_more("rootward_samples_taken_total", 1);
        agent.wait_for_a_new_window();
        let window = deployment.history().filter(|it| !it.samples.is_empty()).last().unwrap();
        (1_000_000_000 / window.raw.period, window.samples[0].label("round").to_owned())
    };
    deployment.configure("frequency = 99\nlabels = 2");
    assert!(!agent.reload());
    agent.process.wait_for_output("line 2, key `labels`");
    assert_eq!(newest(), (499, "1".into()));

    deployment.configure("frequency = 250\ninterval = '300ms'\nlabels = { round = '3' }");
    assert!(agent.reload());
    assert_eq!(newest(), (250, "3".into()));
    agent.stop();
    // A new frequency needs a new sampler, and only that seam is not exact.
    let gaps = gaps(&Vec::from_iter(deployment.history()));
    assert!(gaps.len() <= 1, "{gaps:?}");
}

#[test]
fn a_reload_that_cannot_take_effect_changes_nothing() {
    let deployment = Deployment::new("");
    let configure = |cgroup: &str, state: &str, listen: &str| {
        let cgroup = deployment.cgroup.path().join(cgroup);
        deployment.configure(&format!(
            "{BRISK}cgroup = {cgroup:?}\nstate_dir = '{state}'\nhttp.listen = '{listen}'"
        ));
    };
    configure("", "state", "127.0.0.1:0");
    let mut command = rootward();
    command.current_dir(deployment.path("")).args(["agent", "--config", "agent.toml"]);
    let (agent, _load) = (Agent::start(&mut command), pulse(&deployment));
    for (cgroup, state, listen, message) in [
        ("gone", "state", "127.0.0.1:0", "cannot open the cgroup"),
        ("", "other", "127.0.0.1:0", "`state_dir` needs a restart"),
        ("", "state", "off", "`http.listen` needs a restart"),
    ] {
        configure(cgroup, state, listen);
        assert!(!agent.reload());
        agent.process.wait_for_output(message);
    }
    agent.wait_for_more("rootward_samples_taken_total", 20);
    agent.stop();
    assert_eq!(gaps(&Vec::from_iter(deployment.history())), [0; 0]);
}

/// The agent's command line, with the target left to the file.
fn without_target(deployment: &Deployment) -> Command {
    let mut command = rootward();
    command.current_dir(deployment.path("")).args(["agent", "--config", "agent.toml"]);
    command.args(["--state-dir", "state", "--listen", "127.0.0.1:0"]);
    command
}

#[test]
fn a_cgroup_that_does_not_exist_is_a_bad_configuration() {
    let deployment = Deployment::new("");
    let (ours, plain) = (deployment.cgroup.path(), deployment.path(""));
    for (value, message) in [
        (format!("{:?}", ours.join("gone")), "cannot open the cgroup"),
        (format!("[{ours:?}, {plain:?}]"), "is not a folder of the cgroup v2 file system"),
        (format!("{:?}", [ours; 17]), "at most 16 cgroups"),
    ] {
        deployment.configure(&format!("cgroup = {value}"));
        for flags in [&["--check-config"][..], &[]] {
            let error = without_target(&deployment).args(flags).fails(2);
            assert!(error.contains(message), "{error}");
        }
    }
}

#[test]
fn each_cgroup_of_a_list_is_sampled_and_followed_and_the_log_starts_with_them() {
    let (deployment, program) = (Deployment::new(""), Workload::new("pulse.c").build());
    let [first, second, other] = ["a", "b", "c"].map(|it| deployment.cgroup.child(it));
    let paths = [first.path(), second.path()].map(Path::to_owned);
    deployment.configure(&format!("{BRISK}events = ['cpu', 'wait']\ncgroup = {paths:?}"));
    let agent = Agent::start(&mut without_target(&deployment));
    let start = format!(
        "rootward {} starts with {}; target: {}, {}; events: cpu, wait",
        env!("CARGO_PKG_VERSION"),
        deployment.path("agent.toml").display(),
        paths[0].display(),
        paths[1].display()
    );
    assert!(agent.log().lines().next().unwrap().ends_with(&start), "{}", agent.log());
    let samples_in = |name| count(&deployment, |it| it.label("cgroup").ends_with(name));
    let loads = [&first, &second, &other].map(|cgroup| cgroup.command(&program).start());
    wait_until("samples of both", || samples_in("/a") > 0 && samples_in("/b") > 0);

    drop((loads, first, second));
    let second = deployment.cgroup.child("b");
    let load = second.command(&program).start();
    let pid = load.pid().to_string();
    wait_until("the new cgroup's samples", || count(&deployment, |it| it.label("pid") == pid) > 0);
    assert_eq!(samples_in("/c"), 0);
}
