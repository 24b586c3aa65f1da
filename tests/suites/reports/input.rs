//! INPUT: folders and the agent's history, narrowed by time and label.

use std::fs;

use rootward_tests::{CommandExt as _, Crafted, Profile, data, scratch};
use tempfile::TempDir;

use crate::{json, run};

/// Three windows of a minute from noon, in which `web` has 1, 2 and 4 samples and `db` 100 each.
fn state_folder() -> TempDir {
    const NOON: i64 = 1_772_625_600;
    let state = scratch();
    let history = state.path().join("history");
    fs::create_dir(&history).unwrap();
    for minute in 0..3 {
        let name = format!("20260304T12{minute:02}00.000Z.pb.gz");
        let mut window = Crafted::create(history.join(name), "");
        window.header.time_nanos = (NOON + 60 * minute) * 1_000_000_000;
        window.header.duration_nanos = 60_000_000_000;
        let window = window.add("main;serve@1", 1 << minute, &[("process", "web")]);
        window.add("main;query@2", 100, &[("process", "db")]).finish();
    }
    state
}

#[test]
fn a_history_is_narrowed_by_time_and_label() {
    let state = state_folder();
    for (flags, samples) in [
        ("--where=process=w*", 7),
        ("--where=process!=web", 300),
        ("--where=process=web --where=process=db", 307),
        ("--since=2026-03-04T12:01:00Z", 206),
        ("--since=2026-03-04T12:01:30Z --until=2026-03-04T12:02:00Z", 102),
        ("--until=2026-03-04T12:00:01Z --where=process=web", 1),
    ] {
        let flags: Vec<_> = flags.split(' ').chain(["--type=samples"]).collect();
        assert_eq!(json("report", &[state.path()], &flags)["total"], samples, "{flags:?}");
    }
    let complaint = run("report", &[state.path()], &["--since=2026-03-05"]).fails(1);
    assert!(complaint.contains("the last at 2026-03-04T12:02:00Z"), "{complaint}");
}

#[test]
fn what_has_no_times_is_taken_whole_aloud_and_charted_by_its_windows() {
    let (state, recording) = (state_folder(), data("promises/record.pb.gz"));
    let output = run("report", &[state.path()], &["--type=samples", "--range=90s..2m"]).succeeds();
    assert!(
        output.stdout.starts_with("samples: 102 in") && output.stderr.contains("taken whole"),
        "{output}"
    );
    assert_eq!(run("report", &[state.path()], &["--range=1m..2m"]).succeeds().stderr, "");
    assert!(
        run("report", &[&recording], &["--since=2000-01-01", "--until=now"])
            .succeeds()
            .stderr
            .is_empty()
    );
    assert!(
        run("report", &[&recording], &["--range=1s.."]).succeeds().stderr.contains("taken whole")
    );
    assert!(run("report", &[&recording], &["--range=1h.."]).fails(1).contains("after the end"));
    assert!(run("report", &[&recording], &["--timeline"]).fails(1).contains("has none"));
    let chart = json("report", &[&data("promises/state")], &["--timeline"]);
    let steps = chart["timeline"]["steps"].as_array().unwrap().iter();
    assert_eq!(chart["total"], steps.filter_map(|step| step["total"].as_i64()).sum::<i64>());
}

#[test]
fn every_command_takes_a_history() {
    let state = state_folder();
    let late = ["--since=2026-03-04T12:02:00Z", "--where=process=web", "--type=samples"];
    assert_eq!(json("annotate", &[state.path()], &[&late[..], &["serve"]].concat())["total"], 4);
    let both = [&late[..], &["--base-until=2026-03-04T12:01:00Z"]].concat();
    assert_eq!(json("diff", &[state.path(); 2], &both)["total"]["change_percent"], 300.0);

    let sum = state.path().join("sum.pb.gz");
    run("merge", &[state.path()], &["--where=process=web", "-o"]).arg(&sum).succeeds();
    let sum = Profile::read(sum);
    assert_eq!(sum.folded("samples"), [("main;serve".into(), 7)].into());
    assert!(!sum.raw.string_table.contains(&"query".into()), "what was left out has left no name");
}

#[test]
fn a_damaged_window_is_skipped_aloud() {
    let state = state_folder();
    fs::write(state.path().join("history/20260304T120100.000Z.pb.gz"), b"\x1f\x8b\x08").unwrap();
    let output = run("report", &[state.path()], &["--type=samples"]).succeeds();
    assert!(output.stdout.starts_with("samples: 205"), "{output}");
    assert!(output.stderr.contains("20260304T120100.000Z"), "{output}");
}

#[test]
fn a_merge_that_fails_names_the_file_and_keeps_the_old_output() {
    let state = state_folder();
    let sum = state.path().join("sum.pb.gz");
    fs::write(&sum, "old").unwrap();
    let heap = data("go-types-heap.pb.gz");
    let complaint = run("merge", &[state.path(), &heap], &["-o"]).arg(&sum).fails(1);
    assert!(complaint.contains("go-types-heap.pb.gz: it measures alloc_objects"), "{complaint}");
    assert_eq!(fs::read_to_string(sum).unwrap(), "old");
}

#[test]
fn a_sum_says_which_sample_types_only_some_of_its_parts_have() {
    let state = state_folder();
    let [text, sum] = ["more.folded", "sum.pb.gz"].map(|name| state.path().join(name));
    fs::write(&text, "main 3\n").unwrap();
    let note = run("merge", &[state.path(), &text], &["-o"]).arg(&sum).succeeds().stderr;
    assert_eq!(note, "rootward: only 3 of 4 profiles have the sample type \"cpu\"\n");
    assert_eq!(json("report", &[&sum], &["--type=samples"])["total"], 310);
}

#[test]
fn a_folder_gives_each_run_once_and_nothing_of_its_subfolders() {
    let folder = scratch();
    fs::create_dir(folder.path().join("history")).unwrap();
    for (name, count) in [("perf.data", 1), ("out.perf", 1), ("history/old.folded", 50)] {
        fs::write(folder.path().join(name), format!("main {count}\n")).unwrap();
    }
    assert_eq!(json("report", &[folder.path()], &[])["total"], 1);
}

#[test]
fn a_picture_among_windows_leaves_them_a_history() {
    let state = state_folder();
    let copy = state.path().join("copy");
    fs::rename(state.path().join("history"), &copy).unwrap();
    fs::write(copy.join("flame.svg"), "").unwrap();
    assert_eq!(json("report", &[&copy], &["--type=samples", "--range=1m..2m"])["total"], 102);
}

#[test]
fn a_files_name_cannot_steer_the_terminal() {
    let folder = scratch();
    let file = folder.path().join("a\x1b[31m.folded");
    fs::write(&file, "main 1\n").unwrap();
    let notes = run("report", &[&file], &["--range=1s.."]).succeeds().stderr;
    assert!(notes.contains("[31m") && !notes.contains('\x1b'), "{notes}");
}

#[test]
fn changes_without_a_base_are_not_drawn_as_before_and_after() {
    let folder = scratch();
    let [changes, picture] = ["changes.folded", "flame.svg"].map(|it| folder.path().join(it));
    fs::write(&changes, "main;grew 3\nmain;shrank -1\n").unwrap();
    run("convert", &[&changes], &["-o", picture.to_str().unwrap()]).succeeds();
    assert!(fs::read_to_string(picture).unwrap().contains("samples: 3 added, 1 removed"));
}
