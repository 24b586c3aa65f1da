//! Node's stacks, judged by V8's own stack traces.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use rootward_tests::{
    CommandExt, Record, Recording, Sample, Workload, assert_within, interpreters, repository,
    rootward, scratch,
};

use crate::oracle::{Oracle, describe};

/// Code that has just been compiled or deoptimized costs a few stacks their callers.
const GOAL: f64 = 0.95;
const SCENES: &str = include_str!("../../workloads/node/scenes.js");

fn nodes() -> impl Iterator<Item = PathBuf> {
    interpreters("node", "node")
}

fn workload(name: &str) -> String {
    repository().join("tests/workloads/node").join(name).display().to_string()
}

fn line_of(text: &str, source: &str) -> i64 {
    source.lines().position(|line| line.contains(text)).unwrap() as i64 + 1
}

fn oracle() -> Oracle {
    let source = include_str!("../../workloads/node/oracle.js");
    Oracle { mapping: "[node]", spinning_line: line_of("spins here", source) }
}

fn record(node: &Path, record: Record, flags: &[&str], scene: &[&str]) -> Recording {
    record.command(node, &[flags, &[&workload("scenes.js")], scene].concat()).run()
}

/// Records a scene under each version, and asserts that its stacks are exact.
fn play(flags: &[&str], scene: &[&str], check: impl Fn(&Recording)) {
    for node in nodes() {
        let recording = record(&node, Record::new(), flags, scene);
        oracle().assert_share(
            GOAL,
            &recording,
            &format!("{} {flags:?} {}", node.display(), scene[0]),
        );
        check(&recording);
    }
}

fn burning(recording: &Recording) -> impl Iterator<Item = &Sample> {
    recording.profile.samples.iter().filter(|sample| sample.is_whole() && sample.has("burn"))
}

#[track_caller]
fn assert_order(sample: &Sample, order: &[&str]) {
    let mut names = sample.names().into_iter();
    assert!(order.iter().all(|it| names.any(|name| name.contains(it))), "{}", sample.describe());
}

#[test]
fn plain_calls_in_every_tier() {
    play(&[], &["plain", "0.6"], |recording| {
        for sample in burning(recording) {
            let frames = sample.frames.iter().skip_while(|frame| frame.name != "plain");
            let mut callers = frames.take_while(|frame| frame.name != "burn");
            assert!(callers.all(|frame| frame.binary == "[node]"), "{}", sample.describe());
            assert_eq!((sample.names()[0], sample.label("runtime")), ("_start", "node"));
        }
    });
}

#[test]
fn inlined_functions_share_a_native_frame() {
    for node in nodes() {
        let (all, flags) =
            (Record::new().args(["--interpreter-frames"]), ["--no-concurrent-recompilation"]);
        let recording = record(&node, all, &flags, &["plain", "0.6"]);
        oracle().assert_share(GOAL, &recording, &node.display().to_string());
        let is_inlined = |it: &&Sample| it.names().windows(2).any(|pair| pair == ["área", "inner"]);
        let (inlined, called): (Vec<_>, Vec<_>) = burning(&recording).partition(is_inlined);
        assert!(!inlined.is_empty() && !called.is_empty(), "{}", recording.describe());
    }
}

#[test]
fn nine_hundred_deep() {
    play(&[], &["deep", "1"], |_| {});
}

#[test]
fn callbacks_through_the_library() {
    play(&[], &["library", "0.6"], |recording| {
        let order = ["each", "Builtins_ArrayPrototypeSort", "compare", "JsonStringif", "replacer"];
        burning(recording).for_each(|sample| assert_order(sample, &order));
    });
}

#[test]
fn without_the_compilers() {
    for scene in ["plain", "deep", "library"] {
        play(&["--jitless"], &[scene, "0.8"], |_| {});
    }
}

#[test]
fn promises_generators_and_timers() {
    play(&[], &["promises", "0.6"], |_| {});
}

#[test]
fn code_that_is_compiled_deoptimized_and_collected_without_pause() {
    let flags = ["--expose-gc", "--stress-compaction", "--no-concurrent-recompilation"];
    play(&flags, &["churn", "1"], |recording| {
        // Also while the collector moves them, the functions of one script are under each other.
        for sample in recording.profile.samples.iter().filter(|it| it.is_whole()) {
            let frames = oracle().frames(sample);
            let mut made = frames.iter().filter(|it| it.file.starts_with("generated")).peekable();
            let Some(file) = made.peek().map(|it| it.file.clone()) else { continue };
            let is_of_file = |name: &str| {
                let number = name.trim_start_matches(char::is_alphabetic);
                number.parse::<u32>().is_err() || file == format!("generated{number}.js")
            };
            assert!(
                made.all(|it| it.file == file && is_of_file(&it.name)),
                "{}",
                sample.describe()
            );
        }
    });
}

/// Most samples fall into prologues, epilogues and builtins, and hardly two at one address.
#[test]
fn short_calls_are_finished_in_the_kernel_and_skip_no_caller() {
    for node in nodes() {
        let recording = record(&node, Record::new(), &[], &["calls", "1.5"]);
        let mut right = 0;
        for sample in recording.profile.samples.iter().filter(|it| it.is_whole()) {
            let frames = oracle().frames(sample);
            let Some(at) = frames.iter().position(|it| it.name.starts_with("step")) else {
                continue;
            };
            let first: i64 = frames[at].name["step".len()..].parse().unwrap();
            let are_in_turn = frames[at..].iter().zip(first..).all(|(frame, number)| {
                frame.name == format!("step{number}") && [0, number].contains(&frame.line)
            });
            let is_right = frames[at - 1].name == "calls" && first % 8 == 1 && are_in_turn;
            assert!(is_right, "{}: {}", node.display(), sample.describe());
            right += sample.values[recording.profile.column("samples")];
        }
        let share = |part, all| recording.counted(part) as f64 / recording.counted(all) as f64;
        let (whole, in_kernel) =
            (share("whole", "taken"), share("finished_in_kernel_warm", "taken_warm"));
        eprintln!(
            "{} calls: {right} right, {whole:.3} whole, {in_kernel:.3} in the kernel",
            node.display()
        );
        assert_within!(right, 51.0.., "{}", recording.describe());
        assert_within!(in_kernel, 0.6.., "{}", recording.describe());
    }
}

#[test]
fn worker_threads() {
    play(&[], &["workers", "1"], |_| {});
}

#[test]
fn an_add_on_without_frame_pointers() {
    let library = Workload::new("node_addon.c").library("addon").build();
    let folder = scratch();
    let addon = folder.path().join("addon.node");
    fs::copy(library, &addon).unwrap();
    play(&[], &["addon", "0.5", addon.to_str().unwrap()], |recording| {
        burning(recording).for_each(|it| assert_order(it, &["addon", "call_back", "called"]));
        let is_working = |it: &Sample| it.is_whole() && it.has("native_work");
        let working = recording.profile.count(is_working);
        let named = recording.profile.count(|it| is_working(it) && it.has("addon"));
        assert!(working > 0 && named == working, "{}", recording.describe());
    });
}

#[test]
fn regular_expressions_and_web_assembly() {
    for node in nodes() {
        for (scene, pair) in
            [("regexp", ["regexp", "(regular expression)"]), ("wasm", ["(WebAssembly)", "f"])]
        {
            let recording = record(&node, Record::new(), &[], &[scene, "0.4"]);
            let has_pair = |sample: &Sample| {
                let names: Vec<_> = oracle().frames(sample).iter().map(|it| &*it.name).collect();
                sample.is_whole() && sample.has(scene) && names.windows(2).any(|it| it == pair)
            };
            recording.assert_share_of_due(recording.profile.count(has_pair), 1.0, 0.2);
        }
    }
}

#[test]
fn a_source_map_gives_the_original_names_and_lines() {
    let folder = scratch();
    let script = format!(
        "import o from {:?};\nfunction a(){{o.burn(.4)}}\na();o.report()\n//# sourceMappingURL=",
        workload("oracle.js")
    );
    // `a` is `longName` on line 11, which calls on line 13, and is called on line 21.
    let map = r#"{"version":3,"sources":["app.ts"],"names":["longName"],"mappings":"AAAA;AAUA,SAAAA,IAEA;AAQA"}"#;
    let (path, original) = (folder.path().join("app.mjs"), folder.path().join("app.ts"));
    fs::write(folder.path().join("beside.map"), map).unwrap();
    let inline = base64::Engine::encode(&base64::prelude::BASE64_STANDARD, map);
    let truth = format!("(anonymous app.ts:1)@{0}:21;longName@{0}:13", original.display());
    for address in ["beside.map".into(), format!("data:application/json;base64,{inline}")] {
        fs::write(&path, format!("{script}{address}\n")).unwrap();
        for node in nodes() {
            let recording = Record::new().command(&node, &[path.to_str().unwrap()]).run();
            assert!(burning(&recording).count() > 0, "{}", recording.describe());
            for sample in burning(&recording) {
                assert!(
                    describe(&oracle().frames(sample)).contains(&truth),
                    "{}",
                    sample.describe()
                );
            }
        }
    }
}

#[test]
fn in_a_container_whose_source_is_not_the_hosts() {
    let folder = scratch();
    let script = format!(
        "mount -t tmpfs none {0}; cp {1} {0}; for i in 1 2 3; do node {0}/scenes.js once 0.2; done",
        folder.path().display(),
        workload("*.js")
    );
    let words = ["--mount", "--pid", "--fork", "sh", "-ec", &script];
    oracle().assert_share(GOAL, &Record::new().command("unshare", &words).run(), "container");
}

#[test]
fn waits_and_stacks_show_where_a_process_is_blocked() {
    let place = format!("{}:{}", workload("scenes.js"), line_of("stuck here", SCENES));
    for node in nodes() {
        let waits =
            record(&node, Record::new().args(["--events", "cpu,wait"]), &[], &["hung", "0.5"]);
        let is_there =
            |it: &Sample| it.is_whole() && describe(&oracle().frames(it)).ends_with(&place);
        assert_within!(waits.profile.sum("off_cpu", is_there), 4e8.., "{}", waits.describe());

        let target = Command::new(&node).args([&workload("scenes.js"), "hung", "60"]).start();
        target.wait_for_output("hanging");
        // It has yet to get from the write to the wait.
        let stacks =
            || rootward().args(["stacks", "-p", &target.pid().to_string()]).succeeds().stdout;
        let printed = (0..20).map(|_| stacks()).find(|it| it.contains(&format!("hung  {place}")));
        assert!(printed.is_some_and(|it| it.contains("node:internal/main")), "{}", stacks());
    }
}

#[test]
fn annotate_shows_the_source() {
    let recording = record("node".as_ref(), Record::new(), &[], &["once", "0.3"]);
    let printed = rootward().arg("annotate").arg(recording.path()).arg("burn").succeeds().stdout;
    let line = printed.lines().find(|line| line.contains("spins here"));
    assert!(line.is_some_and(|line| line.contains('%')), "{printed}");
}
