//! Finding a stall: when it was, who waited, and who held the lock.

use std::path::Path;
use std::time::{Duration, SystemTime};

use rootward_tests::{
    CommandExt, Deployment, Record, Recording, Workload, assert_within, in_guest, rootward,
    wait_until,
};
use serde_json::Value;

pub fn record_stall(seconds: &str) -> Recording {
    let record = Record::new().args(["--events", "cpu,wait,sched"]);
    record.command(Workload::new("stall.c").build(), &[seconds]).run()
}

#[track_caller]
pub fn report(input: &Path, flags: &[&str]) -> Value {
    let output = rootward().arg("report").arg(input).args(flags).arg("--json").succeeds();
    assert_eq!(output.stderr, "");
    serde_json::from_str(&output.stdout).unwrap()
}

/// What `stall.c` printed, in nanoseconds since the epoch.
fn stall_in(printed: &str) -> [i64; 2] {
    let (start, end) = printed.trim().split_once(' ').unwrap();
    [start, end].map(|time| time.replace('.', "").parse::<i64>().unwrap() * 1000)
}

fn date(nanos: i64) -> String {
    humantime::format_rfc3339_nanos(SystemTime::UNIX_EPOCH + Duration::from_nanos(nanos as u64))
        .to_string()
}

fn has(place: &Value, function: &str) -> bool {
    place["stack"].as_array().unwrap().contains(&function.into())
}

/// The time that the server waited for `reload`, which must be the first of the waits.
#[track_caller]
fn stalled(input: &Path, selection: &[&str]) -> i64 {
    let waits = &report(input, &[selection, &["--type=off_cpu", "--where=thread!=stall"]].concat())
        ["waits"];
    let (wait, waker) = (&waits["stacks"][0], &waits["stacks"][0]["wakers"][0]);
    assert!(wait["wait"] == "lock" && wait["idle"] == false && has(wait, "look_up"), "{waits:#}");
    assert!(has(waker, "reload") && has(waker, "main"), "{waits:#}");
    assert_eq!(waker["threads"][0], "stall");
    waker["total"].as_i64().unwrap()
}

#[test]
fn selecting_a_stall_gives_the_waiter_and_the_holder_of_the_lock() {
    let recording = record_stall("10");
    let (path, [start, end]) = (recording.path(), stall_in(&recording.output.stdout));
    let whole = stalled(&path, &[]);
    assert_within!(whole, 1e8..(end - start) as f64 + 1e8, "the stall");

    // The chart points to it, in words that select it.
    let flags = ["--type=off_cpu", "--where=thread!=stall"];
    let text = rootward().arg("report").arg(&path).args(flags).succeeds().stdout;
    let range = text.rsplit_once("at --range ").unwrap_or_else(|| panic!("{text}")).1.trim();
    assert!(stalled(&path, &["--range", range]) > 50_000_000, "{text}");

    let middle = date((start + end) / 2);
    let halves = ["--until", "--since"].map(|flag| stalled(&path, &[flag, &middle]));
    assert_eq!(halves[0] + halves[1], whole);
    let before =
        report(&path, &["--type=off_cpu", "--until", &date(start), "--where=thread=server"]);
    assert!(before["waits"]["stacks"].as_array().unwrap().iter().all(|it| !has(it, "look_up")));

    for sample_type in ["samples", "cpu", "off_cpu", "waits", "sched_delay", "wall"] {
        let total = |range| {
            report(&path, &["--type", sample_type, "--range", range])["total"].as_i64().unwrap()
        };
        let parts: i64 = ["..1.2345s", "1.2345s..6.1s", "6.1s.."].map(total).iter().sum();
        assert_eq!(parts, total("0s.."), "{sample_type}");
    }

    let parked =
        recording.profile.samples.iter().filter(|it| it.has("spare") && it.label("wait") == "park");
    assert!(parked.clone().count() >= 2 && parked.clone().all(|it| it.label("idle") == "yes"));
    // A timer ends these, in an interrupt that may well hit the thread that computes. Only
    // the last, which comes later, may be ended by the process's exit.
    let until = format!("--until={}", date(end));
    let sleeps =
        report(&path, &["--type=off_cpu", "--where=wait=sleep", "--where=thread=server", &until]);
    assert!(
        sleeps["waits"]["stacks"].as_array().unwrap().iter().all(|it| it["wakers"][0].is_null())
    );
    assert!(in_guest() || recording.summary["incidents"]["a waker was lost"].is_null());
}

#[test]
fn host_two_stretches_of_unequal_length_are_compared_per_second() {
    let recording = Record::new().command(Workload::new("deep.c").build(), &["3", "1"]).run();
    let mut diff = rootward();
    diff.arg("diff").args([recording.path(), recording.path()]);
    let printed = diff.args(["--base-range", "..0.3s", "--range", "0.3s..", "--json"]).succeeds();
    let comparison: Value = serde_json::from_str(&printed.stdout).unwrap();
    assert_eq!(comparison["scale"], "time", "{comparison}");
}

#[test]
fn host_times_take_at_most_four_bytes_a_sample() {
    let recording = Record::at(4999).command(Workload::new("maze.c").build(), &["1", "16"]).run();
    let (bytes, samples) = (recording.bytes_of_our_fields(), recording.counted("taken"));
    assert!(
        samples > 1000 && (samples / 4..=4 * samples).contains(&bytes),
        "{bytes} for {samples}"
    );
}

#[test]
fn host_a_stall_is_found_in_the_journal_of_a_killed_agent_and_then_in_its_history() {
    let deployment = Deployment::new("frequency = 499\ninterval = '30m'\nevents = ['cpu', 'wait']");
    let agent = deployment.start();
    let printed = deployment.cgroup.command(Workload::new("stall.c").build()).arg("1").succeeds();
    let [start, end] = stall_in(&printed.stdout);
    let journal = || {
        deployment
            .files("journal")
            .iter()
            .flat_map(std::fs::metadata)
            .map(|it| it.len())
            .sum::<u64>()
    };
    for _ in 0..2 {
        let before = journal();
        wait_until("a checkpoint", || journal() > before);
    }
    agent.process.signal(libc::SIGKILL);
    agent.process.wait();

    // The agent does not know the waker of what an earlier checkpoint holds, so count the wait.
    let waited = |from: i64, to: i64| {
        let flags =
            ["--type=off_cpu", "--focus=look_up", "--since", &date(from), "--until", &date(to)];
        report(&deployment.state(), &flags)["selected"].as_i64().unwrap()
    };
    let middle = (start + end) / 2;
    let in_journal = waited(middle, middle + 50_000_000);
    assert_within!(in_journal, 49e6..=50e6, "the wait");
    deployment.start().stop();
    assert_eq!(waited(middle, middle + 50_000_000), in_journal);
    let chart = report(&deployment.state(), &["--timeline", "--by=process", "--focus=reload"]);
    let steps = chart["timeline"]["steps"].as_array().unwrap();
    let peak = steps.iter().max_by_key(|step| step["total"].as_i64()).unwrap();
    let step = chart["timeline"]["step_nanos"].as_i64().unwrap();
    assert!((start - step..end).contains(&peak["from_nanos"].as_i64().unwrap()), "{chart}");
    assert_eq!(peak["most"]["name"], "stall");
}
