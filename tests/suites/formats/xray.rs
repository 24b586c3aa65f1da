use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use rootward_tests::{CommandExt as _, Profile, Workload, scratch, xray};

use crate::rewrite;

fn convert(log: &Path, program: &Path, more: &[&str]) -> (Profile, String) {
    let output = log.with_file_name("out.pb.gz");
    let run = rewrite("convert", log, &output).arg("--binary").arg(program).args(more).succeeds();
    (Profile::read(output), run.stderr)
}

/// Each function's calls and seconds, with those of its callees, by `llvm-xray account`.
fn account(log: &Path, program: &Path) -> BTreeMap<String, (i64, f64)> {
    let llvm_xray = || Command::new("llvm-xray-22");
    // It refuses a record that is older than the first, and each thread writes when it likes.
    let sorted = log.with_file_name("sorted");
    llvm_xray().args(["convert", "--sort", "-f=raw", "-o"]).arg(&sorted).arg(log).succeeds();
    let mut command = llvm_xray();
    command.args(["account", "--format=csv", "--instr_map"]).arg(program).arg(sorted);
    let table = command.succeeds().stdout;
    let rows = table.lines().skip(1).map(|row| {
        let cells: Vec<_> = row.split(',').map(|cell| cell.trim_matches('"')).collect();
        (cells[9].to_owned(), (cells[1].parse().unwrap(), cells[7].parse().unwrap()))
    });
    rows.collect()
}

#[test]
#[ignore = "needs clang and XRay"]
fn counts_and_times_agree_with_llvm_xray() {
    for flags in [&[][..], &["-no-pie"], &["-g0", "-fuse-ld=lld-22"]] {
        let (program, folder) = (xray::instrumented("calls.c").flags(flags).build(), scratch());
        let log = xray::basic_log(&program, 5000, 3, folder.path());
        let (profile, notes) = convert(&log, &program, &[]);
        assert_eq!(notes, "");
        let accounts = account(&log, &program);
        assert_eq!(accounts.len(), 6, "{accounts:?}");
        for (function, (calls, seconds)) in accounts {
            let ours = profile.sum("calls", |sample| sample.names().last() == Some(&&*function));
            assert_eq!(ours, calls, "{function}");
            // llvm-xray counts the time of a recursive call again for each call around it.
            let nanos = profile.samples.iter().map(|sample| {
                let turns = sample.names().iter().filter(|&&name| name == function).count();
                sample.values[profile.column("wall")] * turns as i64
            });
            let ours = nanos.sum::<i64>() as f64 / 1e9;
            assert!((ours / seconds - 1.0).abs() < 1e-4, "{function}: {ours} and {seconds}");
        }
    }
}

#[test]
#[ignore = "needs clang and XRay"]
fn each_thread_has_its_exact_calls_by_stack() {
    let (program, folder) = (xray::instrumented("calls.c").build(), scratch());
    let log = xray::basic_log(&program, 1000, 2, folder.path());
    let (all, _) = convert(&log, &program, &[]);
    let worker = all.samples.iter().find(|sample| sample.names() == ["work"]).unwrap().label("tid");
    let (one, _) = convert(&log, &program, &["--where", &format!("tid={worker}")]);
    let expected = [
        ("work", 1),
        ("work;descend", 1000),
        ("work;descend;descend", 1000),
        ("work;descend;descend;descend", 1000),
        ("work;jumps_to_leaf", 1000),
        ("work;leaf", 1000),
        ("work;twice", 1000),
        ("work;twice;leaf", 2000),
    ];
    assert_eq!(one.folded("calls"), expected.map(|(stack, calls)| (stack.into(), calls)).into());
}

#[test]
#[ignore = "needs clang and XRay"]
fn a_log_that_is_cut_off_keeps_its_calls_and_says_so() {
    let (program, folder) = (xray::instrumented("calls.c").build(), scratch());
    let log = xray::basic_log(&program, 1000, 1, folder.path());
    // The header, the entries to `main` and `work`, ten rounds and a part of the next record.
    File::options().write(true).open(&log).unwrap().set_len(32 * (3 + 10 * 16) + 5).unwrap();
    let (profile, notes) = convert(&log, &program, &[]);
    assert_eq!(profile.sum("calls", |_| true), 2 + 10 * 8);
    assert!(notes.contains("last record: 2\n") && notes.contains("left out: 5\n"), "{notes}");
}

#[test]
#[ignore = "needs clang and XRay"]
fn without_the_program_functions_have_numbers_and_the_wrong_one_is_refused() {
    let (program, folder) = (xray::instrumented("calls.c").build(), scratch());
    let log = xray::basic_log(&program, 10, 1, folder.path());
    let output = folder.path().join("out.folded");
    assert!(rewrite("convert", &log, &output).succeeds().stderr.contains("--binary"));
    assert!(fs::read_to_string(&output).unwrap().contains("function#1 "));
    let plain = Workload::new("calls.c").build();
    let refusal = rewrite("convert", &log, &output).arg("--binary").arg(plain).fails(1);
    assert!(refusal.contains("not built with -fxray-instrument"), "{refusal}");
}

#[test]
#[ignore = "needs clang and XRay"]
fn other_modes_are_refused_by_name() {
    let program =
        xray::instrumented("xray_mode.c").flags(["-fxray-modes=all,xray-profiling"]).build();
    for mode in ["xray-fdr", "xray-profiling"] {
        let (mut command, folder) = (Command::new(&program), scratch());
        command.arg(mode);
        let log = xray::log(command, "", folder.path());
        let refusal = rewrite("convert", &log, &folder.path().join("out.svg")).fails(1);
        assert!(refusal.contains(mode) && refusal.contains("xray_mode=xray-basic"), "{refusal}");
    }
}

#[test]
#[ignore = "needs clang and XRay"]
fn another_instrumented_program_is_refused() {
    let (program, folder) = (xray::instrumented("calls.c").build(), scratch());
    let others = ["stages.c", "split.c"].map(|source| xray::instrumented(source).build());
    let rebuilt = xray::instrumented("calls.c").flags(["-O0"]).build();
    let log = xray::basic_log(&program, 10, 1, folder.path());
    for other in others.iter().chain([&rebuilt]) {
        let refusal = rewrite("convert", &log, &folder.path().join("out.svg"))
            .arg("--binary")
            .arg(other)
            .fails(1);
        assert!(refusal.contains("that wrote the log"), "{refusal}");
    }
}

#[test]
#[ignore = "needs clang and XRay"]
fn a_program_that_is_newer_than_the_log_or_has_another_name_gets_a_warning() {
    let (program, folder) = (xray::instrumented("calls.c").build(), scratch());
    let log = xray::basic_log(&program, 10, 1, folder.path());
    File::options().write(true).open(&log).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    assert!(convert(&log, &program, &[]).1.contains("the log is older than"));
    let renamed = log.with_file_name("xray-log.server.Ab12Cd");
    fs::rename(log, &renamed).unwrap();
    assert!(convert(&renamed, &program, &[]).1.contains("named after another program"));
}

#[test]
#[ignore = "needs clang and XRay"]
fn a_gzipped_log_gives_the_same_profile() {
    let (program, folder) = (xray::instrumented("calls.c").build(), scratch());
    let log = xray::basic_log(&program, 1000, 1, folder.path());
    let (plain, _) = convert(&log, &program, &[]);
    Command::new("gzip").arg(&log).succeeds();
    let log = log.with_added_extension("gz");
    assert!(convert(&log, &program, &[]).0.raw == plain.raw);
    rewrite("convert", &log, &folder.path().join("out.svg")).succeeds();
}
