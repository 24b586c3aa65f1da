//! Generated code: names from perf maps, callers by frame pointer.

use std::fs;
use std::process::Command;

use rootward_tests::{
    CommandExt as _, Record, Recording, Sample, Truth, Workload, assert_within, repository, scratch,
};

use crate::containers::{contained, image, record_script};
use crate::shipped::{SECONDS, record};

#[test]
fn the_map_is_read_in_the_containers_root_under_its_own_pid() {
    let shipped = image(&Workload::new("jit.c"), "image/usr/lib/debug");
    let recording = record_script(record(), &shipped, &contained("image", ""));
    assert!(shipped.path("image/tmp/perf-1.map").exists());
    let truths = ["generated_first", "generated_second"].map(|it| Truth::main().then([it, "burn"]));
    recording.assert_each_exact(&truths.each_ref(), SECONDS / 2.0);
}

#[test]
fn a_fifo_or_a_device_in_the_maps_place_leaves_one_name_for_all() {
    for make in ["mkfifo perf-1.map", "mknod perf-1.map c 1 5"] {
        let shipped = image(&Workload::new("jit.c"), "image/usr/lib/debug");
        shipped.shell(&format!("cd image/tmp; {make}"));
        record_script(record().env("NO_MAP", "1"), &shipped, &contained("image", ""))
            .assert_exact(&Truth::main().then(["[jit]", "burn"]), SECONDS);
    }
}

#[test]
fn a_symlink_leads_only_to_a_map_in_the_root_that_its_owner_owns() {
    for (target, owner, name) in [
        ("/map", "0", "anything"),
        ("/map", "65534", "[jit]"),
        ("../../map", "0", "anything"),
        ("$PWD/map", "0", "[jit]"),
    ] {
        let shipped = image(&Workload::new("jit.c"), "image/usr/lib/debug");
        // The range lies above executables, since the shell has the same pid and map before `exec`.
        shipped.shell(&format!(
            "echo 0 800000000000 outside > map; \
             echo 680000000000 180000000000 anything > image/map; \
             touch -d tomorrow map image/map; \
             ln -s {target} image/tmp/perf-1.map; chown -h {owner} image/tmp/perf-1.map"
        ));
        record_script(record().env("NO_MAP", "1"), &shipped, &contained("image", ""))
            .assert_exact(&Truth::main().then([name, "burn"]), SECONDS);
    }
}

#[test]
fn a_map_that_another_user_planted_is_not_read() {
    let shipped = image(&Workload::new("jit.c"), "image/usr/lib/debug");
    shipped.shell("cd image/tmp; echo 0 800000000000 planted > perf-1.map; chown 65534 perf-1.map");
    shipped.shell("touch -d tomorrow image/tmp/perf-1.map");
    record_script(record().env("NO_MAP", "1"), &shipped, &contained("image", ""))
        .assert_exact(&Truth::main().then(["[jit]", "burn"]), SECONDS);
}

/// Around the moment when an address changes its name, a sample has both.
#[track_caller]
fn assert_named(recording: &Recording, name: &str, seconds: f64) {
    let truth = Truth::main().then([name, "burn"]);
    let named = recording.profile.count(|it| truth.matches(it));
    assert_within!(named, ..1.2 * recording.due(seconds), "{name}\n{}", recording.describe());
    recording.assert_share_of_due(named, 0.8, seconds);
}

#[test]
fn what_an_earlier_process_with_the_pid_left_names_nothing() {
    let appending = ["generated_first", "generated_second"];
    for (variable, names) in [("NO_MAP", &["[jit]"][..]), ("APPENDS", &appending)] {
        let shipped = image(&Workload::new("jit.c"), "image/usr/lib/debug");
        shipped.shell(
            "cd image/tmp; echo 0 800000000000 dead > perf-1.map; touch -d yesterday perf-1.map",
        );
        let recording =
            record_script(record().env(variable, "1"), &shipped, &contained("image", ""));
        assert_eq!(recording.profile.count(|it| it.has("dead")), 0, "{}", recording.describe());
        names.iter().for_each(|name| assert_named(&recording, name, SECONDS / names.len() as f64));
    }
}

#[test]
fn a_reused_address_has_the_name_of_each_samples_time_also_in_a_forked_child() {
    for variable in ["ALONE", "FORK"] {
        let shipped = image(&Workload::new("jit_reuse.c"), "image/usr/lib/debug");
        let recording =
            record_script(record().env(variable, "1"), &shipped, &contained("image", ""));
        assert_named(&recording, "first", SECONDS);
        assert_named(&recording, "second", SECONDS / 4.0);
    }
}

#[test]
fn node() {
    let (folder, script) = (scratch(), repository().join("tests/workloads/fibonacci.js"));
    let flags = "--perf-basic-prof --interpreted-frames-native-stack";
    let command =
        format!("cd {}; echo $$; exec node {flags} {}", folder.path().display(), script.display());
    let recording = record().args(["--runtimes", "none"]).command("sh", &["-c", &command]).run();
    fs::remove_file(format!("/tmp/perf-{}.map", recording.output.stdout.trim())).unwrap();
    let exact = recording.profile.count(|sample| {
        let position = |name| sample.names().iter().position(|frame| frame.contains(name));
        let order = ["node::Start", "spend ", "fibonacci "].map(position);
        sample.is_whole() && order[0].is_some() && order.is_sorted()
    });
    recording.assert_share_of_due(exact, 0.85, 1.0);
}

#[test]
fn a_jvm_without_frame_pointers_has_each_method_under_its_caller() {
    const SOURCE: &str = "class Calls {
        static long inner(long n) { for (int i = 0; i < 50; i++) n = n * 31 + n / 7; return n; }
        static long middle(long n, long m) { return inner(n) + inner(m); }
        static long outer(long n) { for (int i = 0; i < 100; i++) n += middle(n, i); return n; }
        public static void main(String[] words) {
            var clock = java.lang.management.ManagementFactory.getThreadMXBean();
            while (clock.getCurrentThreadCpuTime() < 1000000000) outer(1);
        }
    }";
    let folder = scratch();
    fs::write(folder.path().join("Calls.java"), SOURCE).unwrap();
    Command::new("javac").arg("Calls.java").current_dir(&folder).succeeds();
    // With `middle` interpreted, each kind of frame calls the other.
    for exclusion in ["nothing", "middle"] {
        let flags = format!(
            "-XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit -XX:-Inline -XX:-TieredCompilation -Xbatch \
             -XX:CompileCommand=quiet -XX:CompileCommand=exclude,Calls::{exclusion}"
        );
        let command = format!("cd {}; echo $$; exec java {flags} Calls", folder.path().display());
        let recording =
            Record::new().args(["--runtimes", "none"]).command("sh", &["-c", &command]).run();
        fs::remove_file(format!("/tmp/perf-{}.map", recording.output.stdout.trim())).unwrap();
        let is_inner =
            |sample: &Sample| sample.names().iter().any(|it| it.contains("Calls.inner("));
        let is_true = |sample: &Sample| {
            let names = sample.names();
            let Some(stub) = names.iter().position(|it| it.starts_with("StubRoutines")) else {
                return false;
            };
            let fits =
                |(name, method): (&&str, &str)| *name == "Interpreter" || name.contains(method);
            let methods = ["Calls.main(", "Calls.outer(", "Calls.middle("];
            names[stub + 1..].iter().zip(methods).all(fits)
                && names.get(stub + 4).is_some_and(|it| it.contains("Calls.inner("))
        };
        let count = |wanted: bool| {
            recording.profile.count(|it| is_inner(it) && it.is_whole() && is_true(it) == wanted)
        };
        let all = recording.profile.count(is_inner);
        assert_eq!(count(false), 0, "{}", recording.describe());
        assert_within!(count(true), 0.95 * all.max(21) as f64.., "{}", recording.describe());
    }
}
