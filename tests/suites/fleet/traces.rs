//! Samples and waits carry the ids of the request that their thread works on, and of no other.

use std::path::Path;
use std::process::Command;

use rootward_tests::{
    CommandExt, Deployment, GO_ROOTS_VARIABLE, MATRIX_VARIABLE, Record, Recording, Running, Sample,
    Workload, repository, rootward, scratch, wait_until,
};

const IN_C: [&str; 3] = ["request_a", "request_b", "outside"];
const IN_GO: [&str; 3] = ["main.requestA", "main.requestB", "main.outside"];

fn ids(digit: &str) -> (String, String) {
    (digit.repeat(32), format!("0{digit}").repeat(8))
}

fn ids_of(sample: &Sample) -> (String, String) {
    (sample.label("trace_id").into(), sample.label("span_id").into())
}

fn start(program: &Path, arguments: &[&str]) -> Running {
    let server = Command::new(program).args(arguments).start();
    server.wait_for_output("ready");
    server
}

fn record_running(events: &str, program: &Path, arguments: &[&str]) -> Recording {
    let server = start(program, arguments);
    let recorder = Record::new().args(["--events", events]).pid(server.pid()).start().sampling();
    server.signal(libc::SIGUSR1);
    recorder.finish()
}

/// Every sample under one of the functions has just its ids.
#[track_caller]
fn assert_ids(recording: &Recording, functions: [&str; 3]) {
    for (function, due) in functions.into_iter().zip([ids("a"), ids("b"), Default::default()]) {
        let samples = recording.profile.samples.iter().filter(|sample| sample.has(function));
        let mut found: Vec<_> = samples.map(ids_of).collect();
        found.dedup();
        assert_eq!(found, [due], "{function} in {}", recording.describe());
    }
}

fn with_variable() -> Workload {
    Workload::new("spans.c").with_source("thread_context.c")
}

#[test]
fn samples_and_waits_have_the_thread_context_of_an_executable() {
    let program = with_variable().flags(["-rdynamic"]).build();
    let recording = record_running("cpu,wait", &program, &["0.3"]);
    assert_ids(&recording, IN_C);
    let profile = &recording.profile;
    assert!(profile.sum("off_cpu", |it| it.has("request_a") && ids_of(it) == ids("a")) > 0);
    let services = profile.samples.iter().filter(|it| it.has("serve"));
    assert!(services.clone().count() > 0);
    assert!(services.clone().all(|it| it.label("service_name") == "checkout"));

    let selection = format!("trace_id={}", ids("b").0);
    let mut report = rootward();
    let report = report.arg("report").arg(recording.path()).args(["--where", &selection]);
    let report = report.succeeds().stdout;
    assert!(report.contains("request_b") && !report.contains("request_a"), "{report}");
}

#[test]
fn a_thread_that_stays_blocked_has_its_span() {
    let server = start(&with_variable().flags(["-rdynamic"]).build(), &["0"]);
    server.wait_until_blocked();
    let recording = Record::new().args(["--events", "wait", "-d", "0.1"]).pid(server.pid()).run();
    let blocked = recording.profile.samples.iter().filter(|it| it.has("request_c"));
    assert_eq!(Vec::from_iter(blocked.map(ids_of)), [ids("c")], "{}", recording.describe());
}

#[test]
fn host_a_library_may_reach_the_variable_in_any_way() {
    let large = "-DPADDING=65536";
    for (compiler, flags) in [
        ("gcc", &["-mtls-dialect=gnu2"][..]),
        ("gcc", &["-mtls-dialect=gnu2", large]),
        ("gcc", &["-mtls-dialect=gnu", large]),
        ("gcc", &["-mtls-dialect=gnu", "-ftls-model=local-dynamic"]),
        ("gcc", &["-mtls-dialect=gnu2", "-Wl,-Bsymbolic", "-fvisibility=protected"]),
        ("gcc", &["-ftls-model=initial-exec"]),
        ("musl-gcc", &["-mtls-dialect=gnu2"]),
    ] {
        eprintln!("{compiler} {flags:?}");
        let library = Workload::new("thread_context.c").compiler(compiler).library("context");
        let library = library.flags(flags).build();
        let program = Workload::new("spans.c").compiler(compiler).build();
        assert_ids(&record_running("cpu", &program, &["0.05", library.to_str().unwrap()]), IN_C);
    }
}

#[test]
fn host_the_agent_finds_the_spans_of_a_program_that_starts_later_and_exports_nothing() {
    let program = with_variable().flags(["-static"]).build();
    let deployment = Deployment::new("frequency = 499\ninterval = '200ms'");
    let agent = deployment.start();
    let server = deployment.cgroup.command(program).arg("0.1").env("FOR_EVER", "1").start();
    let samples = || deployment.history().flat_map(|window| window.samples);
    wait_until("a span of the service", || {
        samples().any(|it| ids_of(&it) == ids("a") && it.label("service_name") == "checkout")
    });
    drop(server);
    agent.stop();
    assert!(!samples().any(|it| it.has("request_b") && ids_of(&it) == ids("a")));
}

#[test]
fn host_go_has_its_pprof_labels_on_the_system_stack_too() {
    let stripped = Workload::new("spans.go").flags(["-ldflags=-s -w"]);
    let with_c = stripped.clone().flags(["-buildmode=pie", "-ldflags=-s -w -linkmode=external"]);
    for workload in [stripped, with_c] {
        let recording = record_running("cpu", &workload.build(), &[]);
        assert_ids(&recording, IN_GO);
        let is_switched = |it: &Sample| it.has("runtime.systemstack") && it.has(IN_GO[0]);
        assert!(recording.profile.count(is_switched) > 0, "{}", recording.describe());
    }
    let roots = std::env::var_os(MATRIX_VARIABLE).and(std::env::var_os(GO_ROOTS_VARIABLE));
    let roots = roots.iter().flat_map(std::env::split_paths);
    for root in roots.filter(|root| root.join("src/runtime/pprof/label.go").exists()) {
        eprintln!("{}", root.display());
        let (folder, mut build) = (scratch(), Command::new(root.join("bin/go")));
        build.envs([("GOFLAGS", ""), ("GOENV", "off"), ("CGO_ENABLED", "0")]).env("GOROOT", &root);
        build.args(["build", "-ldflags=-s -w", "-o", "spans"]).current_dir(&folder);
        build.arg(repository().join("tests/workloads/spans.go")).succeeds();
        assert_ids(&record_running("cpu", &folder.path().join("spans"), &[]), IN_GO);
    }
}
