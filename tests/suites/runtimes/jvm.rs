//! HotSpot's stacks, judged by its own traces.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use rootward_tests::{
    CommandExt, Record, Recording, Sample, Workload, assert_within, interpreters,
    java_with_virtual_threads, repository, rootward, scratch, variants,
};

use crate::oracle::{Oracle, describe};

/// So that the oracle's traces have the frames of lambdas' classes. It changes no code.
const FULL_TRACES: &str = "-XX:+UnlockDiagnosticVMOptions -XX:+ShowHiddenFrames";

static CLASSES: LazyLock<PathBuf> = LazyLock::new(|| {
    let classes = Path::new(env!("CARGO_TARGET_TMPDIR")).join("java");
    let files = ["Oracle.java", "Scenes.java", "Twin0.java"].map(|file| sources().join(file));
    Command::new("javac").args(["--release", "8", "-d"]).arg(&classes).args(files).succeeds();
    classes
});

fn sources() -> PathBuf {
    repository().join("tests/workloads/java")
}

/// Each with its version.
fn javas() -> impl Iterator<Item = (PathBuf, u32)> {
    interpreters("jvm", "java").map(with_version)
}

fn with_version(java: PathBuf) -> (PathBuf, u32) {
    let printed = Command::new(&java).arg("-version").succeeds().stderr;
    let mut numbers = printed.split(['"', '.', '-']).filter_map(|it| it.parse().ok());
    (java, numbers.find(|&number| number > 1).unwrap())
}

fn native_methods() -> PathBuf {
    Workload::new("calls_java.c").library("calls_java").build()
}

fn oracle() -> Oracle {
    let source = include_str!("../../workloads/java/Oracle.java");
    let line = source.lines().position(|line| line.contains("while (rounds > 0)")).unwrap();
    Oracle { mapping: "[jvm]", spinning_line: line as i64 + 1 }
}

/// `words` are the JVM's flags, `Scenes`, and its arguments.
fn record(java: &Path, words: &str) -> Recording {
    let record = Record::new().env("CLASSPATH", &*CLASSES).command(java, &[]);
    record.args(FULL_TRACES.split(' ')).args(words.split_whitespace()).run()
}

/// Records a scene under each version, compiled and interpreted, and asserts that its stacks are exact.
fn play(scene: &str, check: impl Fn(&Sample)) {
    for (java, version) in javas() {
        for flag in ["", "-Xint"] {
            let recording = record(&java, &format!("{flag} {scene}"));
            oracle().assert_exact(&recording, &format!("JDK {version} {flag} {scene}"));
            let samples = recording.profile.samples.iter();
            samples.filter(|it| it.is_whole() && it.has("Oracle.burn")).for_each(&check);
        }
    }
}

#[test]
fn plain_calls_have_their_inlined_methods_and_no_frame_of_the_vm() {
    play("Scenes plain 0.7", |sample| {
        let frames = sample.frames.iter().skip_while(|frame| frame.name != "Scenes.main");
        let mut callers = frames.take_while(|frame| frame.name != "Oracle.burn");
        assert!(callers.all(|frame| frame.binary == "[jvm]"), "{}", sample.describe());
        assert_eq!(sample.label("runtime"), "jvm");
    });
}

#[test]
fn no_frame_is_made_up_between_a_call_and_its_method() {
    let callers = "Scenes.main;Oracle.repeat;Scenes$$Lambda.run;Scenes.callOften;";
    let truths = ["Scenes.stayInterpreted;Scenes.check;", "Scenes.check;", "Scenes.fail;"];
    let truths = truths.map(|callees| format!("{callers}{callees}"));
    let scene = "-XX:CompileCommand=exclude,Scenes::stayInterpreted Scenes calls 0.4";
    for (java, version) in javas() {
        for flag in ["", "-XX:TieredStopAtLevel=1 -XX:-Inline"] {
            let recording = record(&java, &format!("{flag} {scene}"));
            let (mut right, mut wrong) = (0, BTreeSet::new());
            for sample in recording.profile.samples.iter().filter(|it| it.is_whole()) {
                let names = sample.names().into_iter();
                let names = names.filter(|it| it.starts_with("Scenes") || *it == "Oracle.repeat");
                let stack: String = names.flat_map(|name| [name, ";"]).collect();
                if truths.iter().any(|truth| truth.starts_with(&stack)) {
                    let count = sample.values[recording.profile.column("samples")];
                    right += if stack.starts_with(callers) { count } else { 0 };
                } else if truths[0].split(';').skip(3).any(|name| sample.has(name)) {
                    wrong.insert(sample.describe());
                }
            }
            let what = format!("JDK {version} {flag}: {right} right");
            eprintln!("{what}, {}", recording.summary["truncated"]);
            assert!(wrong.is_empty(), "{what}, and {wrong:#?}");
            assert_within!(right, 101.0.., "{what}\n{}", recording.describe());
        }
    }
}

#[test]
fn nine_hundred_deep() {
    play("Scenes deep 1.5", |_| {});
}

#[test]
fn callbacks_through_the_library() {
    play("Scenes library 0.7", |_| {});
}

#[test]
fn the_class_archive_need_not_be_resident() {
    // Earlier JDKs come without one.
    for (java, version) in javas().filter(|&(_, version)| version >= 12) {
        // Under either flag, no compiler writes to a page just as it is dropped.
        for flag in ["-Xint", "-Xbatch"] {
            let scene = format!("{flag} Scenes reclaimed 0.5 {}", native_methods().display());
            let recording = record(&java, &scene);
            assert!(!recording.output.stdout.contains("dropped 0 "), "it has no archive");
            oracle().assert_exact(&recording, &format!("JDK {version} {scene}"));
        }
    }
}

#[test]
fn java_calls_c_calls_java() {
    play(&format!("Scenes native 0.5 {}", native_methods().display()), |sample| {
        let order = ["Scenes.callBack", "Java_Scenes_callBack", "Scenes.calledBack"];
        assert!(sample.names().windows(3).any(|it| it == order), "{}", sample.describe());
    });
}

#[test]
fn no_frame_is_stale_while_classes_are_unloaded_and_code_is_deoptimized() {
    let eager = "-XX:ReservedCodeCacheSize=6m -XX:Tier3InvocationThreshold=50 \
        -XX:Tier4InvocationThreshold=600 -XX:Tier4MinInvocationThreshold=100 -XX:Tier4CompileThreshold=700";
    let template = CLASSES.join("Twin0.class");
    for (java, version) in javas() {
        let collectors = [("Serial", 8), ("Parallel", 8), ("G1", 8), ("Z", 17), ("Shenandoah", 17)];
        for (collector, _) in variants(collectors).filter(|&(_, since)| version >= since) {
            let flags = format!("-Xmx64m -XX:+Use{collector}GC {eager}");
            let recording =
                record(&java, &format!("{flags} Scenes churn 0.7 {}", template.display()));
            let truths = recording.output.stdout.lines().filter_map(|it| it.splitn(3, ' ').nth(2));
            let truths: Vec<_> = truths.collect();
            let (mut right, mut wrong) = (0, BTreeSet::new());
            for sample in recording.profile.samples.iter().filter(|it| it.is_whole()) {
                let frames = oracle().frames(sample);
                let is_judged = |name: &str| [".run", ".step"].iter().any(|it| name.ends_with(it));
                let last = frames
                    .iter()
                    .rposition(|it| it.name.starts_with("Twin") && is_judged(&it.name));
                let Some(last) = last else { continue };
                let start = format!("{};{}@", describe(&frames[..last]), frames[last].name);
                match truths.iter().any(|truth| truth.starts_with(&start)) {
                    true => right += sample.values[recording.profile.column("samples")],
                    false => drop(wrong.insert(start)),
                }
            }
            let what = format!(
                "JDK {version}, {collector}: {right} right of {}",
                recording.counted("taken")
            );
            eprintln!("{what}, {}", recording.summary["truncated"]);
            assert!(wrong.is_empty(), "{what}, and {wrong:#?}\nof {truths:#?}");
            assert_within!(right, 51.0.., "{what}\n{}", recording.describe());
        }
    }
}

#[test]
fn an_intrinsic_lies_under_its_method_and_the_vms_threads_stay_native() {
    for (java, _) in javas() {
        // The JVM records nothing at the call of a stub, so a method that is inlined there is lost.
        let flag = "-XX:CompileCommand=dontinline,Scenes::checksum";
        let recording = record(&java, &format!("{flag} Scenes intrinsic 0.5"));
        let profile = &recording.profile;
        let is_in_stub = |it: &Sample| it.has("updateBytesCRC32");
        let placed =
            profile.count(|it| is_in_stub(it) && it.is_whole() && it.has("Scenes.checksum"));
        let least = 0.95 * profile.count(is_in_stub).max(54) as f64;
        assert_within!(placed, least.., "{}", recording.describe());
        let compiles = |it: &Sample| it.has("CompileBroker::compiler_thread_loop()");
        assert!(profile.count(|it| it.is_whole() && compiles(it)) > 0, "{}", recording.describe());
    }
}

#[test]
fn a_virtual_thread_is_whole_or_says_that_its_callers_are_on_the_heap() {
    let all = javas().chain(java_with_virtual_threads().map(with_version));
    let new_ones: Vec<_> = all.filter(|&(_, version)| version >= 21).collect();
    assert!(!new_ones.is_empty(), "this needs JDK 21 or later, which `cargo xtask test` installs");
    for (java, version) in new_ones {
        let recording = record(&java, "Scenes virtual 0.6");
        let count = |keep: fn(&Sample) -> bool| recording.profile.count(keep);
        let is_mounted = |it: &Sample| {
            it.is_whole() && it.has("Scenes.middle") && it.has("jdk.internal.vm.Continuation.run")
        };
        let is_frozen =
            |it: &Sample| it.has("Scenes.yieldDeep") && it.truncation() == Some("virtual thread");
        let skips_callers = |it: &Sample| {
            let depth = it.names().iter().filter(|&&name| name == "Scenes.yieldDeep").count();
            let lacks_some =
                !it.has("java.lang.VirtualThread.run") || it.has("Oracle.burn") && depth != 400;
            it.is_whole() && depth > 0 && lacks_some
        };
        let counts = [count(is_mounted), count(is_frozen), count(skips_callers)];
        eprintln!("JDK {version}: {counts:?} mounted, frozen and wrong");
        assert_eq!(counts[2], 0, "{}", recording.describe());
        assert_within!(counts[0].min(counts[1]), 20.0.., "{counts:?}\n{}", recording.describe());
    }
}

#[test]
fn blocked_threads_of_a_running_jvm_have_their_frames() {
    for (java, _) in javas() {
        let target = Command::new(java)
            .env("CLASSPATH", &*CLASSES)
            .args(["Scenes", "blocked", "120"])
            .start();
        target.wait_for_output("blocked");
        let printed =
            rootward().args(["stacks", "-p", &target.pid().to_string()]).succeeds().stdout;
        for text in
            ["Scenes.awaitWork", "java.util.concurrent.LinkedBlockingQueue.take", "Scenes.java:"]
        {
            assert!(printed.contains(text), "{printed}");
        }
        let recording =
            Record::new().args(["--events", "wait", "-d", "0.3"]).pid(target.pid()).run();
        for (method, is_idle) in [("Scenes.awaitWork", true), ("Scenes.awaitLock", false)] {
            let sample =
                recording.profile.samples.iter().find(|it| it.is_whole() && it.has(method));
            let found = sample.map(|it| it.label("idle") == "yes");
            assert_eq!(found, Some(is_idle), "{method}: {sample:?}");
        }
    }
}

#[test]
fn in_a_container_and_annotated_with_its_source() {
    let (java, folder) = (javas().next().unwrap().0, scratch());
    let (root, classes) = (folder.path().display(), CLASSES.display());
    let script = format!(
        "mount -t tmpfs none {root}; cd {root}; mkdir usr etc proc app old empty; cp {classes}/* app
         for it in usr etc; do mount -t overlay -o lowerdir=/$it:empty none $it; done
         mount -t proc none proc; ln -s usr/lib usr/lib64 .; pivot_root . old
         {} {FULL_TRACES} -cp /app Scenes plain 0.5",
        java.display()
    );
    let words = ["--mount", "--pid", "--fork", "sh", "-ec", &script];
    let recording = Record::new().command("unshare", &words).run();
    oracle().assert_exact(&recording, "container");
    let mut annotate = rootward();
    annotate.arg("annotate").arg(recording.path()).arg("Oracle.burn");
    let printed = annotate.arg(format!("--source-map=.={}", sources().display())).succeeds().stdout;
    assert!(printed.contains("while (rounds > 0)"), "{printed}");
}

#[test]
fn an_unknown_version_and_an_endless_table_leave_native_frames() {
    let program = Workload::new("pretender_jvm.c").flags(["-rdynamic"]).build();
    for (mode, incidents) in [("26", Some(1)), ("endless", None)] {
        let recording = Record::at(97).command(&program, &[mode]).run();
        let is_native = |it: &Sample| it.is_whole() && it.has("main") && it.has("burn");
        let found = recording.summary["incidents"]["no frames for jvm 26"].as_i64();
        assert!(
            found == incidents && recording.profile.count(is_native) > 10,
            "{}",
            recording.describe()
        );
    }
}
