//! Who is sampled, and when a recording ends.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt as _;
use std::process::Command;

use rootward_tests::{Cgroup, CommandExt, Record, Recording, Workload, rootward, scratch};

use crate::deep;

#[track_caller]
fn assert_only_depth(recording: &Recording, depth: usize) {
    let truth = deep(depth);
    let right = recording.profile.count(|sample| truth.matches(sample));
    let other = recording.profile.count(|sample| sample.has("burn") && !truth.matches(sample));
    recording.assert_never_wrong(&[&truth]);
    assert!(right > 0 && other == 0, "{}", recording.describe());
}

#[test]
fn a_pid_with_its_children_and_no_stranger() {
    let program = Workload::new("deep.c").build();
    let _stranger = Command::new(&program).args(["9", "60"]).start();
    let parent =
        Command::new("sh").args(["-c", "$0 5 60 & echo ready; wait"]).arg(&program).start();
    parent.wait_for_output("ready");
    assert_only_depth(&Record::new().args(["-d", "1s"]).pid(parent.pid()).run(), 5);
    assert!(parent.status().is_none());
}

#[test]
fn every_process_of_a_name_and_no_stranger() {
    let (program, folder) = (Workload::new("deep.c").build(), scratch());
    // It is longer than the name that the kernel keeps.
    let name = format!("named-by-a-test-{}", std::process::id());
    let [named, stranger] = [&name, &format!("{name}x")].map(|name| folder.path().join(name));
    for link in [&named, &stranger] {
        std::os::unix::fs::symlink(&program, link).unwrap();
    }
    let _stranger = Command::new(stranger).args(["9", "60"]).start();
    let targets = [(); 2].map(|()| Command::new(&named).args(["5", "60"]).start());
    let recording = Record::new().args(["-d", "1s", "-p", &name]).run();
    assert_only_depth(&recording, 5);
    for pid in targets.each_ref().map(|target| target.pid().to_string()) {
        assert!(recording.profile.count(|sample| sample.label("pid") == pid) > 0);
        assert!(rootward().args(["stacks", "-p", &name]).succeeds().stdout.contains(&pid));
    }
}

#[test]
fn one_thread_of_a_process() {
    let target = Command::new(Workload::new("threads.c").build()).args(["2", "60"]).start();
    let tasks = format!("/proc/{}/task", target.pid());
    let others = || fs::read_dir(&tasks).unwrap().skip(1).map(|it| it.unwrap().file_name());
    rootward_tests::wait_until("two threads", || others().count() > 1);
    let tid = others().next().unwrap().into_string().unwrap();
    let profile = Record::new().args(["-d", "0.5", "-t", &tid]).run().profile;
    assert!(profile.count(|_| true) > 0 && profile.count(|it| it.label("tid") != tid) == 0);
    assert!(rootward().args(["record", "-t", "4999999"]).fails(1).contains("no thread with tid"));
}

#[test]
fn labels_say_which_process_it_is_even_through_the_loader() {
    const LOADER: &str = "/lib64/ld-linux-x86-64.so.2";
    let program = Workload::new("deep.c").build();
    let path = program.to_str().unwrap();
    let label = |recording: &Recording, key: &str| {
        recording.profile.samples.iter().find(|it| it.has("burn")).unwrap().label(key).to_owned()
    };
    let plain = Record::new().command(&program, &["5", "0.3"]).run();
    assert_eq!([label(&plain, "exe"), label(&plain, "command")], ["deep", ""]);

    let cgroup = Cgroup::create();
    let running = cgroup.command(LOADER).args([path, "5", "60"]).start();
    let started = Record::new().command(LOADER, &[path, "5", "0.3"]).run();
    let attached = Record::new().args(["-d", "0.3", "--command-lines"]).pid(running.pid()).run();
    for key in ["exe", "build_id"] {
        assert_eq!(
            [&started, &attached].map(|it| label(it, key)),
            [(); 2].map(|()| label(&plain, key))
        );
    }
    assert_eq!(label(&attached, "command"), format!("{LOADER} {path} 5 60"));
    assert_eq!(label(&attached, "ppid"), std::process::id().to_string());
    assert!(cgroup.path().to_str().unwrap().ends_with(&label(&attached, "cgroup")[1..]));
}

#[test]
fn a_cgroup_with_those_below_it_and_no_stranger() {
    let (program, cgroup) = (Workload::new("deep.c").build(), Cgroup::create());
    let _stranger = Command::new(&program).args(["9", "60"]).start();
    let recorder = Record::new().cgroup(cgroup.path()).start().sampling();
    let unit = cgroup.child("web.service");
    unit.command(&program).args(["5", "1"]).succeeds();
    let recording = recorder.stop();
    recording.assert_exact(&deep(5), 1.0);
    assert_only_depth(&recording, 5);
    assert!(recording.profile.count(|sample| sample.label("systemd_unit") == "web.service") > 0);
}

/// Whatever the tests themselves were started with.
fn on_hangup(action: libc::sighandler_t) -> Record {
    let mut command = rootward();
    // SAFETY: the closure makes one system call.
    unsafe {
        command.pre_exec(move || {
            libc::signal(libc::SIGHUP, action);
            Ok(())
        })
    };
    Record::through(command, 97)
}

#[test]
fn under_nohup_a_hangup_ends_neither_the_recording_nor_the_command() {
    let script = "kill -HUP $PPID $$; sleep 0.3; exit 7";
    on_hangup(libc::SIG_IGN).command("sh", &["-c", script]).start().finish_with(7);
}

#[test]
fn a_signal_ends_the_recording_and_what_it_has_is_written() {
    let program = Workload::new("deep.c").build();
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
        let script = "$0 5 0.2; echo done; exec sleep 60";
        let recorder = on_hangup(libc::SIG_DFL)
            .command("sh", &["-c", script, program.to_str().unwrap()])
            .start();
        recorder.process.wait_for_output("done");
        recorder.process.signal(signal);
        assert_only_depth(&recorder.finish(), 5);
    }
}

#[test]
fn the_commands_status_is_passed_on() {
    Record::new().command("sh", &["-c", "exit 7"]).start().finish_with(7);
    Record::new().command("sh", &["-c", "kill -KILL $$"]).start().finish_with(128 + 9);
}

#[test]
fn under_sudo_the_command_and_the_file_are_the_callers() {
    const NOBODY: u32 = 65534;
    let folder = scratch();
    fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o777)).unwrap();
    let output = folder.path().join("mine.folded");
    let record = Record::new().env("SUDO_UID", "65534").env("SUDO_GID", "65534");
    let record = record.args(["-o", output.to_str().unwrap()]);
    let recording = record.command("sh", &["-c", "id -u; id -G"]).run();
    assert_eq!(recording.output.stdout, "65534\n65534\n");
    let status = fs::metadata(output).unwrap();
    assert_eq!((status.uid(), status.gid()), (NOBODY, NOBODY));
}
