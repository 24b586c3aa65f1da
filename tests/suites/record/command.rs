//! `record -- COMMAND` changes nothing for the command.

use std::process::Command;

use rootward_tests::{CommandExt, Record, Workload, rootward, rootward_path};

/// It takes longer to clean up than `record` waits in silence.
const SAVES: &str =
    "trap 'trap \"\" INT; sleep 3; echo saved; exit 5' INT; echo ready; while :; do :; done";

/// What the terminal showed, and then how `record` ended.
fn after_ctrl_c(program: &str, args: &[&str]) -> String {
    let mut terminal = Command::new(Workload::new("ctrl_c.c").build());
    terminal.arg(rootward_path());
    Record::through(terminal, 97).command(program, args).run().output.stdout
}

#[test]
fn after_ctrl_c_the_command_cleans_up_and_its_status_is_ours() {
    let shown = after_ctrl_c("sh", &["-c", SAVES]);
    assert!(shown.contains("saved") && shown.ends_with("status 5\n"), "{shown}");
}

#[test]
fn ctrl_c_reaches_a_command_in_a_group_of_its_own() {
    let shown = after_ctrl_c("timeout", &["60", "sh", "-c", SAVES]);
    assert!(shown.contains("saved") && shown.ends_with("status 5\n"), "{shown}");
}

#[test]
fn a_command_that_dies_of_ctrl_c_stops_the_script_that_records_it() {
    let shown = after_ctrl_c("sh", &["-c", "echo ready; while :; do :; done"]);
    assert!(shown.ends_with("signal 2\n"), "{shown}");
}

#[test]
fn after_sigterm_we_stay_until_the_command_has_cleaned_up() {
    let script = SAVES.replace("INT", "TERM");
    let recorder = Record::new().command("sh", &["-c", &script]).start();
    recorder.process.wait_for_output("ready");
    recorder.process.signal(libc::SIGTERM);
    assert_eq!(recorder.finish().output.stdout, "ready\nsaved\n");
}

#[test]
fn the_command_starts_as_it_would_alone() {
    let program = Workload::new("start_state.c").build();
    let through = |mut command: Command| {
        command.arg(rootward_path());
        command
    };
    let cases = [
        (Command::new(&program).finish(), rootward()),
        (Command::new(&program).arg(&program).finish(), through(Command::new(&program))),
    ];
    assert_ne!(cases[0].0.stdout, cases[1].0.stdout);
    for (alone, rootward) in cases {
        let recording = Record::through(rootward, 97).command(&program, &[]).start().finish_with(7);
        assert_eq!(recording.output.stdout, alone.stdout);
    }
}

#[test]
fn what_the_command_leaves_running_is_named() {
    let left = Record::new().command("sh", &["-c", "sleep 60 & echo $!"]).run().output;
    let pid = format!("(pid {})", left.stdout.trim());
    assert!(left.stderr.contains("left running") && left.stderr.contains(&pid), "{left}");
    let waited = Record::new().command("sh", &["-c", "sleep 0.1 & wait"]).run().output;
    assert!(!waited.stderr.contains("left running"), "{waited}");
}
