//! What the windows hold.

use std::process::Command;
use std::time::Duration;
use std::{fs, thread};

use rootward_tests::{Agent, CommandExt, Deployment, Profile, Workload, rootward, scratch};

use crate::{BRISK, assert_near, count, gaps, pulse};

#[test]
fn windows_meet_exactly_and_hold_every_sample() {
    let deployment = Deployment::new("frequency = 999\ninterval = '200ms'");
    let agent = deployment.start();
    deployment.cgroup.command(Workload::new("split.c").build()).arg("2").succeeds();
    agent.wait_for_a_new_window();
    let metrics = agent.metrics();
    agent.stop();

    let windows: Vec<_> = deployment.history().collect();
    assert!(windows.len() >= 5 && gaps(&windows).is_empty(), "{:?}", gaps(&windows));
    assert_near(count(&deployment, |sample| sample.has("main") && sample.is_whole()), 1998.0, 0.1);
    let written = count(&deployment, |_| true) as u64;
    assert_eq!(metrics.get("rootward_samples_taken_total"), written);
    assert_eq!(metrics.get("rootward_samples_total"), written);
}

#[test]
fn by_default_it_samples_at_19_hz_and_sigterm_stores_the_open_window() {
    let deployment = Deployment::new("");
    let agent = deployment.start();
    deployment.cgroup.command(Workload::new("split.c").build()).arg("1").succeeds();
    assert!(agent.stop().stderr.contains("sampling at 19 Hz in windows of 10s"));
    assert!(count(&deployment, |sample| sample.has("burn")) > 0);
    assert!(deployment.history().all(|window| window.raw.period == 1_000_000_000 / 19));
}

#[test]
fn samples_are_labelled_with_their_place_and_rules_choose_among_them() {
    let id = "0123456789abcdef".repeat(4);
    let deployment = Deployment::new(&format!(
        "{BRISK}labels = {{ env = 'test' }}
        keep = [{{ systemd_unit = 'w?b.service' }}, {{ container_id = '*' }}]
        drop = [{{ process = 'vault*' }}]"
    ));
    let agent = deployment.start();
    let [web, cron, container] = ["web.service", "cron.service", &format!("docker-{id}.scope")]
        .map(|it| deployment.cgroup.child(it));
    for (cgroup, name) in [(&web, "shop"), (&web, "vault-1"), (&cron, "job"), (&container, "cache")]
    {
        cgroup.command(Workload::new("split.c").named(name).build()).arg("0.1").succeeds();
    }
    agent.wait_for_a_new_window();
    assert!(agent.metrics().get("rootward_samples_total{outcome=\"filtered\"}") >= 40);
    agent.stop();

    let of = |process: &str, key: &str, value: &str| {
        count(&deployment, |it| it.label("process") == process && it.label(key) == value)
    };
    assert!(
        of("shop", "systemd_unit", "web.service") >= 20 && of("cache", "container_id", &id) >= 20
    );
    assert!(deployment.history().all(|window| {
        window.raw.string_table.iter().all(|text| !text.contains("vault") && !text.ends_with("job"))
    }));
    let is_stamped =
        |it: &rootward_tests::Sample| it.label("env") == "test" && !it.label("host").is_empty();
    assert_eq!(count(&deployment, |sample| !is_stamped(sample)), 0);
}

#[test]
fn a_stopped_agent_catches_up_or_counts_what_it_missed() {
    let deployment = Deployment::new("frequency = 4999\ninterval = '200ms'");
    let agent = deployment.start();
    agent.process.signal(libc::SIGSTOP);
    deployment.cgroup.command(Workload::new("split.c").build()).arg("2").succeeds();
    thread::sleep(Duration::from_secs(1));
    agent.process.signal(libc::SIGCONT);
    agent.wait_for_a_new_window();
    let metrics = agent.metrics();
    agent.stop();
    let lost = metrics.get("rootward_samples_total{outcome=\"lost\"}") as i64;
    let taken = count(&deployment, |_| true) + lost;
    assert_eq!(metrics.get("rootward_samples_taken_total"), taken as u64);
    assert_near(taken, 9998.0, 0.15);
    let windows: Vec<_> = deployment.history().collect();
    assert!(gaps(&windows).is_empty(), "{:?}", gaps(&windows));
}

#[test]
fn record_and_the_agent_each_get_every_sample_of_one_program() {
    let (deployment, folder) = (Deployment::new(BRISK), scratch());
    let agent = deployment.start();
    let mut record = deployment.cgroup.command(rootward().get_program());
    record.current_dir(&folder).args(["record", "-o", "out.pb.gz", "--"]);
    record.arg(Workload::new("split.c").build()).arg("1.5").succeeds();
    agent.stop();
    let recorded = Profile::read(folder.path().join("out.pb.gz"));
    assert_near(recorded.count(|sample| sample.has("burn")), 1.5 * 999.0, 0.1);
    assert_near(count(&deployment, |sample| sample.has("burn")), 1.5 * 499.0, 0.1);
}

#[test]
fn an_agent_ends_with_the_processes_that_are_its_target() {
    let (deployment, folder) = (Deployment::new(""), scratch());
    let load = pulse(&deployment);
    let mut command = rootward();
    command.args(["agent", "-F", "499", "--interval", "200ms", "--listen", "127.0.0.1:0"]);
    command.arg("--state-dir").arg(folder.path()).arg("-p").arg(load.pid().to_string());
    let agent = Agent::start(&mut command);
    agent.wait_for("rootward_samples_taken_total", 20);
    drop(load);
    agent.process.wait().expect_code(0);
    let report = Command::new(command.get_program()).arg("report").arg(folder.path()).succeeds();
    assert!(report.stdout.contains("burn"), "{report}");
}

#[test]
fn a_cgroup_that_is_made_anew_is_followed() {
    let deployment = Deployment::new(BRISK);
    let agent = deployment.start();
    fs::remove_dir(deployment.cgroup.path()).unwrap();
    agent.wait_for_a_new_window();
    fs::create_dir(deployment.cgroup.path()).unwrap();
    let _load = pulse(&deployment);
    agent.process.wait_for_output("made anew");
    assert!(agent.capture(1).count(|sample| sample.has("beat") && sample.is_whole()) > 0);
    assert_eq!(agent.stop().stderr.matches("made anew").count(), 1);
}

#[test]
fn an_agent_runs_a_command_and_ends_with_it() {
    let (deployment, mut command) = (Deployment::new(""), rootward());
    command.args(["agent", "-F", "499", "--listen", "off", "--state-dir"]).arg(deployment.state());
    command.arg("--").arg(Workload::new("split.c").build()).arg("0.5").succeeds();
    assert_near(count(&deployment, |sample| sample.has("burn")), 250.0, 0.2);
}
