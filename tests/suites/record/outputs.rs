//! The files and the summary that a recording leaves.

use std::fs;
use std::process::Command;

use rootward_tests::{CommandExt, Record, Workload, scratch};

#[test]
fn every_format_and_pprof_itself_tell_the_same_story() {
    let folder = scratch();
    let [folded, svg] = ["out.folded", "out.svg"].map(|name| folder.path().join(name));
    let record = Record::new().args(["-o", folded.to_str().unwrap(), "-o", svg.to_str().unwrap()]);
    let recording = record.command(Workload::new("split.c").build(), &["1"]).run();
    let profile = &recording.profile;
    let types: Vec<_> =
        profile.sample_types.iter().map(|(n, unit)| format!("{n}/{unit}")).collect();
    assert_eq!(types, ["samples/count", "cpu/nanoseconds"]);
    let all = profile.count(|_| true);
    assert_eq!((all, profile.sum("cpu", |_| true)), (recording.counted("taken"), all * 1_003_009));

    let folded = fs::read_to_string(folded).unwrap();
    let weight = |line: &str| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap();
    let half: f64 = folded.lines().filter(|line| line.contains(";half;")).map(weight).sum();
    let share = profile.count(|sample| sample.has("half")) as f64 / all as f64;
    assert!((half / folded.lines().map(weight).sum::<f64>() - share).abs() < 1e-9, "{folded}");
    assert!(fs::read_to_string(svg).unwrap().contains("<title>third"));

    let mut pprof = Command::new("go");
    let top = pprof.args(["tool", "pprof", "-top", "-sample_index=samples"]).arg(recording.path());
    let top = top.succeeds().stdout;
    let row = |text: &str| -> Vec<String> {
        let line = text.lines().find(|line| line.split_whitespace().any(|word| word == "burn"));
        line.unwrap_or_else(|| panic!("{text}")).split_whitespace().map(String::from).collect()
    };
    let in_burn = profile.count(|sample| sample.names().last() == Some(&"burn"));
    assert_eq!(row(&top)[0], in_burn.to_string());
    let percent = format!("{:.1}%", in_burn as f64 / all as f64 * 100.0);
    assert!(row(&recording.output.stderr).contains(&percent), "{percent}: {}", recording.output);
}

#[test]
fn each_sample_has_the_promised_labels() {
    let recording = Record::new().command(Workload::new("deep.c").build(), &["3", "0.3"]).run();
    let sample = recording.profile.samples.iter().find(|sample| sample.has("burn")).unwrap();
    let own = ["cgroup", "container_id", "pod_uid", "systemd_unit"];
    let keys: Vec<_> = sample.labels.keys().filter(|key| !own.contains(&key.as_str())).collect();
    assert_eq!(keys, ["build_id", "exe", "pid", "ppid", "process", "stack", "thread", "tid"]);
    assert_eq!(sample.label("build_id"), sample.frames[0].build_id);
    assert_eq!((sample.label("process"), sample.label("pid")), ("deep", sample.label("tid")));
}
