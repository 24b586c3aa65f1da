//! `rootward report`.

use std::path::{Path, PathBuf};

use rootward_tests::{CommandExt as _, Crafted, Record, scratch};
use serde_json::json;

use crate::{HOSTILE, json, list, numbered_source, run};

fn profile(folder: &Path) -> PathBuf {
    Crafted::create(folder.join("app.pb.gz"), "app.c")
        .add("main;app::parse;app::parse;hash", 5, &[("thread", "io"), ("stack", "whole")])
        .add("main;render+hash", 3, &[("thread", "ui"), ("stack", "repaired")])
        .add("[truncated: depth];app::parse", 2, &[("stack", "truncated")])
        .finish()
}

#[test]
fn the_table_has_self_and_total_and_says_how_whole_the_stacks_are() {
    let folder = scratch();
    let expected = "\
cpu: 100 ms; 20.0 ms (20.0%) in truncated stacks; 30.0 ms (30.0%) in repaired stacks

   self      %    total      %  function
80.0 ms  80.0%  80.0 ms  80.0%  hash
20.0 ms  20.0%  70.0 ms  70.0%  app::parse
and 3 more; -n 0 lists all
";
    assert_eq!(run("report", &[&profile(folder.path())], &["-n", "2"]).succeeds().stdout, expected);
}

#[test]
fn callers_and_callees_include_inlined_calls() {
    let folder = scratch();
    let flags = ["--type", "samples", "--callers", "hash", "--callees", "parse"];
    let report = json("report", &[&profile(folder.path())], &flags);
    assert_eq!(
        report["callers"]["functions"],
        json!([{"name": "app::parse", "total": 5}, {"name": "render", "total": 3}])
    );
    assert_eq!(report["callees"]["functions"], json!([{"name": "hash", "total": 5}]));
}

#[test]
fn grouping_by_a_label_keeps_the_samples_without_it() {
    let folder = scratch();
    let report = json("report", &[&profile(folder.path())], &["--type=samples", "--by=thread"]);
    let groups = list(&report["by"]["groups"]).iter();
    let groups = groups.map(|it| json!([it["value"], it["total"], it["functions"][0]["name"]]));
    assert_eq!(
        json!(groups.collect::<Vec<_>>()),
        json!([["io", 5, "hash"], ["ui", 3, "hash"], ["", 2, "app::parse"]])
    );
}

#[test]
fn every_list_says_how_many_rows_it_leaves_out() {
    let folder = scratch();
    let path = profile(folder.path());
    for (mut command, more) in
        [(run("report", &[&path], &["--callers=hash"]), 1), (run("diff", &[&path, &path], &[]), 4)]
    {
        let text = command.arg("-n1").succeeds().stdout;
        assert!(text.ends_with(&format!("and {more} more; -n 0 lists all\n")), "{text}");
    }
}

#[test]
fn a_mistake_is_answered_with_what_there_is_to_choose_from() {
    let folder = scratch();
    let path = profile(folder.path());
    for (flag, answer) in [
        ("--type=heap", "the profile has samples, cpu"),
        ("--by=pod", "the profile has stack, thread"),
        ("--where=thread=db", "there are thread=io, thread=ui"),
        ("--callers=r", "\n  app::parse\n  render"),
        ("--focus=absent", "no function matches"),
    ] {
        let complaint = run("report", &[&path], &[flag]).fails(1);
        assert!(complaint.contains(answer), "{flag}: {complaint}");
    }
}

#[test]
fn a_long_name_is_shown_without_its_arguments_and_found_so() {
    let folder = scratch();
    let name = format!("std::map<{}>::find(int)", ["std::string"; 9].join(", "));
    let crafted = Crafted::create(folder.path().join("app.pb.gz"), "");
    let path = crafted.add(&format!("run<std::find(int)::lambda>;{name}"), 1, &[]).finish();
    assert!(run("report", &[&path], &[]).succeeds().stdout.contains("  std::map<…>::find(…)\n"));
    for asked in ["std::map<…>::find(…)", "find"] {
        assert_eq!(json("annotate", &[&path], &[asked])["function"], name);
    }
}

#[test]
fn no_name_steers_the_terminal() {
    let folder = scratch();
    let name = format!("{HOSTILE}\x1b[2J\r\n\u{202e}");
    let source = folder.path().join("\x1b[2J.c");
    std::fs::rename(numbered_source(folder.path()), &source).unwrap();
    let crafted = |file, count| {
        let crafted = Crafted::create(folder.path().join(file), &source);
        crafted.add(&format!("main;{name}@42"), count, &[("thread", &name)]).finish()
    };
    let (base, new) = (crafted("base.pb.gz", 100), crafted("new.pb.gz", 900));
    for mut command in [
        run("report", &[&base], &[]),
        run("report", &[&base], &["--by=thread", "--callers=script", "--callees=main"]),
        run("report", &[&base], &["--where=thread=other"]),
        run("annotate", &[&base], &["script"]),
        run("annotate", &[&base], &["script", "--asm"]),
        run("annotate", &[&base], &["i"]),
        run("diff", &[&base, &new], &["--fail-above=1"]),
    ] {
        let output = command.finish();
        let text = format!("{}{}", output.stdout, output.stderr);
        assert!(text.contains(&format!(r"{HOSTILE}\u{{1b}}[2J\r\n")), "{output}");
        assert!(!text.contains(['\x1b', '\r', '\u{202e}']), "{output}");
    }
}

#[test]
fn groups_may_be_of_several_labels_and_have_a_limit_of_their_own() {
    let folder = scratch();
    let flags = ["--by=thread", "--by=stack", "--groups=2", "-n1"];
    let expected = "
thread=io, stack=whole: 50.0 ms (50.0%)
   self      %    total      %  function
50.0 ms  50.0%  50.0 ms  50.0%  hash

thread=ui, stack=repaired: 30.0 ms (30.0%)
   self      %    total      %  function
30.0 ms  30.0%  30.0 ms  30.0%  hash

and 1 more; --groups 0 lists all
";
    let text = run("report", &[&profile(folder.path())], &flags).succeeds().stdout;
    assert!(text.ends_with(expected), "{text}");
}

#[test]
fn a_build_is_shown_with_its_executable_and_when_it_was_seen() {
    let (history, outputs) = (scratch(), scratch());
    for (hour, build) in [(1, "4f2a"), (2, "4f2a"), (5, "91c7")] {
        let mut window = Crafted::create(history.path().join(format!("{hour}.pb.gz")), "");
        (window.header.time_nanos, window.header.duration_nanos) =
            (hour * 3_600_000_000_000, 60_000_000_000);
        window
            .add("f", 1, &[("build_id", build), ("process", "MainThread"), ("exe", "node")])
            .finish();
    }
    let text = run("report", &[history.path()], &["--by=build_id"]).succeeds().stdout;
    for times in ["01:00:00Z to 1970-01-01T02:01:00Z", "05:00:00Z to 1970-01-01T05:01:00Z"] {
        assert!(text.contains(&format!("\nnode, seen from 1970-01-01T{times}\n")), "{text}");
    }
    run("merge", &[history.path()], &["-o", "rootward.pb.gz"]).current_dir(&outputs).succeeds();
    let text = run("report", &[], &["--by=build_id"]).current_dir(&outputs).succeeds().stdout;
    assert!(text.contains("from 1970-01-01T01:00:00Z to 1970-01-01T05:01:00Z"), "{text}");
}

#[test]
#[ignore = "needs the kernel"]
fn wall_is_the_sum_of_running_waiting_and_runnable() {
    let folder = scratch();
    let complaint = run("report", &[&profile(folder.path())], &["--type=wall"]).fails(1);
    assert!(complaint.contains("--events cpu,wait,sched"), "{complaint}");
    let recording =
        Record::new().args(["--events", "cpu,wait,sched"]).command("sleep", &["0.3"]).run();
    let (path, text) = (recording.path(), folder.path().join("wall.folded"));
    let total =
        |input: &Path, name| json("report", &[input], &["--type", name])["total"].as_i64().unwrap();
    let wall = total(&path, "wall");
    assert!(wall > 250_000_000);
    assert_eq!(
        wall,
        ["cpu", "off_cpu", "sched_delay"].map(|name| total(&path, name)).iter().sum::<i64>()
    );
    assert_eq!(json("diff", &[&path, &path], &["--type=wall"])["total"]["new"], wall as f64);
    run("convert", &[&path], &["--type=wall", "-o"]).arg(&text).succeeds();
    assert_eq!(total(&text, "samples"), wall);
}
