//! Allocations, through the preloaded library and from Go's own samples.

use std::process::Command;

use rootward_tests::{CommandExt, Record, Recording, Truth, Workload, scratch};

use crate::{assert_kept_as_named, assert_mib, preloaded, run_round, serve};

const C_WAYS: &str = "all_calloc all_aligned all_posix_memalign none_reallocated all_realloc \
    none_freed_by_thread all_in_thread all_in_child";
const ALLOCATORS: [&str; 4] =
    ["", "libjemalloc.so.2", "libmimalloc.so.2", "libtcmalloc_minimal.so.4"];

fn record(program: &Workload, arguments: &[&str], allocator: &str) -> Recording {
    let program = program.build();
    let variable = format!("LD_PRELOAD=$LD_PRELOAD:{allocator} exec \"$0\" \"$@\"");
    let words = [&["-c", &variable, program.to_str().unwrap()], arguments].concat();
    let recording = Record::new().args(["-e", "alloc"]).command("sh", &words).run();
    assert!(!recording.output.stderr.contains("ld.so"), "{}", recording.output);
    assert_eq!(recording.summary["warnings"].to_string(), "[]");
    recording
}

#[test]
fn names_a_leak_whose_pages_other_code_has_touched() {
    let program = Workload::new("leaks.c").build();
    let recording = Record::new().args(["-e", "alloc"]).command(program, &[]).run();
    assert_mib(&recording, "inuse_space", "remember_session", 32.0, 6.0);
    assert_mib(&recording, "inuse_space", "parse_request", 0.0, 0.0);
    assert_mib(&recording, "alloc_space", "parse_request", 32.0, 6.0);
    let truth = Truth::main().then(["remember_session"]);
    assert!(recording.profile.samples.iter().any(|sample| truth.matches(sample)));
    recording.assert_never_wrong(&[&truth]);
}

#[test]
fn host_counts_each_function_of_each_allocator_once() {
    let (glibc, musl) = (Workload::new("blocks.c"), Workload::new("blocks.c").compiler("musl-gcc"));
    for (program, allocator) in ALLOCATORS.map(|it| (&glibc, it)).into_iter().chain([(&musl, "")]) {
        let recording = record(program, &[], allocator);
        assert_kept_as_named(&recording, "inuse_space", C_WAYS);
        // The child had it too, until it exited.
        assert_mib(&recording, "inuse_space", "all_malloc", 16.0, 4.0);
        for function in ["all_malloc", "all_calloc", "all_posix_memalign", "none_reallocated"] {
            assert_mib(&recording, "alloc_space", function, 16.0, 4.0);
        }
    }
}

#[test]
fn host_counts_each_operator_of_each_allocator_once() {
    for allocator in ALLOCATORS {
        let arguments = &["without exceptions"][..usize::from(allocator.contains("mimalloc"))];
        let recording = record(&Workload::new("objects.cc"), arguments, allocator);
        let ways = "all_new all_array all_aligned all_nothrow none_deleted";
        assert_kept_as_named(&recording, "inuse_space", ways);
        for function in ways.split(' ') {
            assert_mib(&recording, "alloc_space", function, 16.0, 4.0);
        }
    }
}

#[test]
fn host_a_plugin_keeps_its_own_operator_new() {
    let plugin = Workload::new("objects.cc").flags(["-DPLUGIN"]).library("objects").build();
    let recording = record(&Workload::new("blocks.c"), &[plugin.to_str().unwrap()], "");
    assert_kept_as_named(&recording, "inuse_space", "all_in_plugin");
}

#[test]
fn a_program_with_points_of_its_own_is_taken_at_its_word() {
    let program = Workload::new("own_points.c").build();
    let recording = Record::new().args(["-e", "alloc"]).command(program, &[]).run();
    assert_mib(&recording, "alloc_space", "reported", 8.0, 0.0);
    assert_mib(&recording, "inuse_space", "reported", 4.0, 0.0);
    assert_eq!(recording.profile.sum("alloc_objects", |_| true), 2048);
}

#[test]
fn host_follows_rust() {
    let recording = record(&Workload::new("boxes.rs"), &[], "");
    assert_kept_as_named(&recording, "inuse_space", "all_leaked none_dropped");
    assert_mib(&recording, "alloc_space", "none_dropped", 16.0, 4.0);
}

#[test]
fn host_a_program_with_address_sanitizer_still_runs() {
    let program = Workload::new("leaks.c").flags(["-fsanitize=address"]).build();
    let folder = scratch();
    preloaded(Command::new(program), folder.path())
        .env("ASAN_OPTIONS", "detect_leaks=0")
        .succeeds();
}

#[test]
fn a_running_service_that_has_opted_in_gets_no_uprobe_on_its_allocator() {
    let (program, folder) = (Workload::new("serves.c").build(), scratch());
    let server = serve(preloaded(Command::new(program), folder.path()), [16_384, 0, 1024]);
    run_round(&server, 1);
    let record = Record::new().args(["-e", "alloc", "--max-overhead", "0.01"]);
    let recorder = record.pid(server.pid()).start().sampling();
    run_round(&server, 2);
    let recording = recorder.stop();
    assert_mib(&recording, "inuse_space", "leak", 16.0, 4.0);
    assert_eq!(recording.summary["warnings"].to_string(), "[]");
}

#[test]
fn host_reads_the_heap_of_a_go_program_that_does_not_profile_itself() {
    for flags in [&[][..], &["-ldflags=-s -w", "-buildmode=pie"]] {
        let program = Workload::new("hoards.go").flags(flags).build();
        let recording = Record::new().args(["-e", "alloc"]).command(program, &[]).run();
        assert_mib(&recording, "inuse_space", "main.keep", 64.0, 16.0);
        assert_mib(&recording, "inuse_space", "main.drop", 0.0, 1.5);
        assert_mib(&recording, "alloc_space", "main.drop", 256.0, 32.0);
        let stacks = recording.profile.folded("inuse_space");
        let whole = "runtime.goexit;runtime.main;main.main;main.keep;main.inlined;main.block";
        assert!(stacks.get(whole).is_some_and(|&bytes| bytes > 40 << 20), "{stacks:#?}");
    }
}

#[test]
fn a_wrapper_that_clears_the_environment_is_named_as_the_likely_cause() {
    let record = |words| Record::new().args(["-e", "alloc"]).command("env", words).run();
    let leaks = Workload::new("leaks.c").build();
    let is_advised =
        |it: &rootward_tests::Recording| it.output.stderr.contains("removed LD_PRELOAD");
    // By chance, one of the few blocks of `env` itself is sampled.
    assert!((0..3).any(|_| is_advised(&record(&["-i", "/bin/true"]))));
    assert!(!is_advised(&record(&[leaks.to_str().unwrap()])));
}
