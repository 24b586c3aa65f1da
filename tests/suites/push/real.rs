//! Against real servers, whose addresses come from the environment. See docs/collectors.md.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;
use std::time::{Duration, Instant, SystemTime};
use std::{env, fs, thread};

use base64::prelude::{BASE64_STANDARD, Engine as _};
use prost::Message as _;
use rootward_tests::{CommandExt, Deployment, Profile, Record, Workload, scratch, spare_address};
use serde_json::json;

use crate::stand_in::Collector;
use crate::{crowd, drain, pulse, table};

type Folded = BTreeMap<String, i64>;

/// Each sample type, and its id in Pyroscope and Parca.
const TYPES: [(&str, &str); 4] = [
    ("cpu", "process_cpu:cpu:nanoseconds:cpu:nanoseconds"),
    ("off_cpu", "off_cpu:off_cpu:nanoseconds:off_cpu:nanoseconds"),
    ("waits", "off_cpu:waits:count:off_cpu:nanoseconds"),
    ("sched_delay", "sched_delay:sched_delay:nanoseconds:sched_delay:nanoseconds"),
];

const MEMORY_TYPES: [(&str, &str); 4] = [
    ("resident", "bytes"),
    ("inuse_space", "bytes"),
    ("inuse_objects", "count"),
    ("alloc_space", "bytes"),
];

fn setting(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("set {name}: see docs/collectors.md"))
}

/// Known workloads that an agent has pushed, under a value of the label `run` of their own.
struct Run {
    deployment: Deployment,
    id: String,
}

impl Run {
    fn push(kind: &str, url: &str) -> Self {
        let id = format!("{kind}-{:08x}", fastrand::u32(..));
        let deployment = Deployment::new(&format!(
            "frequency = 9999\ninterval = '6s'\nevents = ['cpu', 'wait', 'sched']\n\
             labels = {{ run = '{id}' }}\n{}",
            table(kind, url)
        ));
        let (agent, load) = (deployment.start(), pulse(&deployment));
        // Its windows are too large for one request.
        deployment.cgroup.command(Workload::new("maze.c").build()).args(["2", "16"]).succeeds();
        deployment.cgroup.command(Workload::new("split.c").build()).arg("1").succeeds();
        deployment.cgroup.command(Workload::new("waits.c").build()).succeeds();
        crowd(&deployment, 40);
        drain(&agent, load);
        assert_eq!(
            agent.metrics().get("rootward_push_windows_dropped_total"),
            0,
            "{}",
            agent.log()
        );
        Self { deployment, id }
    }

    /// Compares every stack with the history.
    fn assert_read_back(&self, sample_type: &str, read: impl Fn() -> Folded) {
        let mut stored = Folded::new();
        self.deployment.history().for_each(|window| add(&mut stored, window.folded(sample_type)));
        assert_equal_soon(sample_type, stored, read);
    }
}

/// The server needs time to store a profile.
fn assert_equal_soon(sample_type: &str, stored: Folded, read: impl Fn() -> Folded) {
    assert!(!stored.is_empty());
    let start = Instant::now();
    while read() != stored && start.elapsed() < Duration::from_secs(20) {
        thread::sleep(Duration::from_millis(500));
    }
    let (stored, read) = (BTreeSet::from_iter(stored), BTreeSet::from_iter(read()));
    let missing = Vec::from_iter(stored.difference(&read).take(5));
    let extra = Vec::from_iter(read.difference(&stored).take(5));
    assert!(stored == read, "{sample_type}: stored {missing:#?}, but read {extra:#?}");
}

fn add(totals: &mut Folded, more: Folded) {
    more.into_iter().for_each(|(stack, value)| *totals.entry(stack).or_default() += value);
}

fn http() -> reqwest::blocking::Client {
    #[expect(deprecated, reason = "the client insists on one, though it speaks no TLS here")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    reqwest::blocking::Client::new()
}

fn only_column(profile: &Profile) -> Folded {
    profile.sample_types.first().map(|(name, _)| profile.folded(name)).unwrap_or_default()
}

#[derive(prost::Message)]
struct SelectMergeProfile {
    #[prost(string, tag = "1")]
    profile_type: String,
    #[prost(string, tag = "2")]
    selector: String,
    #[prost(int64, tag = "3")]
    start: i64,
    #[prost(int64, tag = "4")]
    end: i64,
}

fn read_pyroscope(url: &str, profile_type: &str, run: &str) -> Folded {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
    let query = SelectMergeProfile {
        profile_type: profile_type.into(),
        selector: format!("{{run=\"{run}\"}}"),
        start: now - 600_000,
        end: now,
    };
    let request = http().post(format!("{url}/querier.v1.QuerierService/SelectMergeProfile"));
    let request = request.header("content-type", "application/proto").body(query.encode_to_vec());
    let body = request.send().unwrap().error_for_status().unwrap().bytes().unwrap();
    if body.is_empty() { Folded::new() } else { only_column(&Profile::decode(&body)) }
}

fn assert_pyroscope_keeps(kind: &str) {
    let url = setting("ROOTWARD_TEST_PYROSCOPE");
    let run = Run::push(kind, &url);
    // What it takes for duplicates goes only when it compacts.
    thread::sleep(Duration::from_secs(30));
    for (sample_type, id) in TYPES {
        run.assert_read_back(sample_type, || read_pyroscope(&url, id, &run.id));
    }
}

#[test]
#[ignore = "needs a real Pyroscope"]
fn pyroscope() {
    assert_pyroscope_keeps("pyroscope");
}

#[test]
#[ignore = "needs a real Pyroscope"]
fn pyroscope_over_otlp_grpc() {
    assert_pyroscope_keeps("otlp-grpc");
}

#[test]
#[ignore = "needs a real Pyroscope"]
fn pyroscope_over_otlp_http() {
    assert_pyroscope_keeps("otlp-http");
}

fn read_parca(url: &str, profile_type: &str, run: &str) -> Folded {
    let time = |time| humantime::format_rfc3339_seconds(time).to_string();
    let (now, margin) = (SystemTime::now(), Duration::from_secs(600));
    let query = [
        ("mode", "MODE_MERGE".into()),
        ("report_type", "REPORT_TYPE_PPROF".into()),
        ("merge.query", format!("{profile_type}{{run=\"{run}\"}}")),
        ("merge.start", time(now - margin)),
        ("merge.end", time(now + margin)),
    ];
    let url = reqwest::Url::parse_with_params(&format!("{url}/api/profiles/query"), query).unwrap();
    let body = http().get(url).send().unwrap().error_for_status().unwrap().bytes().unwrap();
    let answer: serde_json::Value = serde_json::from_slice(&body).unwrap();
    only_column(&Profile::decode(
        &BASE64_STANDARD.decode(answer["pprof"].as_str().unwrap()).unwrap(),
    ))
}

#[test]
#[ignore = "needs a real Parca"]
fn parca() {
    let url = setting("ROOTWARD_TEST_PARCA");
    let run = Run::push("parca", &url);
    for (sample_type, id) in TYPES {
        run.assert_read_back(sample_type, || read_parca(&url, &format!("{id}:delta"), &run.id));
    }
}

/// Records memory, and gives the file and the value of its label `run`.
fn record_memory(kind: &str, url: &str) -> (Profile, String) {
    let id = format!("memory-{:08x}", fastrand::u32(..));
    let flags =
        ["--events=memory,alloc", &format!("--label=run={id}"), &format!("--push={kind}={url}")];
    let recording = Record::new().args(flags).command(Workload::new("keeps.c").build(), &["8"]);
    (recording.run().profile, id)
}

#[test]
#[ignore = "needs a real Pyroscope"]
fn pyroscope_has_memory_under_its_usual_types() {
    let url = setting("ROOTWARD_TEST_PYROSCOPE");
    let (file, id) = record_memory("pyroscope", &url);
    for (sample_type, unit) in MEMORY_TYPES {
        let profile_type = format!("memory:{sample_type}:{unit}:space:bytes");
        assert_equal_soon(sample_type, file.folded(sample_type), || {
            read_pyroscope(&url, &profile_type, &id)
        });
    }
}

#[test]
#[ignore = "needs a real Parca"]
fn parca_has_memory_under_its_usual_types() {
    let url = setting("ROOTWARD_TEST_PARCA");
    let (file, id) = record_memory("parca", &url);
    for (sample_type, unit) in MEMORY_TYPES {
        let delta = if sample_type.starts_with("alloc") { ":delta" } else { "" };
        let profile_type = format!("memory:{sample_type}:{unit}:space:bytes{delta}");
        assert_equal_soon(sample_type, file.folded(sample_type), || {
            read_parca(&url, &profile_type, &id)
        });
    }
}

/// The Collector stores nothing, so it passes all on to a stand-in.
#[test]
#[ignore = "needs a real OpenTelemetry Collector"]
fn opentelemetry_collector() {
    for kind in ["otlp-grpc", "otlp-http"] {
        let (behind, folder, address) = (Collector::start(), scratch(), spare_address());
        let pipeline = json!({ "receivers": ["otlp"], "processors": ["memory_limiter"], "exporters": ["otlp_http"] });
        let config = json!({
            "receivers": { "otlp": { "protocols": { &kind["otlp-".len()..]: { "endpoint": address } } } },
            "processors": { "memory_limiter": { "check_interval": "1s", "limit_mib": 1024 } },
            "exporters": { "otlp_http": { "endpoint": behind.url(), "sending_queue": { "enabled": false } } },
            // It would serve its own metrics on a fixed port.
            "service": { "telemetry": { "metrics": { "level": "none" } }, "pipelines": { "profiles": pipeline } },
        });
        let file = folder.path().join("config.json");
        fs::write(&file, config.to_string()).unwrap();
        let mut command = Command::new(setting("ROOTWARD_TEST_OTELCOL"));
        command.env_clear().args(["--feature-gates=service.profilesSupport", "--config"]).arg(file);
        let collector = command.start();
        collector.wait_for_output("Everything is ready");
        let run = Run::push(kind, &format!("http://{address}"));
        assert_eq!(behind.complaints(), BTreeSet::new());
        for sample_type in ["samples", "off_cpu", "waits", "sched_delay"] {
            run.assert_read_back(sample_type, || behind.folded("otlp-http", sample_type));
        }
    }
}
