//! Time whose stacks were lost stays in the profile.

use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use rootward_tests::{
    CommandExt as _, Record, Recorder, Sample, Workload, assert_within, in_guest,
};

fn is_lost(sample: &Sample) -> bool {
    sample.label("stack") == "lost"
}

fn stop_for_a_while(recorder: &Recorder) {
    recorder.process.signal(libc::SIGSTOP);
    sleep(Duration::from_secs(2));
    recorder.process.signal(libc::SIGCONT);
}

#[test]
fn what_a_full_ring_loses_keeps_its_time_and_its_process() {
    let program = Workload::new("deep.c").build();
    let recorder = Record::new().args(["--ring-size", "65536"]).command(program, &["900", "3"]);
    let recorder = recorder.start().sampling();
    stop_for_a_while(&recorder);
    let recording = recorder.finish();
    let (profile, described) = (&recording.profile, recording.describe());
    let lost = |sample: &Sample| {
        is_lost(sample)
            && sample.names() == ["[lost: ring buffer full]"]
            && sample.label("process") == "deep"
    };
    assert!(
        profile.count(lost) > 0 && profile.count(lost) == recording.counted("lost"),
        "{described}"
    );
    assert_eq!(profile.count(|_| true), recording.counted("taken"));
    let share = profile.count(|_| true) as f64 / recording.due(3.0);
    let (least, most) = if in_guest() { (0.3, 1.3) } else { (0.95, 1.1) };
    assert_within!(share, ..most, "the share of the time\n{described}");
    recording.assert_share_of_due(profile.count(|_| true), least, 3.0);
    assert!(recording.output.stderr.contains("ring buffer full"), "{}", recording.output);
}

#[test]
fn host_lost_waits_keep_their_time() {
    let script = "while :; do read -t 0.002 line; done";
    let target =
        Command::new("bash").args(["-c", &format!("exec < <(sleep 60); {script}")]).start();
    let record = Record::new().args(["--events", "cpu,wait,sched", "--ring-size", "16384"]);
    let recorder = record.args(["--thread", "bash"]).pid(target.pid()).start().sampling();
    stop_for_a_while(&recorder);
    let recording = recorder.stop();
    let profile = &recording.profile;
    let all: i64 =
        ["cpu", "off_cpu", "sched_delay"].iter().map(|it| profile.sum(it, |_| true)).sum();
    let share = all as f64 / profile.raw.duration_nanos as f64;
    assert_within!(profile.sum("off_cpu", is_lost), all as f64 / 8.0.., "{}", recording.describe());
    assert_within!(share, 0.9..1.1, "the share of the time\n{}", recording.describe());
}
