//! The routes, and who may use them.

use std::io::{self, Read as _};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::unix::process::CommandExt as _;
use std::process::Command;
use std::{fs, thread};

use rootward_tests::{
    Agent, CommandExt, Deployment, Profile, rootward, rootward_path, scratch, wait_until,
};

use crate::{BRISK, count, pulse};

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
    assert!(capture.raw.duration_nanos > 900_000_000 && capture.count(|it| it.has("beat")) > 0);
    agent.stop();
    let span = capture.raw.time_nanos..capture.raw.time_nanos + capture.raw.duration_nanos;
    let (mut inside, mut touched) = (0, 0);
    for window in deployment.history() {
        let (start, samples) = (window.raw.time_nanos, window.count(|_| true));
        let end = start + window.raw.duration_nanos;
        inside += samples * i64::from(span.contains(&start) && span.contains(&end));
        touched += samples * i64::from(start < span.end && end > span.start);
    }
    assert!((inside..=touched).contains(&capture.count(|_| true)), "{inside} to {touched}");
}

#[test]
fn captures_leave_the_historys_window_whole() {
    let deployment = Deployment::new("frequency = 499\ninterval = '20m'\nevents = ['cpu', 'wait']");
    let (agent, load) = (deployment.start(), pulse(&deployment));
    let captured: i64 = [1, 1].map(|seconds| agent.capture(seconds).count(|_| true)).iter().sum();
    drop(load);
    assert_eq!(agent.metrics().get("rootward_windows_total"), 0);
    assert_eq!(deployment.history().count(), 0);
    agent.stop();
    let [window] = &Vec::from_iter(deployment.history())[..] else { panic!("the window was cut") };
    assert!(captured > 0 && window.count(|_| true) >= captured);
    assert!(window.raw.duration_nanos >= 2_000_000_000);
}

#[test]
fn a_capture_beside_the_history_that_holds_it_counts_once() {
    let deployment = Deployment::new(BRISK);
    let (agent, _load) = (deployment.start(), pulse(&deployment));
    let (state, [now, sum]) =
        (deployment.state(), ["now.pb.gz", "sum.pb.gz"].map(|it| deployment.path(it)));
    let url = format!("http://{}/debug/pprof/profile?seconds=1", agent.address);
    Command::new("curl").args(["-sf", "--noproxy", "*", &url, "-o"]).arg(&now).succeeds();
    agent.stop();
    assert!(Profile::read(&now).count(|_| true) > 0);
    for inputs in [[&state, &now], [&now, &state]] {
        rootward().arg("merge").args(inputs).arg("-o").arg(&sum).succeeds();
        assert_eq!(Profile::read(&sum).count(|_| true), count(&deployment, |_| true));
    }
}

#[test]
fn wrong_requests_are_refused_and_idle_connections_block_nobody() {
    let deployment = Deployment::new("");
    let agent = deployment.start();
    let _idle: Vec<_> = (0..20).map(|_| TcpStream::connect(agent.address).unwrap()).collect();
    for seconds in ["0", "601", "-1", "soon"] {
        assert_eq!(agent.get(&format!("/debug/pprof/profile?seconds={seconds}"), &[]).0, 400);
    }
    let (status, text) = agent.get("/debug/pprof/profile?secs=1", &[]);
    assert!(status == 400 && String::from_utf8_lossy(&text).contains("expected `seconds`"));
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

/// Forwards one connection, byte for byte, as `ssh -L` or a container engine does.
fn tunnel(to: SocketAddr) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        let (client, server) = (listener.accept().unwrap().0, TcpStream::connect(to).unwrap());
        thread::scope(|scope| {
            scope.spawn(|| io::copy(&mut &client, &mut &server));
            let _ = io::copy(&mut &server, &mut &client);
            let _ = client.shutdown(Shutdown::Both);
        });
    });
    address
}

/// The status with which curl, run as `user`, is answered for a profile.
fn curl_status(user: u32, address: SocketAddr, flags: &[&str]) -> String {
    let mut curl = Command::new("curl");
    curl.uid(user).gid(user).args([
        "-s",
        "--noproxy",
        "*",
        "-o",
        "/dev/null",
        "-w",
        "%{http_code}",
    ]);
    curl.args(flags)
        .arg(format!("http://{address}/debug/pprof/profile?seconds=1"))
        .succeeds()
        .stdout
}

#[test]
fn a_tunnel_that_runs_as_root_makes_nobody_root() {
    let deployment = Deployment::new("");
    let agent = deployment.start();
    assert_eq!(curl_status(65534, tunnel(agent.address), &[]), "403");
    assert_eq!(curl_status(65534, tunnel(agent.address), &["--oauth2-bearer", "guess"]), "403");
    assert_eq!(curl_status(0, agent.address, &[]), "200");

    let token = fs::read_to_string(deployment.state().join("http-token")).unwrap();
    agent.stop();
    let agent = deployment.start();
    assert_eq!(
        curl_status(65534, tunnel(agent.address), &["--oauth2-bearer", token.trim()]),
        "200"
    );
}

#[test]
fn a_script_of_roots_needs_no_token_unless_others_can_write_to_it() {
    let deployment = Deployment::new("");
    let agent = deployment.start();
    let status = |input: &str| {
        let script = format!(
            r"for fd in $(ls /proc/$$/fd); do ((fd < 3)) || exec {{fd}}<&-; done
            {input}; exec 3<>/dev/tcp/127.0.0.1/{}
            printf 'GET /debug/pprof/profile?seconds=1 HTTP/1.0\r\n\r\n' >&3; read -r line <&3; echo $line",
            agent.address.port()
        );
        Command::new("bash").args(["-c", &script]).succeeds().stdout
    };
    assert!(status("exec </dev/null").contains(" 200 "));
    assert!(status("exec < <(true)").contains(" 403 "));
}

#[test]
fn more_idle_connections_than_the_limit_lose_their_place_and_a_capture_keeps_its_own() {
    let deployment = Deployment::new("interval = '20m'");
    let agent = deployment.start();
    thread::scope(|scope| {
        let capture = scope.spawn(|| agent.capture(3));
        wait_until("the capture's checkpoint", || !deployment.files("journal").is_empty());
        let idle: Vec<_> = (0..100).map(|_| TcpStream::connect(agent.address).unwrap()).collect();
        assert_eq!(agent.get("/healthz", &[]).0, 200);
        // Had the answer waited for their time to run out, these would be closed alike.
        let is_open = |mut stream: &TcpStream| {
            stream.set_nonblocking(true).unwrap();
            stream.read(&mut [0]).is_err_and(|cause| cause.kind() == io::ErrorKind::WouldBlock)
        };
        assert_eq!([&idle[0], &idle[50], &idle[99]].map(is_open), [false, true, true]);
        capture.join().unwrap();
    });
}

#[test]
fn a_taken_default_port_does_not_stop_the_sampling() {
    let deployment = Deployment::new(BRISK);
    // A network namespace of its own keeps the test off this machine's port.
    let script = r#"ip link set lo up; ROOTWARD_LISTEN=127.0.0.1:7411 "$1" agent --state-dir first -p $$ 2>first.log &
        until grep -q listening first.log; do sleep 0.1; done
        echo $! >first.pid; unset ROOTWARD_LISTEN; exec "$@""#;
    let mut isolated = Command::new("unshare");
    isolated.args(["--net", "sh", "-c", script, "sh"]).arg(rootward_path());
    let (agent, _load) = (deployment.aim(isolated).start(), pulse(&deployment));
    agent.wait_for_output("cannot listen on 127.0.0.1:7411");
    wait_until("a stored sample", || count(&deployment, |_| true) > 0);
    let first = fs::read_to_string(deployment.path("first.pid")).unwrap();
    Command::new("sh").args(["-c", "kill $0", first.trim()]).succeeds();
    agent.wait_for_output("listening on http://127.0.0.1:7411");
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
