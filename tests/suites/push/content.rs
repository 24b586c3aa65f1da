//! What arrives is what was recorded.

use std::collections::BTreeSet;
use std::path::Path;

use rootward_tests::{CommandExt, Deployment, Profile, Workload, assert_within, rootward, scratch};

use crate::stand_in::Collector;
use crate::{BRISK, KINDS, all_kinds, assert_all_arrived, drain, pulse};

/// Records a workload to a file, and to a collector in every kind.
fn record(flags: &[&str], workload: &str, arguments: &[&str]) -> (Profile, Collector) {
    record_command(flags, &Workload::new(workload).build(), arguments)
}

fn record_command(flags: &[&str], program: &Path, arguments: &[&str]) -> (Profile, Collector) {
    let (collector, folder) = (Collector::start(), scratch());
    let file = folder.path().join("out.pb.gz");
    let pushes = KINDS.map(|kind| format!("--push={kind}={}", collector.url()));
    let mut command = rootward();
    command.arg("record").args(flags).args(pushes).arg("-o").arg(&file);
    command.arg("--").arg(program).args(arguments).succeeds();
    assert_eq!(collector.complaints(), BTreeSet::new());
    (Profile::read(file), collector)
}

fn label_names(collector: &Collector, kind: &str) -> Vec<String> {
    let names = collector.rows(kind).into_iter().flat_map(|row| row.labels.into_keys());
    // These depend on where the test runs.
    let placing = ["container_id", "container.id", "pod_uid", "k8s.pod.uid", "systemd_unit"];
    let names: BTreeSet<_> = names.filter(|name| !placing.contains(&name.as_str())).collect();
    names.into_iter().collect()
}

#[test]
fn record_pushes_the_stacks_of_its_file_under_the_promised_labels() {
    let (file, collector) = record(&["--label", "env=a \"b\", ü"], "split.c", &["0.4"]);
    assert!(file.count(|sample| sample.has("third") && sample.label("env") == "a \"b\", ü") > 0);
    for (kind, names) in KINDS.into_iter().zip([
        "__delta__ __name__ build_id env exe host process service_name stack",
        "__name__ build_id env exe host process service_name stack",
        OTLP_NAMES,
        OTLP_NAMES,
    ]) {
        assert_eq!(collector.folded(kind, "samples"), file.folded("samples"), "{kind}");
        assert_eq!(label_names(&collector, kind).join(" "), names, "{kind}");
        assert!(collector.rows(kind).iter().all(|row| row.labels["env"] == "a \"b\", ü"));
    }
    assert_eq!(collector.folded("parca", "cpu"), file.folded("cpu"));
}

const OTLP_NAMES: &str = "env host.name process process.executable.build_id.gnu process.executable.name service.name stack";

#[test]
fn only_the_listed_labels_leave_the_host() {
    let flags = ["--push-labels", "pid,thread", "--label", "host=", "--label", "service_name=shop"];
    let (file, collector) = record(&flags, "split.c", &["0.1"]);
    assert_eq!(label_names(&collector, "parca").join(" "), "__name__ pid service_name thread");
    assert_eq!(
        label_names(&collector, "otlp-http").join(" "),
        "process.pid service.name thread.name"
    );
    let labels = collector.rows("pyroscope").remove(0).labels;
    assert_eq!((&*labels["pid"], &*labels["service_name"]), (file.samples[0].label("pid"), "shop"));
}

#[test]
fn pythons_frames_go_through_every_kind() {
    let scenes = rootward_tests::repository().join("tests/workloads/python/scenes.py");
    let arguments = ["-B", scenes.to_str().unwrap(), "plain", "0.3"];
    let (file, collector) = record_command(&[], Path::new("/usr/bin/python3"), &arguments);
    let stacks = file.folded("samples");
    assert!(
        stacks.keys().any(|it| it.contains(";plain;Worker.__init__;Worker.step;")),
        "{stacks:?}"
    );
    for kind in KINDS {
        assert_eq!(collector.folded(kind, "samples"), stacks, "{kind}");
    }
}

#[test]
fn javas_frames_go_through_every_kind() {
    let classes = rootward_tests::scratch();
    let source = rootward_tests::repository().join("tests/workloads/java/Oracle.java");
    let arguments = ["-d", classes.path().to_str().unwrap(), source.to_str().unwrap()];
    let (file, collector) = record_command(&[], Path::new("javac"), &arguments);
    let stacks = file.folded("samples");
    assert!(stacks.keys().any(|it| it.contains(";com.sun.tools.javac.Main.main;")), "{stacks:?}");
    for kind in KINDS {
        assert_eq!(collector.folded(kind, "samples"), stacks, "{kind}");
    }
}

#[test]
fn memory_and_counted_events_go_through_every_kind() {
    let (file, collector) = record(&["--events", "memory,alloc,page-faults"], "keeps.c", &["8"]);
    for kind in KINDS {
        for sample_type in ["faulted", "resident", "alloc_space", "inuse_objects", "page_faults"] {
            let pushed = collector.folded(kind, sample_type);
            assert!(
                !pushed.is_empty() && pushed == file.folded(sample_type),
                "{sample_type} in {kind}"
            );
        }
    }
    for row in collector.rows("pyroscope") {
        let name = if row.sample_type == "page_faults" { "page_faults" } else { "memory" };
        assert_eq!(row.labels["__name__"], name);
    }
}

#[test]
fn waits_and_delays_go_through_every_kind() {
    let (file, collector) = record(&["--events", "cpu,wait,sched"], "waits.c", &[]);
    for kind in KINDS {
        for sample_type in ["samples", "off_cpu", "waits", "sched_delay"] {
            let pushed = collector.folded(kind, sample_type);
            assert_eq!(pushed, file.folded(sample_type), "{sample_type} in {kind}");
        }
        let rows = collector.rows(kind);
        let is_lock = |row: &&crate::stand_in::Row| {
            row.sample_type == "off_cpu" && row.labels["wait"] == "lock"
        };
        assert!(rows.iter().filter(is_lock).any(|row| row.stack.contains(";wait_lock;")), "{kind}");
    }
}

#[test]
fn a_profile_past_the_receivers_limits_is_split_and_adds_up() {
    let (file, collector) = record(&["-F", "9999"], "maze.c", &["2.5"]);
    let expected = file.folded("samples");

    for kind in KINDS {
        assert!(collector.folded(kind, "samples") == expected, "{kind}");
    }
    assert_within!(expected.len(), 16_001.0.., "stacks");
}

#[test]
fn a_stack_past_pyroscopes_depth_keeps_its_root_and_its_leaf() {
    let (file, collector) = record(&[], "maze.c", &["0.2", "900"]);
    assert_eq!(collector.folded("parca", "samples"), file.folded("samples"));
    let pushed = collector.folded("pyroscope", "samples");
    assert_eq!(pushed.values().sum::<i64>(), file.count(|_| true));
    let has_both_ends = |stack: &String| stack.starts_with("_start;") && stack.ends_with(";step");
    assert!(pushed.keys().any(|stack| stack.contains("[frames omitted]") && has_both_ends(stack)));
}

#[test]
fn the_agent_pushes_each_window_of_its_history_with_its_waits() {
    let collector = Collector::start();
    let pushes = all_kinds(&collector.url(), "");
    let deployment =
        Deployment::new(&format!("{BRISK}events = ['cpu', 'wait', 'sched']\n{pushes}"));
    let (agent, load) = (deployment.start(), pulse(&deployment));
    agent.wait_for("rootward_push_windows_sent_total", 20);
    drain(&agent, load);
    assert_all_arrived(&deployment, &collector, &KINDS);
    for sample_type in ["off_cpu", "waits", "sched_delay"] {
        let stored: i64 = deployment.history().map(|it| it.sum(sample_type, |_| true)).sum();
        let pushed = KINDS.map(|kind| collector.folded(kind, sample_type).values().sum::<i64>());
        assert!(stored > 0 && pushed == [stored; 4], "{sample_type}: {stored} and {pushed:?}");
    }
}

#[test]
fn sigterm_pushes_the_open_window() {
    let collector = Collector::start();
    let pushes = all_kinds(&collector.url(), "");
    let deployment = Deployment::new(&format!("frequency = 499\ninterval = '10m'\n{pushes}"));
    let agent = deployment.start();
    deployment.cgroup.command(Workload::new("split.c").build()).arg("0.1").succeeds();
    agent.stop();
    assert_all_arrived(&deployment, &collector, &KINDS);
}

#[test]
fn record_keeps_its_file_when_a_push_fails() {
    let (collector, folder) = (Collector::start(), scratch());
    let mut command = rootward();
    command.current_dir(&folder).args(["record", "-o", "out.pb.gz"]);
    command.arg(format!("--push=pyroscope={}/wrong", collector.url()));
    command.arg(format!("--push=parca={}", collector.url()));
    let error = command.arg("--").arg(Workload::new("split.c").build()).arg("0.1").fails(1);
    assert!(error.contains("cannot push to pyroscope") && error.contains("404"), "{error}");
    let file = Profile::read(folder.path().join("out.pb.gz"));
    assert_eq!(collector.folded("parca", "samples"), file.folded("samples"));
}

#[test]
fn time_that_was_served_over_http_is_stored_pushed_and_counted_once() {
    let collector = Collector::start();
    let deployment = Deployment::new(&format!("{BRISK}{}", all_kinds(&collector.url(), "")));
    let (agent, load) = (deployment.start(), pulse(&deployment));
    std::thread::scope(|scope| {
        scope.spawn(|| agent.capture(2));
        assert!(agent.capture(1).count(|_| true) > 0);
    });
    drain(&agent, load);
    assert_all_arrived(&deployment, &collector, &KINDS);
    let pushed: i64 = collector.windows("pyroscope").values().sum();
    assert_eq!(pushed as u64, agent.metrics().get("rootward_samples_taken_total"));
}
