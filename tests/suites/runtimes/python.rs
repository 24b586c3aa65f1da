//! CPython's stacks, judged by its own frames.

use std::path::PathBuf;
use std::process::Command;

use rootward_tests::{
    CommandExt, Record, Recording, Sample, Workload, assert_within, interpreters, repository,
    rootward,
};

use crate::oracle::Oracle;

pub fn pythons() -> impl Iterator<Item = PathBuf> {
    interpreters("python", "/usr/bin/python3")
}

pub fn scenes() -> String {
    repository().join("tests/workloads/python/scenes.py").display().to_string()
}

pub fn oracle() -> Oracle {
    let source = include_str!("../../workloads/python/oracle.py");
    let line = source.lines().position(|line| line.contains("while (seconds")).unwrap();
    Oracle { mapping: "[python]", spinning_line: line as i64 + 1 }
}

pub fn record() -> Record {
    Record::new().env("PYTHONDONTWRITEBYTECODE", "1")
}

/// Records a scene under each version, and asserts that its stacks are exact.
fn play(scene: &[&str], check: impl Fn(&Recording)) {
    for python in pythons() {
        let recording = record().command(&python, &[&scenes()]).args(scene).run();
        oracle().assert_exact(&recording, &format!("{} {}", python.display(), scene[0]));
        check(&recording);
    }
}

pub fn burning(recording: &Recording) -> impl Iterator<Item = &Sample> {
    recording.profile.samples.iter().filter(|sample| sample.is_whole() && sample.has("burn"))
}

#[test]
fn plain_calls_take_the_place_of_the_interpreters_frames() {
    play(&["plain", "1"], |recording| {
        for sample in burning(recording) {
            let frames = sample.frames.iter().skip_while(|frame| frame.name != "<module>");
            let mut callers = frames.take_while(|frame| frame.name != "burn");
            assert!(callers.all(|frame| frame.binary == "[python]"), "{}", sample.describe());
            assert_eq!((sample.names()[0], sample.label("runtime")), ("_start", "python"));
        }
    });
}

#[test]
fn nine_hundred_deep() {
    play(&["deep", "1"], |_| {});
}

#[test]
fn python_calls_c_calls_python() {
    let library = Workload::new("call_back.c").library("call_back").build();
    play(&["callback", "1", library.to_str().unwrap()], |recording| {
        let order = ["callback", "call_back", "outer", "call_back", "inner", "burn"];
        for sample in burning(recording) {
            let names = sample.names().into_iter().filter_map(|name| name.rsplit('.').next());
            let known: Vec<_> = names.filter(|name| order.contains(name)).collect();
            assert_eq!(known, order, "{}", sample.describe());
        }
    });
}

#[test]
fn an_exception_that_is_thrown_through_generators_has_them_under_its_thrower() {
    let is_recent = |python: &PathBuf| {
        let check = "import sys; print(sys.version_info >= (3, 11))";
        Command::new(python).args(["-c", check]).succeeds().stdout.trim() == "True"
    };
    for python in pythons().filter(is_recent) {
        let recording = record().command(&python, &[&scenes(), "cancelled", "0.5"]).run();
        oracle().assert_exact(&recording, &python.display().to_string());
        for sample in burning(&recording) {
            let generators =
                sample.frames.iter().skip_while(|frame| !frame.name.ends_with(".outer"));
            assert!(
                generators.take(4).all(|frame| frame.binary == "[python]"),
                "{}",
                sample.describe()
            );
        }
    }
}

#[test]
fn coroutines_and_generators() {
    play(&["coroutines", "1"], |_| {});
}

#[test]
fn functions_made_and_freed_at_one_address() {
    play(&["reused", "2"], |_| {});
}

#[test]
fn forked_children() {
    play(&["forked", "1"], |_| {});
}

#[test]
fn threads() {
    play(&["threads", "1"], |_| {});
}

#[test]
fn a_thread_in_two_interpreters() {
    play(&["interpreters", "1"], |_| {});
}

#[test]
fn forty_short_processes() {
    for python in pythons() {
        let script =
            format!("for i in $(seq 40); do {} -S {} once 0.025; done", python.display(), scenes());
        oracle().assert_exact(&record().command("sh", &["-c", &script]).run(), &script);
    }
}

#[test]
fn native_work_stays_under_its_python_caller() {
    for python in pythons() {
        let recording = record().command(&python, &[&scenes(), "compressing", "0.5"]).run();
        let is_in_zlib = |it: &Sample| it.is_whole() && it.has("compressing") && it.has("deflate");
        recording.assert_share_of_due(recording.profile.count(is_in_zlib), 0.6, 0.5);
    }
}

#[test]
fn flags_keep_every_native_frame_or_leave_python_out() {
    for python in pythons() {
        let run = |flags: &[&str]| {
            record().args(flags).command(&python, &[&scenes(), "once", "0.5"]).run()
        };
        let all = run(&["--interpreter-frames"]);
        assert!(
            burning(&all).count() > 0
                && burning(&all).all(|sample| {
                    // What the interpreter's loop has inlined lies between the two.
                    let mut names = sample.names();
                    let is_loop = |name: &str| name.starts_with("_PyEval_EvalFrameDefault");
                    names.retain(|&name| is_loop(name) || name == "<module>");
                    names.iter().position(|&name| name == "<module>") == Some(1)
                }),
            "{}",
            all.describe()
        );
        let none = run(&["--runtimes", "none"]);
        let is_native =
            |it: &Sample| oracle().frames(it).is_empty() && !it.labels.contains_key("runtime");
        assert!(none.profile.samples.iter().all(is_native), "{}", none.describe());
        assert!(none.profile.count(|it| it.is_whole() && it.has("_PyEval_EvalFrameDefault")) > 100);
    }
}

#[test]
fn a_cut_stack_keeps_its_innermost_frames_and_says_so() {
    for python in pythons() {
        let limited = record().args(["--max-depth", "100", "--no-repair"]);
        let recording = limited.command(&python, &[&scenes(), "deep", "0.5"]).run();
        let mut deep = recording.profile.samples.iter().filter(|it| it.has("burn")).peekable();
        assert!(deep.peek().is_some(), "{}", recording.describe());
        assert!(
            deep.all(|it| it.truncation().is_some() && it.user_names().len() <= 110),
            "{}",
            recording.describe()
        );
    }
}

#[test]
fn a_wait_for_the_gil_is_told_from_other_locks() {
    // Free-threaded builds have names such as python3.14t.
    for python in pythons().filter(|python| !python.to_string_lossy().ends_with('t')) {
        let waits = record().args(["--events", "cpu,wait"]);
        let recording = waits.command(&python, &[&scenes(), "contended", "0.5"]).run();
        let seconds = |function: &str, is_gil: bool| {
            let is_in = |it: &Sample| it.frames.iter().any(|frame| frame.name.ends_with(function));
            let is_such =
                |it: &Sample| it.labels.get("wait").is_some_and(|it| (it == "gil") == is_gil);
            recording.profile.sum("off_cpu", |it| is_in(it) && is_such(it)) as f64 / 1e9
        };
        let described = recording.describe();
        assert_within!(seconds("burn", false), ..0.05, "{described}");
        assert_within!(seconds("join", true), ..0.2, "{described}");
        assert_within!(seconds("burn", true), 0.3.., "{described}");
        assert_within!(seconds("join", false), 0.5.., "{described}");
    }
}

#[test]
fn stacks_shows_where_a_hung_process_is() {
    for python in pythons() {
        let target = Command::new(&python).args(["-B", &scenes(), "hung", "30"]).start();
        target.wait_for_output("take_again");
        target.wait_until_blocked();
        let line = std::fs::read_to_string(scenes())
            .unwrap()
            .lines()
            .position(|it| it.contains("stuck at"));
        let place = format!("take_again  {}:{}", scenes(), line.unwrap() + 1);
        let printed =
            rootward().args(["stacks", "-p", &target.pid().to_string()]).succeeds().stdout;
        let group = printed.split("\n\n").find(|group| group.contains(&place));
        assert!(
            group.is_some_and(|it| it.contains("_bootstrap") && !it.contains("hung  ")),
            "{printed}"
        );
        assert!(printed.contains("    hung  ") && !printed.contains("truncated"), "{printed}");
    }
}

#[test]
fn annotate_shows_the_source() {
    let python = pythons().next().unwrap();
    let recording = record().command(python, &[&scenes(), "once", "0.3"]).run();
    let printed = rootward().arg("annotate").arg(recording.path()).arg("burn").succeeds().stdout;
    let line = printed.lines().find(|line| line.contains("while (seconds"));
    assert!(line.is_some_and(|line| line.contains('%')), "{printed}");
}

#[test]
fn diff_names_the_function_that_grew() {
    let python = pythons().next().unwrap();
    let script = "import sys\ndef steady(): sum(range(10**7))\ndef grows(): sum(range(int(sys.argv[1])))\nsteady(); grows()";
    let [base, new] =
        ["0", "30000000"].map(|it| record().command(&python, &["-c", script, it]).run());
    let printed = rootward().args(["diff", "--json"]).args([base.path(), new.path()]).succeeds();
    let result: serde_json::Value = serde_json::from_str(&printed.stdout).unwrap();
    let change = |name: &str| {
        let function = result["functions"].as_array().unwrap().iter().find(|it| it["name"] == name);
        function.map_or(0.0, |it| it["total"]["change_percent"].as_f64().unwrap())
    };
    assert_within!(change("grows"), (2.0 * change("steady")).max(50.0).., "{printed}");
}
