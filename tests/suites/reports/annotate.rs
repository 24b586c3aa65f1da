//! `rootward annotate`.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use rootward_tests::{CommandExt as _, Crafted, Record, Workload, scratch};
use serde_json::Value;

use crate::{cost, go_profiles, json, list, numbered_source, record_split, run};

fn profile(folder: &Path, source: impl AsRef<Path>) -> PathBuf {
    Crafted::create(folder.join("app.pb.gz"), source)
        .add("main@2;walk@6;walk@6;walk@6;walk@5+hash@20", 6, &[])
        .add("main@2;walk@6;walk@7", 3, &[])
        .add("main@3+hash@21", 1, &[])
        .finish()
}

const WALK: &str = "\
self      %  total      %  line
                              2  line 2
                              3  line 3
                              4  line 4
                 6  60.0%     5  line 5
                 9  90.0%     6  line 6
   3  30.0%      3  30.0%     7  line 7
                              8  line 8
";

fn walk(profile: &Path, flags: &[&str]) -> String {
    run("annotate", &[profile], &["walk", "--type=samples"]).args(flags).succeeds().stdout
}

#[test]
fn recursion_counts_a_line_once_and_inlined_code_has_its_own_lines() {
    let folder = scratch();
    let path = profile(folder.path(), numbered_source(folder.path()));
    let text = walk(&path, &[]);
    assert!(text.contains(WALK) && text.contains("self 3 (30.0%), total 9 (90.0%)"), "{text}");
    let hash = json("annotate", &[&path], &["hash", "--type=samples"]);
    let lines = list(&hash["files"][0]["lines"]).iter().filter(|line| cost(line) != [0, 0]);
    let lines: Vec<_> = lines.map(|line| (line["line"].as_i64().unwrap(), cost(line))).collect();
    assert_eq!(lines, [(20, [6, 6]), (21, [1, 1])]);
}

#[test]
fn source_that_moved_is_found_through_a_map_and_its_costs_are_shown_without() {
    let folder = scratch();
    numbered_source(folder.path());
    let path = profile(folder.path(), "/build/gone/app.c");
    let text = walk(&path, &[]);
    assert!(text.contains("not found; --source-map") && text.contains("90.0%     6\n"), "{text}");
    let text = walk(&path, &["--source-map", &format!("/build/gone={}", folder.path().display())]);
    assert!(text.contains(WALK), "{text}");
}

#[test]
fn source_reads_alike_however_it_was_saved() {
    let folder = scratch();
    let source = numbered_source(folder.path());
    let (path, text) = (profile(folder.path(), &source), fs::read_to_string(&source).unwrap());
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [windows.into_bytes(), utf16, [b"\xe9", text.as_bytes()].concat()] {
        fs::write(&source, bytes).unwrap();
        assert!(walk(&path, &[]).contains(WALK));
    }
}

#[test]
fn source_that_is_newer_endless_or_huge_is_called_so() {
    let folder = scratch();
    let source = numbered_source(folder.path());
    let mut old = Crafted::create(folder.path().join("old.pb.gz"), &source);
    old.header.time_nanos = 1;
    let old = old.add("walk@5", 1, &[]).finish();
    for (flags, is_shown) in [(&[][..], false), (&["--source-map", "/=/"], true)] {
        let text = walk(&old, flags);
        assert!(text.contains("written after the profile was taken"), "{text}");
        assert_eq!(text.contains("line 5"), is_shown, "{text}");
    }
    fs::File::create(&source).unwrap().set_len(1 << 30).unwrap();
    assert!(walk(&old, &[]).contains("larger than the limit"));
    fs::remove_file(&source).unwrap();
    Command::new("mkfifo").arg(&source).succeeds();
    assert!(walk(&old, &[]).contains("not a regular file"));
}

#[test]
fn a_containers_path_is_not_taken_for_the_hosts_where_the_profile_cannot_tell() {
    let folder = scratch();
    let profile = Crafted::create(folder.path().join("app.pb.gz"), numbered_source(folder.path()));
    let profile = profile.add("walk@5", 1, &[("container_id", "3f4e")]).finish();
    assert!(!walk(&profile, &[]).contains("line 5"));
    assert!(walk(&profile, &["--source-map", "/=/"]).contains("line 5"));
}

/// Each with its source line.
fn instructions(annotation: &Value) -> Vec<(&Value, &str)> {
    let blocks = list(&annotation["code"]).iter().flat_map(|code| list(&code["blocks"]));
    let rows = blocks.flat_map(|block| {
        list(&block["instructions"]).iter().map(|row| (row, block["text"].as_str().unwrap()))
    });
    rows.collect()
}

#[test]
#[ignore = "needs the kernel"]
fn instructions_are_objdumps_and_hold_all_of_the_functions_cost() {
    let (recording, program) = (record_split(), Workload::new("split.c").build());
    let dump = Command::new("objdump")
        .args(["-d", "-Mintel", "--no-show-raw-insn"])
        .arg(program)
        .succeeds();
    let rows = dump.stdout.lines().filter_map(|line| line.trim().split_once(":\t"));
    let theirs: BTreeMap<_, _> = rows.collect();

    let burn = json("annotate", &[&recording.path()], &["burn", "--asm"]);
    let rows = instructions(&burn);
    assert!(rows.len() > 20, "{burn}");
    for (row, _) in &rows {
        let ours = row["text"].as_str().unwrap().split(' ').next().unwrap();
        let theirs = theirs[row["address"].as_str().unwrap()];
        assert!(theirs.contains(ours) || ours == "nop" || ours == "xchg", "{row} is {theirs}");
    }
    assert_eq!(rows.iter().map(|(row, _)| cost(row)[1]).sum::<i64>(), cost(&burn)[1]);
    let (_, hottest_line) = rows.iter().max_by_key(|(row, _)| cost(row)).unwrap();
    assert!(hottest_line.starts_with("for (int i = 0;"), "{burn}");
    assert!(rows.iter().any(|(row, _)| row["inlined"] == "thread_seconds"), "{burn}");
}

#[test]
#[ignore = "needs the kernel"]
fn an_inlined_function_has_just_its_own_instructions_of_its_host() {
    let recording = record_split();
    let [fifth, main] =
        ["fifth", "main"].map(|it| json("annotate", &[&recording.path()], &[it, "--asm"]));
    assert_eq!(fifth["code"][0]["inside"], "main");
    let (own, hosts) = (instructions(&fifth), instructions(&main));
    assert!(own.iter().all(|(_, line)| line.contains("void fifth")), "{fifth}");
    assert_eq!(own.len(), hosts.iter().filter(|(row, _)| row["inlined"] == "fifth").count());
    let (call, _) = own.iter().max_by_key(|(row, _)| cost(row)[1]).unwrap();
    assert!(call["text"].as_str().unwrap().ends_with("<burn>"), "{fifth}");
}

#[test]
#[ignore = "needs the kernel"]
fn the_instructions_of_another_build_are_refused_and_the_right_one_can_be_named() {
    let (folder, built) = (scratch(), Workload::new("split.c").build());
    let other = Workload::new("split.c").flags(["-O1"]).build();
    let installed = folder.path().join("split");
    // Copied by another process: a descriptor of ours could leak into a fork, and keep it busy.
    Command::new("cp").arg(&built).arg(&installed).succeeds();
    let recording = Record::new().command(&installed, &["0.1"]).run();
    fs::copy(other, &installed).unwrap();
    let annotate = || run("annotate", &[&recording.path()], &["half", "--asm"]);
    let complaint = annotate().fails(1);
    assert!(complaint.contains("not the build that was profiled"), "{complaint}");
    assert!(annotate().arg("--binary").arg(built).succeeds().stdout.contains("<burn>"));
}

#[test]
#[ignore = "needs Go"]
fn a_profile_that_go_took_has_instructions_too() {
    let (_, folder) = go_profiles();
    let descend = json("annotate", &[&folder.path().join("cpu.pb.gz")], &["descend", "--asm"]);
    let rows = instructions(&descend);
    let (hottest, line) = rows.iter().max_by_key(|(row, _)| cost(row)).unwrap();
    assert!(line.contains("mix(x)") || line.starts_with("for i"), "{hottest} is on {line}");
    assert!(rows.iter().any(|(row, _)| row["inlined"] == "main.mix"), "{descend}");
    assert!(rows.iter().all(|(row, _)| cost(row)[1] <= cost(&descend)[1]), "{descend}");
}
