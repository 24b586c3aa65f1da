//! What a reader is told of the time that a state folder does not cover.

use std::time::{Duration, SystemTime};
use std::{fs, thread};

use rootward_tests::{CommandExt, Deployment, Profile, rootward};
use serde_json::Value;

use crate::{BRISK, pulse};

pub fn report(deployment: &Deployment, flags: &[&str]) -> Value {
    let mut command = rootward();
    command.arg("report").arg(deployment.state()).arg("--json").args(flags);
    serde_json::from_str(&command.succeeds().stdout).unwrap()
}

pub fn gaps(report: &Value) -> Vec<[i64; 2]> {
    let ends = |gap: &Value| ["from_nanos", "to_nanos"].map(|key| gap[key].as_i64().unwrap());
    report["gaps"].as_array().unwrap().iter().map(ends).collect()
}

pub fn end(window: &Profile) -> i64 {
    window.raw.time_nanos + window.raw.duration_nanos
}

pub fn now() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos() as i64
}

fn time(nanos: i64) -> String {
    humantime::format_rfc3339_nanos(SystemTime::UNIX_EPOCH + Duration::from_nanos(nanos as u64))
        .to_string()
}

#[test]
fn the_time_between_two_agents_and_that_of_a_damaged_window_are_gaps() {
    let deployment = Deployment::new(BRISK);
    let _load = pulse(&deployment);
    let run = || {
        let agent = deployment.start();
        agent.wait_for("rootward_windows_total", 4);
        agent.stop();
        deployment.history().count()
    };
    let first_run = run();
    assert_eq!(gaps(&report(&deployment, &[])), [[0; 2]; 0]);
    thread::sleep(Duration::from_secs(1));
    run();
    let windows: Vec<_> = deployment.history().collect();
    let [from, to] = [end(&windows[first_run - 1]), windows[first_run].raw.time_nanos];
    assert_eq!(gaps(&report(&deployment, &[])), [[from, to]]);
    let middle = from + 500_000_000;
    assert_eq!(gaps(&report(&deployment, &["--since", &time(middle)])), [[middle, to]]);
    assert_eq!(gaps(&report(&deployment, &["--until", &time(middle)])), [[from, middle]]);

    let damaged = (1..first_run - 1).max_by_key(|&at| windows[at].raw.duration_nanos).unwrap();
    fs::write(&deployment.files("history")[damaged], b"\x1f\x8b").unwrap();
    let hole = [end(&windows[damaged - 1]), windows[damaged + 1].raw.time_nanos];
    assert_eq!(gaps(&report(&deployment, &[])), [hole, [from, to]]);
}

#[test]
fn the_time_since_a_kill_is_a_gap() {
    let deployment = Deployment::new(BRISK);
    let (agent, _load) = (deployment.start(), pulse(&deployment));
    agent.wait_for("rootward_windows_total", 4);
    assert_eq!(gaps(&report(&deployment, &[])), [[0; 2]; 0]);
    drop(agent);
    thread::sleep(Duration::from_millis(200));
    let (asked, found) = (now(), gaps(&report(&deployment, &[])));
    let last = deployment.history().last().unwrap();
    assert!(
        matches!(found[..], [[from, to]] if from >= end(&last) && from < asked && to >= asked),
        "{found:?}"
    );
}

#[test]
fn before_the_first_window_a_reader_is_told_when_it_closes() {
    let deployment = Deployment::new("interval = '20m'");
    let _agent = deployment.start();
    let error = rootward().arg("report").arg(deployment.state()).fails(1);
    let told = regex::Regex::new("the first closes in (20m|1[6-9]m).*, at 20").unwrap();
    assert!(told.is_match(&error), "{error}");
}
