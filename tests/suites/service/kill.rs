//! What outlasts `kill -9`.

use std::fs;
use std::process::Command;

use rootward_tests::{Agent, CommandExt, Deployment, Workload, rootward, wait_until};

use crate::gaps::{end, gaps, now, report};
use crate::{assert_near, count};

fn journal_bytes(deployment: &Deployment) -> u64 {
    deployment.files("journal").iter().flat_map(fs::metadata).map(|file| file.len()).sum()
}

/// Waits for a checkpoint that begins after now, and kills the agent.
fn kill_after_a_checkpoint(deployment: &Deployment, agent: Agent) {
    for _ in 0..2 {
        let before = journal_bytes(deployment);
        wait_until("a checkpoint", || journal_bytes(deployment) > before);
    }
    agent.process.signal(libc::SIGKILL);
    agent.process.wait();
}

#[track_caller]
fn assert_charted(deployment: &Deployment, time: i64) {
    let view = rootward().arg("view").arg(deployment.state()).start();
    view.wait_for_output("Ctrl-C");
    let url = format!("{}chart?by=process&columns=1", view.stdout().trim());
    let chart = Command::new("curl").args(["-sf", "--noproxy", "*", &url]).succeeds().stdout;
    let chart: serde_json::Value = serde_json::from_str(&chart).unwrap();
    let [from, to] = [0, 1].map(|end| chart["whole"][end].as_f64().unwrap() * 1e9);
    assert!(
        (from..to).contains(&(time as f64)) && chart["series"][0]["name"] == "split",
        "{chart}"
    );
}

#[test]
fn a_long_window_is_read_after_a_kill_and_stored_once_by_the_next_agent() {
    let deployment =
        Deployment::new("frequency = 499\ninterval = '30m'\nlabels = { env = 'test' }");
    let agent = deployment.start();
    deployment.cgroup.command(Workload::new("split.c").build()).arg("1").succeeds();
    let worked_until = now();
    kill_after_a_checkpoint(&deployment, agent);

    let flags = ["--type", "samples", "--focus", "^main$", "--where", "env=test"];
    let before = report(&deployment, &flags);
    let in_main = before["selected"].as_i64().unwrap();
    assert_near(in_main, 499.0, 0.2);
    assert!(matches!(gaps(&before)[..], [[from, _]] if from > worked_until), "{before}");

    assert_charted(&deployment, worked_until);
    for runs in [1, 2] {
        deployment.start().stop();
        assert_eq!(
            (deployment.history().count(), deployment.files("journal").len()),
            (1 + runs, 0)
        );
        assert_eq!(report(&deployment, &flags)["selected"], in_main);
    }
    let windows: Vec<_> = deployment.history().collect();
    assert_eq!(gaps(&report(&deployment, &[]))[0], [end(&windows[0]), windows[1].raw.time_nanos]);
    // Source files come from DWARF, which checkpoints leave unread.
    assert!(windows[0].raw.string_table.iter().any(|text| text.ends_with("split.c")));
}

#[test]
fn a_wait_that_never_ended_outlasts_a_kill_and_checkpoints_add_nothing_to_it() {
    for is_killed in [true, false] {
        let deployment = Deployment::new("interval = '30m'\nevents = ['wait']");
        let _asleep = deployment.cgroup.command("sleep").arg("600").start();
        let agent = deployment.start();
        if is_killed {
            kill_after_a_checkpoint(&deployment, agent);
        } else {
            wait_until("a checkpoint", || journal_bytes(&deployment) > 0);
            agent.stop();
        }
        let report = report(&deployment, &["--type", "off_cpu"]);
        assert_near(
            report["total"].as_i64().unwrap(),
            report["duration_nanos"].as_f64().unwrap(),
            0.05,
        );
    }
}

#[test]
fn checkpoints_make_no_windows_and_count_no_sample_twice() {
    let deployment = Deployment::new("frequency = 499\ninterval = '8s'");
    let (agent, load) = (deployment.start(), crate::pulse(&deployment));
    wait_until("a checkpoint", || journal_bytes(&deployment) > 0);
    drop(load);
    agent.wait_for("rootward_history_windows", 1);
    let taken = agent.metrics().get("rootward_samples_taken_total");
    agent.stop();
    assert!(deployment.history().next().unwrap().raw.duration_nanos > 7_900_000_000);
    assert!(taken > 0 && taken == count(&deployment, |_| true) as u64);
    assert!(deployment.files("journal").is_empty());
}
