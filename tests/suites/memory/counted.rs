//! Counters, tracepoints, uprobes and USDT points.

use rootward_tests::{
    CommandExt, Record, Truth, Workload, assert_within, in_guest, rootward, scratch,
};

#[test]
fn four_kinds_at_once_each_get_their_count_and_stack() {
    let program = Workload::new("serves.c").build();
    let file = program.display();
    let events = format!(
        "page-faults,tracepoint:syscalls:sys_enter_getppid,uprobe:{file}:serve,usdt:{file}:shop:request"
    );
    let record = Record::at(997).args(["-e", &events, "--max-overhead", "1000"]);
    let recording = record
        .command(&program, &["1000", if in_guest() { "20000" } else { "200" }, "4080", "now"])
        .run();
    for (sample_type, function) in [
        ("page_faults", "serve"),
        ("sys_enter_getppid", "serve"),
        ("serve", "serve"),
        ("request", "serve"),
    ] {
        let count = recording.profile.sum(sample_type, |it| it.has(function) && it.has("main"));
        assert_within!(count, 940.0..=1060.0, "{sample_type}\n{}", recording.output);
    }
    let truth = Truth::main().then(["serve"]);
    let exact = recording.profile.sum("serve", |sample| truth.matches(sample));
    assert_eq!(exact, recording.profile.sum("serve", |_| true));
}

#[test]
fn rare_events_are_counted_exactly() {
    let program = Workload::new("serves.c").build();
    let record = Record::at(997).args([
        "-e",
        "cpu,tracepoint:sched:sched_process_exec,tracepoint:syscalls:sys_exit_getppid",
    ]);
    let recording = record.command(&program, &["37", "0", "8", "now"]).run();
    let counts =
        ["sched_process_exec", "sys_exit_getppid"].map(|it| recording.profile.sum(it, |_| true));
    assert_eq!(counts, [1, 37]);
}

#[test]
fn what_is_missing_is_named_before_the_command_runs() {
    let (program, folder) = (Workload::new("serves.c").build(), scratch());
    let file = program.display();
    for (events, message) in [
        (
            "tracepoint:sched:sched_swatch".into(),
            "this kernel has no tracepoint sched:sched_swatch",
        ),
        ("tracepoint:syscalls:sys_enter_opem".into(), "there is no system call opem"),
        (format!("uprobe:{file}:swerve"), "have no function swerve"),
        (format!("usdt:{file}:shop:reply"), "has no USDT point shop:reply"),
        ("uprobe:/nonexistent:main".into(), "cannot read /nonexistent"),
        (
            "page-faults,minor-faults,major-faults,cpu-migrations,context-switches".into(),
            "at most 4",
        ),
    ] {
        let mut record = rootward();
        record.current_dir(&folder).args(["record", "-e", &events, "--", "touch", "ran"]);
        let said = record.start().wait().expect_code(1).stderr;
        assert!(said.contains(message) && !folder.path().join("ran").exists(), "{said}");
    }
}

#[test]
fn a_hardware_counter_counts_or_is_refused_at_once() {
    let folder = scratch();
    let mut record = rootward();
    let command = ["sh", "-c", "i=0; while [ $i -lt 50000 ]; do i=$((i + 1)); done"];
    let ran = record
        .current_dir(&folder)
        .args(["record", "-e", "cycles", "--"])
        .args(command)
        .start()
        .wait();
    match ran.status.success() {
        true => {
            assert!(ran.stderr.contains("Counted ") && !ran.stderr.contains("Counted 0 "), "{ran}")
        }
        false => assert!(ran.stderr.contains("this machine has no counter of cycles"), "{ran}"),
    }
}
