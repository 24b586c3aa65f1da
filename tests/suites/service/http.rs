//! The routes, and who may use them.

use std::net::TcpStream;
use std::os::unix::process::CommandExt as _;
use std::process::Command;

use rootward_tests::{Agent, CommandExt, Deployment, scratch};

use crate::{BRISK, pulse};

#[test]
fn go_tool_pprof_takes_a_profile_without_waiting_for_the_interval() {
    let (deployment, folder) = (Deployment::new("frequency = 499\ninterval = '20m'"), scratch());
    let (agent, _load) = (deployment.start(), pulse(&deployment));
    let url = format!("http://{}/debug/pprof/profile?seconds=1", agent.address);
    let mut pprof = Command::new("go");
    let top =
        pprof.args(["tool", "pprof", "-top", &url]).env("PPROF_TMPDIR", folder.path()).succeeds();
    assert!(top.stdout.contains("Type: cpu") && top.stdout.contains(" beat"), "{top}");
}

#[test]
fn a_capture_spans_windows_and_takes_nothing_from_the_history() {
    let deployment = Deployment::new(BRISK);
    let (agent, _load) = (deployment.start(), pulse(&deployment));
    let capture = agent.capture(1);
    let start = capture.raw.time_nanos - 100_000;
    let span = start..start + capture.raw.duration_nanos;
    assert!(capture.raw.duration_nanos > 900_000_000 && capture.count(|it| it.has("beat")) > 0);
    let within = deployment.history().filter(|window| span.contains(&window.raw.time_nanos));
    assert_eq!(within.map(|window| window.count(|_| true)).sum::<i64>(), capture.count(|_| true));
}

#[test]
fn wrong_requests_are_refused_and_idle_connections_block_nobody() {
    let deployment = Deployment::new("");
    let agent = deployment.start();
    let _idle: Vec<_> = (0..20).map(|_| TcpStream::connect(agent.address).unwrap()).collect();
    for seconds in ["0", "601", "-1", "soon"] {
        assert_eq!(agent.get(&format!("/debug/pprof/profile?seconds={seconds}"), &[]).0, 400);
    }
    assert_eq!(agent.get("/nothing", &[]).0, 404);
    assert_eq!(agent.get("/healthz", &[]), (200, b"ok\n".into()));
    let metrics = agent.metrics();
    assert!(metrics.exact("process_cpu_seconds_total") > 0.0);
    assert!(metrics.get("process_resident_memory_bytes") > 1 << 20);
}

#[test]
fn another_user_gets_metrics_but_no_profile() {
    let deployment = Deployment::new("");
    let agent = deployment.start();
    let as_nobody = |route: &str| {
        let mut curl = Command::new("curl");
        curl.uid(65534).gid(65534).args([
            "--silent",
            "--noproxy",
            "*",
            "--write-out",
            "%{http_code}",
        ]);
        curl.arg(format!("http://{}{route}", agent.address)).succeeds().stdout
    };
    assert!(as_nobody("/metrics").ends_with("200"));
    assert!(as_nobody("/debug/pprof/profile?seconds=1").ends_with("403"));
}

#[test]
fn a_token_guards_all_but_the_health_check_and_a_reload_changes_it() {
    let deployment = Deployment::new("[http]\ntoken_file = 'token'");
    deployment.write("token", "first\n");
    let agent = deployment.start();
    let status =
        |route, token: &str| agent.get(route, &[&format!("Authorization: Bearer {token}")]).0;
    assert_eq!([status("/metrics", "first"), status("/healthz", "")], [200, 200]);
    assert_eq!([status("/metrics", "second"), status("/debug/pprof/profile", "")], [401, 401]);
    deployment.write("token", "second\n");
    agent.process.signal(libc::SIGHUP);
    agent.process.wait_for_output("reloaded");
    assert_eq!([status("/metrics", "first"), status("/metrics", "second")], [401, 200]);
}

#[test]
fn listening_beyond_loopback_needs_a_token_or_an_opt_out() {
    let deployment = Deployment::new("");
    let check = || {
        let mut command = deployment.command();
        command.args(["--check-config", "--listen", ":7411"]);
        command
    };
    assert!(check().fails(2).contains("http.token_file"));
    check().arg("--allow-anonymous").succeeds();
    check().arg("--token-file").arg(deployment.write("token", "word")).succeeds();
    deployment.configure("http.allow_anonymous = true");
    check().succeeds();
    check().env("ROOTWARD_ALLOW_ANONYMOUS", "no").fails(2);
}

#[test]
fn a_port_in_use_is_named() {
    let (first, second) = (Deployment::new(""), Deployment::new(""));
    let agent = Agent::start(&mut first.command());
    let error = second.command().arg(format!("--listen={}", agent.address)).fails(1);
    assert!(error.contains(&format!("cannot listen on {}", agent.address)), "{error}");
}
