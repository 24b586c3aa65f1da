//! Credentials, and what `check --push` says of a destination.

use std::io::{self, Write as _};
use std::net::TcpListener;
use std::{fs, thread};

use rootward_tests::{CommandExt, Deployment, Finished, rootward, scratch, spare_address};

use crate::stand_in::{Behavior, Collector};
use crate::{BRISK, KINDS, all_kinds, assert_all_arrived, drain, pulse};

fn check(kind: &str, url: &str, flags: &[&str]) -> Finished {
    rootward().arg("check").arg(format!("--push={kind}={url}")).args(flags).finish()
}

#[test]
fn check_sends_a_password_a_tenant_and_extra_headers() {
    let (collector, folder) = (Collector::start(), scratch());
    // "me:pa ss"
    collector.require(&[
        ("authorization", "Basic bWU6cGEgc3M="),
        ("x-scope-orgid", "team-a"),
        ("x-api-key", "a=b"),
    ]);
    let password = folder.path().join("password");
    fs::write(&password, "\u{feff}pa ss\r\n").unwrap();
    let password = format!("--push-password-file={}", password.display());
    let flags =
        ["--push-user=me", &password, "--push-tenant=team-a", "--push-header=X-Api-Key=a=b"];
    for kind in KINDS {
        check(kind, &collector.url(), &flags).expect_code(0);
        assert_eq!(
            Vec::from_iter(collector.folded(kind, "samples")),
            [("rootward-check".into(), 1)]
        );
    }
}

#[test]
fn check_names_what_is_wrong() {
    let collector = Collector::start();
    let (url, closed) = (collector.url(), format!("http://{}", spare_address()));
    let says = |url: &str, advice: &str| {
        for kind in ["pyroscope", "otlp-grpc"] {
            let said = check(kind, url, &[]).expect_code(1).stdout;
            assert!(said.contains(advice), "{said}");
        }
    };
    says(&closed, "Connection refused");
    says(&format!("{url}/wrong"), "404 Not Found: check the URL");
    collector.set_behavior(Behavior::Answer(403));
    says(&url, "check the credentials");
    for (flag, advice) in [
        (format!("--push={url}"), "expected KIND=URL"),
        (format!("--push=pyroscop={url}"), "the kind must be"),
        (format!("--push=parca={}", collector.address), "must start with http://"),
    ] {
        assert!(rootward().args(["check", &flag]).fails(2).contains(advice), "{flag}");
    }
    let two_logins = ["--push-header=Authorization=Bearer a"];
    let said = check("parca", &url.replace("//", "//me:b@"), &two_logins).expect_code(2).stderr;
    assert!(said.contains("give only one of"), "{said}");
}

#[test]
fn check_knows_a_grpc_port_by_its_greeting() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        let (mut stream, _) = listener.accept()?;
        // An empty SETTINGS frame.
        stream.write_all(&[0, 0, 0, 4, 0, 0, 0, 0, 0])?;
        io::copy(&mut stream, &mut io::sink())
    });
    let said = check("otlp-http", &url, &[]).expect_code(1).stdout;
    assert!(said.contains("may be a gRPC port"), "{said}");
}

#[test]
fn windows_wait_for_a_mended_token_and_no_secret_is_shown() {
    let collector = Collector::start();
    collector.require(&[("authorization", "Bearer new-s3cret")]);
    let more = "token_file = 'token'\nheaders = { X-Api-Key = 'key-s3cret' }";
    let pushes = all_kinds(&format!("{}?key=url-s3cret", collector.url()), more);
    let deployment = Deployment::new(&format!("{BRISK}{pushes}"));
    deployment.write("token", "old-s3cret\n");
    let (agent, load) = (deployment.start(), pulse(&deployment));
    agent.wait_for("rootward_push_requests_total{result=\"misconfigured\"}", 12);
    deployment.write("token", "new-s3cret\n");
    drain(&agent, load);
    assert_all_arrived(&deployment, &collector, &KINDS);
    let shown = agent.metrics().text + &agent.stop().stderr;
    assert!(shown.contains("401") && shown.contains("[hidden]"), "{shown}");
    assert!(!shown.contains("s3cret"), "{shown}");
}

#[test]
fn windows_wait_for_a_mended_url() {
    let collector = Collector::start();
    let config = |path| format!("{BRISK}{}", all_kinds(&(collector.url() + path), ""));
    let deployment = Deployment::new(&config("/wrong"));
    let (agent, load) = (deployment.start(), pulse(&deployment));
    agent.wait_for("rootward_spool_windows", 16);
    deployment.configure(&config(""));
    assert!(agent.reload());
    drain(&agent, load);
    assert_all_arrived(&deployment, &collector, &KINDS);
}
