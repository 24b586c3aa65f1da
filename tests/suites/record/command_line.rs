//! What is refused before any sampling, and `rootward check`.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt as _;
use std::{fs, process};

use rootward_tests::{CommandExt, Record, rootward, rootward_path, scratch};

#[test]
fn a_mistake_is_named_and_leaves_nothing_behind() {
    let mistakes: [(&[&str], i32, &str); 10] = [
        (&["-p", "no-such-name"], 1, "no process named \"no-such-name\""),
        (&["-p", "4194304"], 1, "no process with pid 4194304"),
        (&["--", "no-such-program"], 1, "cannot run no-such-program"),
        (&["--cgroup", "/etc"], 1, "not a folder of the cgroup v2"),
        (&["-o", "missing/out.pb.gz", "--", "touch", "ran"], 1, "missing/out.pb.gz"),
        (&["-o", "out.png", "--", "touch", "ran"], 1, ".svg"),
        (&["--type", "off_cpu", "--", "touch", "ran"], 1, "--events"),
        (&["-F", "0", "--", "touch", "ran"], 2, "--frequency"),
        (&["-d", "soon", "--", "touch", "ran"], 2, "--duration"),
        (&[], 2, "COMMAND"),
    ];
    for (args, code, cause) in mistakes {
        let folder = scratch();
        let message = rootward().arg("record").args(args).current_dir(&folder).fails(code);
        assert!(message.contains(cause), "{args:?}: {message}");
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 0, "{args:?}");
    }
}

#[test]
fn check_passes_here() {
    let printed = rootward().arg("check").succeeds().stdout;
    assert!(printed.contains("can be profiled"), "{printed}");
}

#[test]
fn without_privilege_both_commands_give_the_remedy() {
    let folder = scratch();
    fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o777)).unwrap();
    let binary = folder.path().join("rootward");
    process::Command::new("cp").arg(rootward_path()).arg(&binary).succeeds();
    for args in [&["check"][..], &["record", "--", "true"]] {
        let mut command = process::Command::new(&binary);
        let ended = command.args(args).current_dir(&folder).uid(65534).finish().expect_code(1);
        let printed = ended.stdout + &ended.stderr;
        assert!(printed.contains("CAP_BPF") && printed.contains("sudo"), "{printed}");
    }
}

#[test]
fn perfs_flags_are_taken() {
    for flags in [&["-g"][..], &["--call-graph", "dwarf,16384"], &["-g", "--call-graph=fp"]] {
        let recording = Record::new().args(["-e", "wait"]).args(flags).command("true", &[]).run();
        assert_eq!(recording.profile.sample_types[0].0, "off_cpu");
        assert!(recording.output.stderr.contains("always recorded"), "{}", recording.output);
    }
}

#[test]
fn completions_offer_nothing_that_help_hides() {
    for shell in ["bash", "zsh", "fish"] {
        let script = rootward().args(["manual", "completions", shell]).succeeds().stdout;
        assert!(script.contains("record") && script.contains("summary-json"), "{shell}");
        assert!(!script.contains("manual") && !script.contains("ring-size"), "{shell}");
    }
}
