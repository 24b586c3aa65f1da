//! Levels and running totals add up over processes, and never over time.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use rootward_tests::{CommandExt as _, Crafted, Workload, scratch};
use serde_json::Value;
use tempfile::TempDir;

use crate::{json, list, run};

const MIB: i64 = 1 << 20;

/// One process for each of `arguments`.
fn snapshots_of(command: impl Fn() -> Command, arguments: &[&[&str]]) -> TempDir {
    let folder = scratch();
    for arguments in arguments {
        command().arg(folder.path()).args(*arguments).succeeds();
    }
    folder
}

fn snapshots(arguments: &[&[&str]]) -> TempDir {
    let program = Workload::new("snapshots.go").build();
    snapshots_of(|| Command::new(&program), arguments)
}

fn files(folder: &Path) -> Vec<PathBuf> {
    let mut files: Vec<_> =
        fs::read_dir(folder).unwrap().map(|file| file.unwrap().path()).collect();
    files.sort();
    files
}

fn function<'a>(result: &'a Value, name: &str) -> &'a Value {
    list(&result["functions"]).iter().find(|function| function["name"] == name).unwrap()
}

/// The MiB that `main.keep` has.
#[track_caller]
fn kept(input: &Path, flags: &[&str]) -> i64 {
    function(&json("report", &[input], flags), "main.keep")["self"].as_i64().unwrap() / MIB
}

fn merge(inputs: &[&Path], output: PathBuf, flags: &[&str]) -> PathBuf {
    run("merge", inputs, flags).arg("-o").arg(&output).succeeds();
    output
}

#[test]
#[ignore = "needs Go"]
fn five_snapshots_of_one_process_give_its_last() {
    let folder = snapshots(&[&["2"]]);
    let at = |kind| folder.path().join(kind);
    for kind in ["heap", "allocs", "block", "mutex", "goroutine", "threadcreate", "handles"] {
        let [all, last] = [&at(kind), &files(&at(kind))[4]].map(|it| json("report", &[it], &[]));
        assert_eq!(all, last, "{kind}");
    }
    assert_eq!(kept(&at("heap"), &["--type=inuse_space"]), 10);
    assert_eq!(kept(&at("heap"), &["--type=alloc_space"]), 10);
    let note = run("report", &[&at("heap")], &[]).succeeds().stderr;
    assert!(note.contains("5 snapshots of 1 process"), "{note}");

    let delay = |input: &Path| json("report", &[input], &[])["total"].as_i64().unwrap();
    let both = merge(&[&at("block"), &at("mutex")], at("both.pb.gz"), &[]);
    assert_eq!(delay(&both), delay(&at("block")) + delay(&at("mutex")));
}

#[test]
#[ignore = "needs Go"]
fn processes_of_one_program_and_of_several_add_up() {
    let folder = snapshots(&[&["1"], &["1"], &["3"]]);
    let other = Workload::new("snapshots.go").flags(["-buildmode=pie"]).build();
    assert_eq!(kept(&folder.path().join("heap"), &[]), 25);
    Command::new(other).arg(folder.path()).arg("4").succeeds();
    assert_eq!(kept(&folder.path().join("heap"), &[]), 45);
    let goroutines = json("report", &[&folder.path().join("goroutine")], &[]);
    assert_eq!(function(&goroutines, "main.park")["total"], 20);
}

#[test]
#[ignore = "needs Go"]
fn a_merge_merged_again_stays_right() {
    let (first, second) = (snapshots(&[&["1"]]), snapshots(&[&["10"]]));
    let [a, b] = [&first, &second].map(|folder| files(&folder.path().join("heap")));
    let at = |name| first.path().join(name);
    let early = merge(&[&a[0], &a[1], &b[2]], at("early.pb.gz"), &[]);
    assert_eq!(kept(&early, &[]), 2 + 30);
    let later = merge(&[&a[3], &early, &b[0]], at("later.pb.gz"), &[]);
    assert_eq!(kept(&later, &[]), 4 + 30);
    // The process 8 has exited by then.
    let last = merge(&[&later, &early, &b[4], &later], at("last.pb.gz"), &[]);
    assert_eq!(kept(&last, &[]), 4 + 50);

    let narrowed = at("narrowed.pb.gz");
    run("convert", &[&a[1]], &["--where=bytes=1048576", "-o"]).arg(&narrowed).succeeds();
    assert_eq!(kept(&merge(&[&narrowed, &a[2]], at("sum.pb.gz"), &[]), &[]), 3);
    let added = json("diff", &[&early, &last], &["--cumulative", "--type=alloc_space"]);
    assert_eq!(function(&added, "main.keep")["self"].as_i64().unwrap() / MIB, 22);
    let complaint = run("diff", &[&a[0], &b[4]], &["--cumulative"]).fails(1);
    assert!(complaint.contains("different processes"), "{complaint}");
}

#[test]
#[ignore = "needs Go"]
fn diff_compares_the_last_snapshots_and_takes_each_process_for_a_run() {
    let (base, new) = (snapshots(&[&["1"]]), snapshots(&[&["2"], &["2"]]));
    let [base, new] = [&base, &new].map(|folder| folder.path().join("heap"));
    let (merged, delta) =
        (merge(&[&new], new.with_extension("pb.gz"), &[]), base.with_extension("pb.gz"));
    for new in [new, merged] {
        let result = json("diff", &[&base, &new], &["-o", delta.to_str().unwrap()]);
        let cost = |side: &str| {
            function(&result, "main.keep")["self"][side].as_f64().unwrap() as i64 / MIB
        };
        assert_eq!((cost("base"), cost("new")), (5, 10));
        assert_eq!((&result["base"]["runs"], &result["new"]["runs"]), (&1.into(), &2.into()));
        assert_eq!(kept(&delta, &[]), 10);
    }
}

#[test]
#[ignore = "needs Go"]
fn deltas_add_up_and_are_not_mixed_with_snapshots() {
    let folder = snapshots(&[&["2", "deltas"]]);
    let at = |name| folder.path().join(name);
    assert_eq!(kept(&at("delta"), &["--type=alloc_space"]), 4);
    let complaint = run("merge", &[&at("heap"), &at("delta")], &["-o"]).arg(at("x.pb.gz")).fails(1);
    assert!(complaint.contains("is a change over its duration"), "{complaint}");
}

#[test]
#[ignore = "needs Go"]
fn where_the_files_cannot_tell_the_user_is_asked() {
    let program = Workload::new("snapshots.go").build();
    let without_randomization = || {
        let mut command = Command::new("setarch");
        command.arg("-R").arg(&program);
        command
    };
    let folder = snapshots_of(without_randomization, &[&["1"]]);
    let heap = folder.path().join("heap");
    let complaint = run("report", &[&heap], &[]).fails(1);
    assert!(
        complaint.contains("no pid or random address") && complaint.contains("--snapshots"),
        "{complaint}"
    );
    assert_eq!(kept(&heap, &["--snapshots=same-process"]), 5);
    assert_eq!(kept(&heap, &["--snapshots=separate-processes"]), 15);
}

#[test]
fn in_windows_of_the_agent_a_level_is_that_of_the_last_and_the_rest_adds_up() {
    let (history, outputs) = (scratch(), scratch());
    let window = |minute: i64, stacks: &[(&str, i64)]| {
        let mut window = Crafted::create(history.path().join(format!("{minute}.pb.gz")), "");
        window.header.comment = vec![window.string("rootward: agent window")];
        window.header.sample_type[0].r#type = window.string("inuse_objects");
        (window.header.time_nanos, window.header.duration_nanos) =
            (minute * 60_000_000_000, 60_000_000_000);
        stacks
            .iter()
            .fold(window, |window, &(pid, count)| window.add("f", count, &[("pid", pid)]))
            .finish()
    };
    let first_two = [window(1, &[("7", 5), ("8", 100)]), window(2, &[("7", 3), ("8", 200)])];
    let early = merge(&[&first_two[1], &first_two[0]], outputs.path().join("early.pb.gz"), &[]);
    let last = merge(&[&window(3, &[("7", 1)]), &early], outputs.path().join("last.pb.gz"), &[]);
    for input in [history.path(), &last] {
        assert_eq!(json("report", &[input], &["--type=inuse_objects"])["total"], 1);
        assert_eq!(json("report", &[input], &["--type=cpu"])["total"], 309 * Crafted::PERIOD);
        let result = json("diff", &[&early, input], &["--type=inuse_objects"]);
        assert_eq!(
            (&result["total"]["base"], &result["total"]["new"]),
            (&203.0.into(), &1.0.into())
        );
    }
    // Process 8 has exited, although no window that is selected follows its last at once.
    window(4, &[("7", 1)]);
    window(5, &[("7", 1), ("9", 20)]);
    let selected = json("report", &[history.path()], &["--type=inuse_objects", "--where=pid!=7"]);
    assert_eq!(selected["total"], 20);
}
