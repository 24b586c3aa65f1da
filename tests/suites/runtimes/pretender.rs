//! Programs that only have an interpreter's symbols. They need no other, and so run in guests too.

use std::path::PathBuf;

use rootward_tests::{Record, Recording, Sample, Workload, assert_within};

use crate::oracle::describe;
use crate::python::oracle;

const TRUE_FRAMES: &str = "outer@pretended.py:7;inner@pretended.py:7";

fn pretender(flags: &[&str]) -> PathBuf {
    Workload::new("pretender.c").flags(["-rdynamic"]).flags(flags).named("python3").build()
}

/// Those in `burn` that were taken once the runtime was known.
fn burning(recording: &Recording) -> Vec<&Sample> {
    let is_read = |it: &&Sample| it.has("burn") && it.truncation() != Some("runtime not ready");
    let samples: Vec<_> = recording.profile.samples.iter().filter(is_read).collect();
    assert!(!samples.is_empty(), "{}", recording.describe());
    samples
}

#[test]
fn a_sound_chain_is_read_on_and_off_the_cpu() {
    let program = pretender(&[]);
    let running = Record::new().command(&program, &["honest", "2"]).run();
    for sample in burning(&running) {
        assert!(
            sample.is_whole() && sample.names().join(";").contains("outer;inner;burn"),
            "{}",
            running.describe()
        );
        assert_eq!(describe(&oracle().frames(sample)), TRUE_FRAMES);
    }
    let waiting =
        Record::new().args(["--events", "wait"]).command(&program, &["sleeping", "2"]).run();
    let is_true = |it: &Sample| it.is_whole() && describe(&oracle().frames(it)) == TRUE_FRAMES;
    assert_within!(waiting.profile.sum("off_cpu", is_true), 1e9.., "{}", waiting.describe());
}

#[test]
fn a_damaged_chain_is_marked_and_gives_no_bytes_away() {
    let program = pretender(&[]);
    for (mode, reason) in [
        ("looping", Some("bad runtime frames")),
        ("threadless", Some("bad runtime frames")),
        ("dangling", Some("bad runtime frames")),
        ("untyped", Some("bad runtime frames")),
        ("endless", Some("max depth")),
        ("huge", None),
    ] {
        let recording = Record::at(97).command(&program, &[mode, "0.5"]).run();
        assert!(
            burning(&recording).iter().all(|it| it.truncation() == reason),
            "{mode}: {}",
            recording.describe()
        );
        assert!(
            !recording.profile.raw.string_table.iter().any(|text| text.contains("secret")),
            "{mode}"
        );
    }
}

#[test]
fn an_unknown_version_gets_native_frames_and_an_incident() {
    let program = pretender(&["-DVERSION=0x036300f0"]);
    let recording = Record::new().command(program, &["honest", "0.3"]).run();
    assert!(
        burning(&recording).iter().all(|it| it.is_whole() && it.has("_PyEval_EvalFrameDefault"))
    );
    assert_eq!(
        recording.summary["incidents"]["no frames for python 3.99"],
        1,
        "{}",
        recording.describe()
    );
    assert!(recording.output.stderr.contains("python 3.99"), "{}", recording.output);
}

#[test]
fn host_a_library_is_found_under_musl() {
    let library = Workload::new("pretender.c").compiler("musl-gcc").library("python3").build();
    let program = Workload::new("call_back.c").compiler("musl-gcc").flags([library]).build();
    // The first only sleeps, while the kernel's program is loaded. The others must find the library.
    let script = format!(
        "{0} sleeping 0.5; for i in $(seq 20); do {0} honest 0.025; done",
        program.display()
    );
    let recording = Record::new().command("sh", &["-c", &script]).run();
    let is_true = |it: &Sample| it.is_whole() && describe(&oracle().frames(it)) == TRUE_FRAMES;
    let (read, all) =
        (recording.profile.count(is_true), recording.profile.count(|it| it.has("burn")));
    assert_within!(read as f64 / all as f64, 0.9.., "{}", recording.describe());
}

#[test]
fn v8s_walker_loads_and_invents_nothing_and_an_unknown_version_is_named() {
    let programs = ["-DMAJOR=11", "-DMAJOR=9"].map(|flag| {
        Workload::new("v8_pretender.c").flags(["-rdynamic", flag]).named("node").build()
    });
    let [known, unknown] = programs.map(|program| {
        Record::at(97).args(["--events", "cpu,wait"]).command(program, &["1"]).run()
    });
    let is_native = |it: &&Sample| {
        it.is_whole()
            && it.label("runtime") == "node"
            && it.frames.iter().all(|it| it.binary != "[node]")
    };
    assert!(burning(&known).iter().all(is_native), "{}", known.describe());
    let incident = &unknown.summary["incidents"]["no frames for node with V8 9.3"];
    assert!(incident.is_number(), "{}", unknown.describe());
}

fn php_pretender(flags: &[&str]) -> PathBuf {
    Workload::new("php_pretender.c").flags(["-rdynamic"]).flags(flags).named("php").build()
}

#[test]
fn thread_safe_php_is_read_and_its_damage_is_marked() {
    let program = php_pretender(&[]);
    let honest = Record::new().command(&program, &["honest", "0.5"]).run();
    let is_true = |it: &&Sample| {
        let frames: Vec<_> =
            it.frames.iter().map(|it| &**it).filter(|it| it.binary == "[php]").collect();
        it.is_whole() && describe(&frames) == "work@pretended.php:7"
    };
    assert!(burning(&honest).iter().all(is_true), "{}", honest.describe());
    for mode in ["looping", "untyped"] {
        let recording = Record::at(97).command(&program, &[mode, "0.5"]).run();
        let is_marked = |it: &&Sample| it.truncation() == Some("bad runtime frames");
        assert!(burning(&recording).iter().all(is_marked), "{mode}: {}", recording.describe());
        assert!(!recording.profile.raw.string_table.iter().any(|text| text.contains("secret")));
    }
}

#[test]
fn host_an_unknown_php_gets_an_incident() {
    let program = php_pretender(&["-DVERSION=\"8.99\""]);
    let recording = Record::new().command(program, &["honest", "0.3"]).run();
    assert!(burning(&recording).iter().all(|it| it.is_whole() && it.has("execute_ex")));
    assert_eq!(recording.summary["incidents"]["no frames for php 8.99"], 1);
}
