//! Writes the pages for the tests in tests/browser, and runs those.

use std::fs;
use std::path::Path;
use std::process::Command;

use rootward_tests::{
    CommandExt as _, Crafted, Record, Thread, TimedProfile, Workload, proto, repository, scratch,
};

use crate::loss::lossy;
use crate::view::{View, write_history, write_window};
use crate::{HOSTILE, numbered_source, record_split, run};

#[test]
#[ignore = "needs the kernel and Chromium"]
fn in_chromium() {
    run_in("chromium");
}

#[test]
#[ignore = "needs the kernel and Firefox"]
fn in_firefox() {
    run_in("firefox");
}

fn run_in(browser: &str) {
    let pages = scratch();
    let folder = pages.path();
    write_untimed(folder);
    write_timed(folder);
    write_recorded(folder);
    write_history(&folder.join("state"));
    write_window(&folder.join("next"), 60, 2);
    let view = View::of(&folder.join("state"), &[]);
    for name in ["graph", "finding", "timeline", "history"] {
        let mut node = Command::new("node");
        node.arg(repository().join(format!("tests/browser/{name}.test.js")));
        node.env("PAGES", folder).env("VIEW", &view.url).env("BROWSER", browser).succeeds();
    }
}

/// Returns what the command says.
fn convert(folder: &Path, profile: &Path, flags: &[&str]) -> String {
    run("merge", &[profile], flags).current_dir(folder).succeeds().stderr
}

fn write_untimed(folder: &Path) {
    let at = |name: &str| folder.join(name);
    let labels = |thread, stack| [("thread", thread), ("stack", stack)];
    let app = Crafted::create(at("app.pb.gz"), numbered_source(folder))
        .add("main@2;parse@11;parse@11;parse@12+hash@20", 5, &labels("main", "whole"))
        .add("main@2;parse@13", 2, &labels("io", "repaired"))
        .add(&format!("main@3;render@30;{HOSTILE}@42;render@31"), 2, &labels(HOSTILE, "whole"))
        .add("[truncated: depth];hash@21", 1, &labels("io", "truncated"))
        .finish();
    convert(folder, &app, &["-o", "app.html", "-o", "app.svg"]);
    convert(folder, &app, &["-o", "rooted.html", "--root-by=thread,stack"]);
    convert(folder, &lossy(folder), &["-o", "lossy.html"]);

    let html = fs::read_to_string(at("app.html")).unwrap();
    let data = html.find("id=\"numbers\">").unwrap() + 40;
    fs::write(at("cut-in-data.html"), &html[..data]).unwrap();
    fs::write(at("cut-in-script.html"), &html.as_bytes()[..html.len() - 500]).unwrap();
    fs::write(at("damaged.html"), [&html[..data], &html[data + 4..]].join("AAAA")).unwrap();

    let deep: String = (1..=60).map(|depth| format!("f{depth};")).collect();
    let arguments = ["app::SomeRatherLongArgument"; 4].join(", ");
    let calls = format!(
        "main;spin 9889\nmain;lex;malloc 20\nmain;parse;xmalloc;malloc;sysmalloc 40\n\
         main;emit;xmalloc;malloc;sysmalloc 20\nmain;operator new 20\n\
         main;app::Less::operator()(app::Key const&) 10\nmain;Table<{arguments}>::find(int) 1\n"
    );
    for (name, text) in [("deep", deep + "leaf 1\n"), ("calls", calls)] {
        fs::write(at("text.folded"), text).unwrap();
        convert(folder, &at("text.folded"), &["-o", &format!("{name}.html")]);
    }

    let sides = [("a.pb.gz", "1", [50, 50, 5]), ("b.pb.gz", "2", [80, 30, 0])];
    let [base, new] = sides.map(|(name, pid, [grew, shrank, went])| {
        let labels = |thread| [("pid", pid), ("thread", thread)];
        let side = Crafted::create(at(name), "").add("main;grew", grew, &labels("main"));
        side.add("main;shrank", shrank, &labels("io"))
            .add("main;went", went, &labels("io"))
            .finish()
    });
    run("diff", &[&base, &new], &["-o"]).arg(at("diff.html")).succeeds();

    let mut kinds =
        Crafted::create(at("kinds.pb.gz"), "").add("main;outer;call;inner;sys_read", 1, &[]);
    for (id, file, locations) in [(2, "[jit]", &[1, 3][..]), (3, "[kernel.kallsyms]", &[0])] {
        let filename = kinds.string(file);
        kinds.header.mapping.push(proto::Mapping {
            id,
            filename,
            ..kinds.header.mapping[0].clone()
        });
        locations.iter().for_each(|&at| kinds.header.location[at].mapping_id = id);
    }
    convert(folder, &kinds.finish(), &["-o", "kinds.html"]);
}

/// tests/browser/timeline.test.js tells the story.
fn write_timed(folder: &Path) {
    const SECOND: i64 = 1_000_000;
    const TICK: usize = 10_000;
    const IDLE: &[(&str, &str)] = &[("wait", "park"), ("idle", "yes")];
    let thread = |name, tid| Thread { process: ("shop", 10), thread: (name, tid) };
    let (worker, flusher) = (thread("worker", 11), thread("flusher", 12));
    let mut stall = TimedProfile::create(folder.join("stall.pb.gz"), 1_800_000_000, 10 * SECOND);
    let (held, runnable) = (6 * SECOND..6_300_000, 6_300_000..6_600_000);
    for time in (TICK as i64 - 1..10 * SECOND).step_by(TICK) {
        if held.contains(&time) {
            stall.tick((flusher, "main@7;flush@8;compress@10"), time);
        } else if !runnable.contains(&time) {
            stall.tick((worker, "main@1;serve@4;work@5"), time);
        }
    }
    let (waiter, holder) =
        ((worker, "main@1;serve@2;lock@3"), (flusher, "main@7;flush@8;unlock@9"));
    stall.wait(waiter, &[("wait", "lock"), ("idle", "no")], held, Some(holder));
    stall.runnable(waiter, runnable);
    stall.wait((thread(HOSTILE, 13), "main@1;park@20"), IDLE, 0..10 * SECOND, None);
    stall.allocate((worker, "main@1;start@6"), 0, 1 << 20);
    stall.allocate((flusher, "main@7;flush@11"), 6 * SECOND, 4 << 20);
    stall.allocate((flusher, "main@7;flush@11"), 9 * SECOND, -4 << 20);
    convert(folder, &stall.finish(), &["-o", "stall.html"]);

    let mut asleep = TimedProfile::create(folder.join("asleep.pb.gz"), 1_800_000_000, 3_700_000);
    asleep.tick((worker, "main@1"), 20_000);
    asleep.wait((worker, "main@1;park@20"), IDLE, 50_000..1_000_000, None);
    asleep.wait((worker, "main@1+park@20"), IDLE, 1_000_000..3_650_000, None);
    convert(folder, &asleep.finish(), &["-o", "asleep.html"]);
}

fn write_recorded(folder: &Path) {
    let recording = record_split();
    let note = convert(folder, &recording.path(), &["-o", "recorded.html"]);
    assert!(note.contains("holds source text") && note.contains("--no-source"), "{note}");
    assert_eq!(convert(folder, &recording.path(), &["-o", "bare.html", "--no-source"]), "");
    let record = Record::new().args(["--events=cpu,wait,sched"]);
    let stall = record.command(Workload::new("stall.c").build(), &["1"]).run();
    convert(folder, &stall.path(), &["-o", "recorded-stall.html"]);
}
