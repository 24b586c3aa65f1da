//! The state folder.

use std::io::{BufRead as _, BufReader, Write as _};
use std::net::TcpListener;
use std::process::Command;
use std::{fs, thread};

use rootward_tests::{
    Agent, CommandExt, Deployment, rootward, rootward_path, spare_address, wait_until,
};

use crate::{BRISK, pulse, stripped_pulse};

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

/// The URL of a debuginfod server that has only `file`, whatever it is asked for.
fn debuginfod(file: Vec<u8>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let head = format!("HTTP/1.0 200 OK\r\ncontent-length: {}\r\n\r\n", file.len());
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
            let _ = stream.write_all(&[head.as_bytes(), &file].concat());
        }
    });
    url
}

#[test]
fn a_download_that_outlasts_the_timeout_is_given_up() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", server.local_addr().unwrap());
    let deployment = Deployment::new(&format!("{BRISK}debuginfod_urls = ['{url}']"));
    let program = stripped_pulse(&deployment);
    fs::remove_file(program.with_extension("debug")).unwrap();
    let _agent = Agent::start(deployment.command().args(["--debuginfod-timeout", "1s"]));
    let _load = deployment.cgroup.command(program).start();
    let (mut stream, _) = server.accept().unwrap();
    BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
    stream.write_all(b"HTTP/1.0 200 OK\r\ncontent-length: 1000000\r\n\r\n").unwrap();
    wait_until("the agent to hang up", || stream.write_all(b"x").is_err());
}

#[test]
fn history_spool_and_cache_are_closed_to_others_whatever_the_umask() {
    let deployment = Deployment::new("");
    let program = stripped_pulse(&deployment);
    let server = debuginfod(fs::read(program.with_extension("debug")).unwrap());
    fs::remove_file(program.with_extension("debug")).unwrap();
    deployment.configure(&format!(
        "{BRISK}debuginfod_urls = ['{server}']\npush = [{{ kind = 'parca', url = 'http://{}' }}]",
        spare_address()
    ));
    let mut careless = Command::new("sh");
    careless.args(["-c", r#"umask 0; exec "$@""#, "sh"]).arg(rootward_path());
    let agent = Agent::start(&mut deployment.aim(careless));
    let _load = deployment.cgroup.command(program).start();
    wait_until("the downloaded names", || agent.capture(1).count(|it| it.has("beat")) > 0);
    agent.stop();
    for folder in ["history", "spool/parca", "debuginfod"] {
        assert!(!deployment.files(folder).is_empty(), "{folder}");
    }
    let open = Command::new("find").arg(deployment.state()).args(["-perm", "/077"]).succeeds();
    assert_eq!(open.stdout, "");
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
