//! Code that is no plain mapping of its ELF file.

use std::process::Command;

use rootward_tests::{CommandExt as _, Truth, Workload};

use crate::containers::record_script;
use crate::shipped::{SECONDS, Shipped, layers, record};

fn shipped() -> Shipped {
    let library = Workload::new("relocated.c").flags(["-DLIBRARY", "-Wl,-e,from_archive"]);
    let library = library.library("relocated").build();
    let shipped = Shipped::new(&Workload::new("relocated.c").flags([&library]));
    shipped.shell(&format!("cp {} library", library.display()));
    shipped
}

fn in_payload() -> Truth {
    Truth::main().then(["payload", "burn"])
}

#[test]
fn code_that_is_copied_to_anonymous_memory_keeps_its_names_and_callers() {
    let app = shipped();
    for mode in ["copied", "executable"] {
        let recording = record().command(app.path("app"), &[mode, &SECONDS.to_string()]).run();
        recording.assert_exact(&in_payload(), SECONDS);
    }
}

#[test]
fn also_if_it_was_copied_before_we_attached() {
    let app = shipped();
    let process = Command::new(app.path("app")).args(["copied", "100"]).start();
    process.wait_for_output("moved");
    let recording = record().args(["-d", "0.5s"]).pid(process.pid()).run();
    let exact = recording.profile.count(|sample| in_payload().matches(sample));
    assert!(exact > 20 && exact == recording.counted("taken"), "{}", recording.describe());
}

#[test]
fn a_library_inside_an_archive_or_after_a_program() {
    let app = shipped();
    for start in ["echo PK", "cat app"] {
        app.shell(&format!("{start} > bundle; truncate -s 1M bundle; cat library >> bundle"));
        let script = format!("exec ./app embedded bundle {} {SECONDS}", 1 << 20);
        let truth = Truth::main().then(["from_archive", "payload", "burn"]);
        record_script(record(), &app, &script).assert_exact(&truth, SECONDS);
    }
}

#[test]
fn a_perf_map_names_what_a_mapped_file_does_not() {
    let app = Shipped::new(&layers().with_source("writes_map.c").flags(["-static", "-no-pie"]));
    app.shell("nm -S app | awk '$3 ~ /[Tt]/ { print $1, $2, \"mapped_\" $4 }' > map; strip -N outer -g app");
    let start = format!("mkdir tmp; exec chroot . /app {SECONDS}");
    let script = format!("exec unshare --pid --fork sh -ec '{start}'");
    let recording = record_script(record(), &app, &script);
    let truth = Truth::main().then(["entry", "mapped_outer", "burn"]);
    let exact = recording.profile.count(|sample| truth.matches(sample));
    recording.assert_share_of_due(exact, 0.9, SECONDS);
}

#[test]
fn a_perf_map_that_is_older_than_the_process_names_nothing_in_a_mapped_file() {
    let app = Shipped::new(&layers().flags(["-static", "-no-pie"]));
    app.shell("strip -N outer -g app; mkdir tmp; echo 0 800000000000 dead > tmp/perf-1.map");
    // The process adds to the map before it can be looked at.
    let start = format!("echo 1 1 own >> tmp/perf-1.map; exec chroot . /app {SECONDS}");
    let script = format!("sleep 0.2; exec unshare --pid --fork sh -ec '{start}'");
    let recording = record_script(record(), &app, &script);
    assert_eq!(recording.profile.count(|it| it.has("dead")), 0, "{}", recording.describe());
    recording.assert_share_of_due(recording.profile.count(|it| it.has("burn")), 0.9, SECONDS);
}
