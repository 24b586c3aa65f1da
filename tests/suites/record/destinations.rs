//! No recording is lost, to a later one or to a write that fails.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use rootward_tests::{CommandExt, Profile, Workload, rootward, rootward_path, scratch};
use tempfile::TempDir;

const NOBODY: u32 = 65534;

/// `rootward record FLAGS -- sh -c SCRIPT` in `folder`. The script starts with work under `descend`.
fn record(mut rootward: Command, folder: &Path, flags: &str, script: &str) -> Command {
    fs::copy(Workload::new("deep.c").build(), folder.join("deep")).unwrap();
    rootward.current_dir(folder).arg("record").args(flags.split_whitespace());
    rootward.args(["--", "sh", "-c", &format!("./deep 3 0.1; : > ran; {script}")]);
    rootward
}

fn under_sudo() -> Command {
    let mut command = rootward();
    command.env("SUDO_UID", NOBODY.to_string()).env("SUDO_GID", NOBODY.to_string());
    command
}

fn folder_with_mode(mode: u32) -> TempDir {
    let folder = scratch();
    fs::set_permissions(&folder, Permissions::from_mode(mode)).unwrap();
    folder
}

/// Runs `script` first, with mounts of its own.
fn after_mounting(script: &str) -> Command {
    let mut command = Command::new("unshare");
    command.args(["--mount", "sh", "-ec", &format!("{script}; exec \"$0\" \"$@\"")]);
    command.arg(rootward_path());
    command
}

#[track_caller]
fn saved(what: &str, message: &str) -> PathBuf {
    let rest = message.split_once(&format!("The {what} is saved as "));
    rest.unwrap_or_else(|| panic!("{message}")).1.lines().next().unwrap().into()
}

/// Also removes the file, which may lie outside the test's folder.
#[track_caller]
fn assert_rescued(message: &str, owner: u32) {
    let path = saved("profile", message);
    let (status, profile) = (path.metadata().unwrap(), Profile::read(&path));
    fs::remove_file(path).unwrap();
    assert_eq!((status.uid(), status.mode() & 0o777), (owner, 0o600));
    assert!(profile.count(|sample| sample.has("descend")) > 0, "{message}");
}

#[test]
fn every_file_of_the_last_recording_survives_the_next() {
    let named = "-o a.pb.gz -o a.folded -o a.svg -o a.html --summary-json a.json";
    for (flags, names) in [
        ("", &["rootward.pb.gz"][..]),
        (named, &["a.pb.gz", "a.folded", "a.svg", "a.html", "a.json"]),
    ] {
        let folder = scratch();
        let contents = |suffix: &str| -> Vec<_> {
            let read = |name| fs::read(folder.path().join(format!("{name}{suffix}"))).ok();
            names.iter().map(read).collect()
        };
        let again = |program| {
            let mut command = rootward();
            command.current_dir(&folder).arg("record").args(flags.split_whitespace());
            command.args(["--", program]).fails(1)
        };
        record(rootward(), folder.path(), flags, "").succeeds();
        let first = contents("");
        again("./no-such-program");
        assert!(contents("") == first && contents(".old").iter().all(Option::is_none));
        again("false");
        assert!(contents(".old") == first && contents("").iter().all(Option::is_some));
    }
}

#[test]
fn a_place_that_cannot_be_written_is_refused_before_the_command_runs() {
    let full = "mount -t tmpfs -o size=4k none out; echo > out/filler";
    for (setup, flags, cause) in [
        (full, "-o out/a.pb.gz", "No space left"),
        (full, "--summary-json out/a.json", "No space left"),
        ("mount -t tmpfs -o ro none out", "-o out/a.pb.gz", "read-only"),
        ("mkdir a.pb.gz", "-o a.pb.gz", "not a regular file"),
        ("mkdir a.pb.gz.old; echo > a.pb.gz", "-o a.pb.gz", "a.pb.gz.old is not a regular file"),
        ("true", "--summary-json new/", "names a folder"),
        ("ln -s /proc/self/fd/1 stdout", "--summary-json stdout", "`-` names standard output"),
        ("true", "-o a.pb.gz -o out/../a.pb.gz", "two outputs"),
        ("true", "-o a.pb.gz --summary-json a.pb.gz.old", "two outputs"),
    ] {
        let folder = scratch();
        fs::create_dir(folder.path().join("out")).unwrap();
        let message = record(after_mounting(setup), folder.path(), flags, "").fails(1);
        assert!(message.contains(cause), "{flags}: {message}");
        assert!(!folder.path().join("ran").exists(), "{flags}");
    }
}

#[test]
fn a_write_that_fails_at_the_end_leaves_the_profile_in_a_private_file() {
    for script in [
        "cat /dev/zero > out/filler",
        "umount out; rmdir out",
        "mount -o remount,ro out",
        "umount out; mkdir out/a.folded",
    ] {
        let folder = scratch();
        let rootward = after_mounting("mkdir out; mount -t tmpfs -o size=64k none out");
        let mut command = record(rootward, folder.path(), "-o out/a.folded -o b.svg", script);
        // The temporary folder is the output's, and so mostly fails with it.
        let message = command.env("TMPDIR", folder.path().join("out")).fails(1);
        assert_rescued(&message, 0);
        assert!(message.contains("cannot write out/a.folded"), "{message}");
        assert!(message.contains("Wrote b.svg") && folder.path().join("b.svg").exists());
    }
}

#[test]
fn under_sudo_what_is_rescued_is_the_users() {
    let folder = folder_with_mode(0o777);
    fs::create_dir(folder.path().join("out")).unwrap();
    chown(folder.path().join("out"), Some(NOBODY), None).unwrap();
    let flags = "-o out/a.html --summary-json out/a.json";
    let mut command = record(under_sudo(), folder.path(), flags, "rmdir out");
    let message = command.env("TMPDIR", folder.path()).fails(1);
    assert_rescued(&message, NOBODY);
    assert!(fs::read_to_string(saved("summary", &message)).unwrap().contains("taken"));
}

#[test]
fn under_sudo_root_writes_and_renames_only_where_the_user_could() {
    let (folder, roots) = (folder_with_mode(0o1777), folder_with_mode(0o755));
    let files = [&folder, &roots].map(|it| it.path().join("a.pb.gz"));
    files.iter().for_each(|file| fs::write(file, "root's").unwrap());
    symlink(&roots, folder.path().join("link")).unwrap();
    for (flags, cause) in [
        ("-o a.pb.gz", "belongs to another user"),
        ("-o link/a.pb.gz", "permission denied"),
        ("--summary-json link/new.json", "the user who called sudo"),
    ] {
        let message = record(under_sudo(), folder.path(), flags, "").fails(1);
        assert!(message.contains(cause), "{flags}: {message}");
    }

    // The folder is the user's at the start, and leads to root's by the end.
    fs::create_dir(folder.path().join("out")).unwrap();
    chown(folder.path().join("out"), Some(NOBODY), None).unwrap();
    let script = format!("rmdir out; ln -s {} out", roots.path().display());
    let message = record(under_sudo(), folder.path(), "-o out/a.pb.gz", &script).fails(1);
    assert_rescued(&message, NOBODY);
    assert!(files.iter().all(|file| fs::read(file).unwrap() == b"root's"));
    assert_eq!(fs::read_dir(&roots).unwrap().count(), 1);
}

#[test]
fn standard_output_gets_the_profile_and_nothing_of_the_command() {
    let folder = scratch();
    let output = record(rootward(), folder.path(), "-o - --format folded", "echo hello").succeeds();
    let is_stack = |line: &str| line.rsplit(' ').next().unwrap().parse::<u64>().is_ok();
    assert!(output.stdout.contains(";descend;") && output.stdout.lines().all(is_stack), "{output}");
    assert!(output.stderr.contains("hello"), "{output}");

    let to_full_disk = after_mounting("exec > /dev/full");
    assert_rescued(&record(to_full_disk, folder.path(), "-o -", "").fails(1), 0);
}
