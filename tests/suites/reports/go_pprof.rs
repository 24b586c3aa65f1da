//! Our figures are those of `go tool pprof`, on our profiles and on Go's.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::path::Path;
use std::process::Command;

use regex::Regex;
use rootward_tests::{CommandExt as _, Crafted, data, scratch};

use crate::{cost, go_profiles, json, list, record_split, run};

type Costs<K> = BTreeMap<K, [i64; 2]>;

fn pprof(sample_type: &str, flags: &[&str], inputs: &[&Path]) -> String {
    let unit = if sample_type == "cpu" { "-unit=ns" } else { "-unit=B" };
    let mut command = Command::new("go");
    command.args(["tool", "pprof", "-symbolize=none", "-nodefraction=0", "-nodecount=0", unit]);
    command.arg(format!("-sample_index={sample_type}")).args(flags).args(inputs).succeeds().stdout
}

fn number(text: &str) -> i64 {
    if text == "." { 0 } else { text.trim_end_matches(['n', 's', 'B']).parse().unwrap() }
}

fn their_top(sample_type: &str, flags: &[&str], inputs: &[&Path]) -> Costs<String> {
    let row = r"(?m)^ *(\S+) +\S+% +\S+% +(\S+) +\S+% +(.+?)(?: \((?:partial-)?inline\))?$";
    let (row, text) =
        (Regex::new(row).unwrap(), pprof(sample_type, &[flags, &["-top"]].concat(), inputs));
    let rows = row.captures_iter(&text).filter(|row| &row[1] != "flat");
    rows.map(|row| (row[3].into(), [number(&row[1]), number(&row[2])])).collect()
}

fn our_top(sample_type: &str, flags: &[&str], input: &Path) -> Costs<String> {
    let report = json("report", &[input], &[flags, &["--type", sample_type]].concat());
    let functions = list(&report["functions"]).iter();
    functions.map(|each| (each["name"].as_str().unwrap().into(), cost(each))).collect()
}

#[track_caller]
fn assert_same<K: Ord + Debug>(mut ours: Costs<K>, mut theirs: Costs<K>) {
    ours.retain(|_, cost| *cost != [0, 0]);
    theirs.retain(|_, cost| *cost != [0, 0]);
    assert!(!theirs.is_empty(), "pprof listed nothing");
    let keys = ours.keys().chain(theirs.keys());
    let both = keys.map(|key| (key, ours.get(key), theirs.get(key)));
    let differing: Vec<_> = both.filter(|(_, ours, theirs)| ours != theirs).take(10).collect();
    assert!(differing.is_empty(), "ours and pprof's differ: {differing:#?}");
}

#[track_caller]
fn assert_same_lines(profile: &Path, function: &str) {
    let text = pprof("cpu", &[&format!("-list=^{}$", regex::escape(function))], &[profile]);
    let row = Regex::new(r"(?m)^ *(\S+) +(\S+) +(\d+):(.*)$").unwrap();
    let theirs = row.captures_iter(&text).map(|row| {
        ((number(&row[3]), row[4].trim().to_owned()), [number(&row[1]), number(&row[2])])
    });
    let annotation = json("annotate", &[profile], &[function]);
    let ours = list(&annotation["files"]).iter().flat_map(|file| list(&file["lines"])).map(|row| {
        ((row["line"].as_i64().unwrap(), row["text"].as_str().unwrap().trim().into()), cost(row))
    });
    assert_same(ours.collect(), theirs.collect());
}

#[test]
#[ignore = "needs Go"]
fn on_our_profile() {
    let recording = record_split();
    let path = recording.path();
    assert_same(our_top("cpu", &[], &path), their_top("cpu", &[], &[&path]));
    for function in ["main", "fifth", "burn"] {
        assert_same_lines(&path, function);
    }
}

#[test]
#[ignore = "needs Go"]
fn on_a_cpu_profile_of_go_with_recursion_and_inlining() {
    let (_, folder) = go_profiles();
    let path = folder.path().join("cpu.pb.gz");
    assert_same(our_top("cpu", &[], &path), their_top("cpu", &[], &[&path]));
    for function in ["main.descend", "main.mix"] {
        assert_same_lines(&path, function);
    }
}

#[test]
#[ignore = "needs Go"]
fn on_a_large_heap_profile_of_go_with_focus_and_ignore() {
    let path = data("go-types-heap.pb.gz");
    for flags in [&[][..], &["--focus=go.build", "--ignore=matchFile"]] {
        assert_same(
            our_top("alloc_space", flags, &path),
            their_top("alloc_space", flags, &[&path]),
        );
    }
}

#[test]
#[ignore = "needs Go"]
fn a_merge_is_pprofs() {
    let (recordings, folder) = ([record_split(), record_split()], scratch());
    let ([first, second], sum) =
        (recordings.each_ref().map(|it| it.path()), folder.path().join("sum.pb.gz"));
    run("merge", &[&first, &second], &["-o"]).arg(&sum).succeeds();
    let by_line = |inputs: &[&Path]| their_top("cpu", &["-lines"], inputs);
    assert_same(by_line(&[&sum]), by_line(&[&first, &second]));
}

#[test]
#[ignore = "needs Go"]
fn a_diff_is_pprofs_diff_base() {
    let (recordings, folder) = ([record_split(), record_split()], scratch());
    let ([base, new], delta) =
        (recordings.each_ref().map(|it| it.path()), folder.path().join("delta.pb.gz"));
    let (_, go) = go_profiles();
    let [earlier, later] = ["allocs1.pb.gz", "allocs2.pb.gz"].map(|name| go.path().join(name));
    // Those that `diff` renames, such as the kernel's `.isra.0`, have no counterpart.
    let renamed = Regex::new(r"\.(isra|constprop|part|cold)\b|\+0x|^\[").unwrap();
    for (kind, base, new) in [("cpu", base, new), ("alloc_space", earlier, later)] {
        let table = json("diff", &[&base, &new], &["--type", kind, "-o", delta.to_str().unwrap()]);
        let theirs = their_top(kind, &[&format!("-diff_base={}", base.display())], &[&new]);
        let in_table = list(&table["functions"]).iter().map(|each| {
            let side = |part: &str, side: &str| each[part][side].as_f64().unwrap() as i64;
            let change = ["self", "total"].map(|part| side(part, "new") - side(part, "base"));
            (each["name"].as_str().unwrap().into(), change)
        });
        let plain = |mut costs: Costs<String>| {
            costs.retain(|name, _| !renamed.is_match(name) && theirs.contains_key(name));
            costs
        };
        assert_same(plain(in_table.collect()), plain(theirs.clone()));
        assert_same(plain(their_top(kind, &[], &[&delta])), plain(theirs.clone()));
    }
}

#[test]
#[ignore = "needs Go"]
fn the_delta_of_cumulative_profiles_is_pprofs_base() {
    let (_, folder) = go_profiles();
    let [earlier, later, delta] =
        ["allocs1.pb.gz", "allocs2.pb.gz", "delta.pb.gz"].map(|name| folder.path().join(name));
    run("diff", &[&earlier, &later], &["--cumulative", "-o"]).arg(&delta).succeeds();
    let ours = our_top("alloc_space", &[], &delta);
    assert_eq!(ours["main.allocate"], [200 * 4096; 2]);
    assert_same(
        ours,
        their_top("alloc_space", &[&format!("-base={}", earlier.display())], &[&later]),
    );
    let complaint = run("diff", &[&later, &earlier], &["--cumulative"]).fails(1);
    assert!(complaint.contains("give the earlier profile first"), "{complaint}");
}

#[test]
#[ignore = "needs Go"]
fn drop_frames_and_keep_frames_are_applied_as_by_pprof() {
    let folder = scratch();
    let at = |name| folder.path().join(name);
    let mut profile = Crafted::create(at("foreign.pb.gz"), "app.cc");
    profile.header.drop_frames = profile.string(r"malloc|tc_.*|operator new|Pool::operator\(\)");
    profile.header.keep_frames = profile.string("tc_mine");
    let path = profile
        .add("main;parse;malloc;grow", 1, &[])
        .add("main;parse;operator new(unsigned long);tc_new", 2, &[])
        .add("main;load+malloc+refill;sbrk", 4, &[])
        .add("main;tc_mine;copy;Pool::operator()(int)", 8, &[])
        .add("tc_thread;scan;malloc", 16, &[])
        .add("main;my_malloc", 32, &[])
        .finish();
    let theirs = their_top("cpu", &[], &[&path]);
    assert!(!theirs.contains_key("malloc") && theirs.contains_key("tc_mine"), "{theirs:?}");
    for (command, name) in
        [("merge", "sum.pb.gz"), ("convert", "copy.pb.gz"), ("convert", "text.folded")]
    {
        run(command, &[&path], &["--type=cpu", "-o"]).arg(at(name)).succeeds();
    }
    for input in [&path, &at("sum.pb.gz"), &at("copy.pb.gz")] {
        assert_same(our_top("cpu", &[], input), theirs.clone());
    }
    assert_same(our_top("samples", &[], &at("text.folded")), theirs);
    let compared = json("diff", &[&path, &at("sum.pb.gz")], &[]);
    assert!(list(&compared["functions"]).iter().all(|it| it["total"]["change_percent"] == 0.0));
}
