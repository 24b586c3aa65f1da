//! The state folder.

use std::fs;
use std::os::unix::fs::PermissionsExt as _;

use rootward_tests::{CommandExt, Deployment, rootward, spare_address, wait_until};

use crate::{BRISK, pulse};

#[test]
fn a_second_agent_on_the_folder_is_refused_and_harms_nothing() {
    let deployment = Deployment::new(BRISK);
    let agent = deployment.start();
    let error = deployment.command().fails(1);
    assert!(error.contains(&format!("another agent (pid {})", agent.process.pid())), "{error}");
    agent.wait_for_a_new_window();
    agent.stop();
    assert_eq!(deployment.start().metrics().get("rootward_windows_lost_total"), 0);
}

#[test]
fn the_window_that_a_kill_cuts_off_is_counted_by_the_next_agent() {
    let deployment = Deployment::new("interval = '20m'");
    drop(deployment.start());
    let metrics = deployment.start().metrics();
    assert_eq!(metrics.get("rootward_windows_lost_total{reason=\"killed\"}"), 1);
}

#[test]
fn nothing_in_the_folder_is_open_to_others() {
    let push = format!("push = [{{ kind = 'parca', url = 'http://{}' }}]", spare_address());
    let deployment = Deployment::new(&format!("{BRISK}{push}"));
    let (agent, _load) = (deployment.start(), pulse(&deployment));
    agent.wait_for("rootward_spool_windows", 1);
    agent.stop();
    let inside = ["", "history", "spool/parca"].map(|folder| deployment.files(folder));
    assert!(inside.iter().all(|files| !files.is_empty()));
    for path in inside.concat().into_iter().chain([deployment.state()]) {
        let mode = fs::metadata(&path).unwrap().permissions().mode();
        assert_eq!(mode & 0o77, 0, "{}", path.display());
    }
}

#[test]
fn the_history_keeps_to_its_size_and_report_reads_it_meanwhile() {
    let deployment = Deployment::new(&format!("{BRISK}[history]\nmax_size = '64 KiB'"));
    let (agent, _load) = (deployment.start(), pulse(&deployment));
    agent.wait_for("rootward_windows_total", 20);
    let report = rootward()
        .arg("report")
        .arg(deployment.state())
        .args(["--where", "process=pulse"])
        .succeeds();
    assert!(report.stdout.contains("beat"), "{report}");
    assert!(agent.metrics().get("rootward_history_bytes") <= 64 << 10);

    deployment.configure(&format!("{BRISK}[history]\nmax_size = 0"));
    assert!(agent.reload());
    wait_until("an empty history", || deployment.files("history").is_empty());
}
