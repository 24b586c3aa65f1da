//! CPython wherever it runs: embedded, in a container, in a virtual environment, or since before we came.

use std::path::Path;
use std::process::Command;

use rootward_tests::{CommandExt, Workload, rootward, scratch};

use crate::python::{burning, oracle, pythons, record, scenes};

fn ask(python: &Path, expression: &str) -> String {
    let script = format!("import sys, sysconfig; print({expression})");
    Command::new(python).args(["-c", &script]).succeeds().stdout.trim().to_owned()
}

#[test]
fn embedded_through_libpython() {
    // conda-forge's 3.15 comes without the library.
    for python in pythons().filter(|python| !python.ends_with("python3.15")) {
        let (home, version) = (
            ask(&python, "sys.base_prefix"),
            ask(&python, "sysconfig.get_config_var('LDVERSION')"),
        );
        let link = [
            format!("-L{home}/lib"),
            format!("-Wl,-rpath,{home}/lib"),
            format!("-l:libpython{version}.so.1.0"),
        ];
        let program = Workload::new("embeds_python.c").flags(link).build();
        // Each new process must find the library by itself.
        let script =
            format!("for i in $(seq 20); do {} -S {} once 0.05; done", program.display(), scenes());
        let recording = record().env("PYTHONHOME", &home).command("sh", &["-c", &script]).run();
        oracle().assert_exact(&recording, &format!("libpython{version}"));
        assert!(burning(&recording).all(|it| it.has("run_scripts")), "{}", recording.describe());
    }
}

#[test]
fn in_a_virtual_environment_with_its_own_copy() {
    let (python, folder) = (pythons().next().unwrap(), scratch());
    Command::new(python)
        .args(["-m", "venv", "--copies", "--without-pip"])
        .arg(folder.path())
        .succeeds();
    let recording =
        record().command(folder.path().join("bin/python"), &[&scenes(), "once", "1"]).run();
    oracle().assert_exact(&recording, "venv");
}

#[test]
fn started_through_the_loader() {
    let python = pythons().next().unwrap();
    let words = [python.to_str().unwrap(), &scenes(), "once", "1"];
    oracle().assert_exact(&record().command("/lib64/ld-linux-x86-64.so.2", &words).run(), "ld.so");
}

#[test]
fn in_a_container_whose_source_is_not_the_hosts() {
    let (python, folder) = (pythons().next().unwrap(), scratch());
    let (root, source) = (folder.path().display(), Path::new(&scenes()).with_file_name("*.py"));
    let script = format!(
        "mount -t tmpfs none {root}; cd {root}; mkdir usr app old empty; cp {} app
         mount -t overlay -o lowerdir=/usr:empty none usr; ln -s usr/lib usr/lib64 .; pivot_root . old
         for i in $(seq 10); do {} /app/scenes.py once 0.1; done",
        source.display(),
        python.display()
    );
    let recording =
        record().command("unshare", &["--mount", "--pid", "--fork", "sh", "-ec", &script]).run();
    oracle().assert_exact(&recording, "container");
    let printed = rootward().arg("annotate").arg(recording.path()).arg("burn").succeeds();
    assert!(printed.to_string().contains("the program's own root"), "{printed}");
}

#[test]
fn a_running_process_is_read_from_the_first_sample() {
    let python = pythons().next().unwrap();
    let script =
        "def spin():\n print('spinning', flush=True)\n for _ in range(10**9): pass\nspin()";
    let target = Command::new(python).args(["-c", script]).start();
    target.wait_for_output("spinning");
    let recording = record().args(["-d", "0.5"]).pid(target.pid()).run();
    let samples = &recording.profile.samples;
    assert!(
        !samples.is_empty() && samples.iter().all(|it| it.is_whole() && it.has("spin")),
        "{}",
        recording.describe()
    );
}
