//! Programs in roots of their own, and files that change under them.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::process::Command;

use rootward_tests::{Cgroup, CommandExt, Record, Recording, Truth, Workload, assert_within};

use crate::shipped::{SECONDS, Shipped, assert_nameless, layers, record, run, with_inlined_frames};

/// A stripped static `app` in the root `image`, whose debug file lies in `debug_folder`.
pub fn image(workload: &Workload, debug_folder: &str) -> Shipped {
    let shipped = Shipped::split_into(&workload.clone().flags(["-static"]), debug_folder);
    shipped.shell("mkdir -p image/old image/tmp; cp app image/app");
    shipped
}

/// Runs `/app` with `root` as its root, in new mount and pid namespaces.
pub fn contained(root: &str, before: &str) -> String {
    let enter =
        format!("mount --bind {root} {root}; cd {root}; pivot_root . old; exec /app {SECONDS}");
    format!("unshare --mount --pid --fork sh -ec '{before} {enter}'")
}

pub fn record_script(record: Record, shipped: &Shipped, script: &str) -> Recording {
    record.command("sh", &["-c", &shipped.script(script)]).run()
}

#[test]
fn a_container_brings_its_own_debug_files() {
    let shipped = image(&layers(), "image/usr/lib/debug");
    for script in [contained("image", ""), format!("chroot image /app {SECONDS}")] {
        record_script(record(), &shipped, &script).assert_exact(&with_inlined_frames(), SECONDS);
    }
}

#[test]
fn the_hosts_debug_files_serve_a_container() {
    let shipped = image(&layers(), "debug");
    let record = record().args(["--debug-dir"]).args([shipped.path("debug")]);
    record_script(record, &shipped, &contained("image", ""))
        .assert_exact(&with_inlined_frames(), SECONDS);
}

#[test]
fn a_symlink_is_followed_inside_the_root_and_never_out_of_it() {
    let shipped = image(&layers(), "image/usr/lib/debug");
    let (link, outside) = (shipped.by_id("image/usr/lib/debug"), shipped.path("app.debug"));
    shipped.shell(&format!("mv {link} app.debug"));
    for target in [outside.display().to_string(), "../../../../../../app.debug".into()] {
        shipped.shell(&format!("ln -sf {target} {link}; test -f {link}"));
        assert_nameless(&record_script(record(), &shipped, &contained("image", "")));
    }
    shipped.shell(&format!("mv app.debug image/; ln -sf /app.debug {link}"));
    record_script(record(), &shipped, &contained("image", ""))
        .assert_exact(&with_inlined_frames(), SECONDS);
}

#[test]
fn two_overlays_with_different_files_at_one_path() {
    for ids in [["none", "none"], ["0x0123456789", "0x9876543210"]] {
        let shipped = Shipped::new(&layers());
        let (mut prepare, mut start) = (String::new(), String::new());
        // On file systems of their own, the two get one inode number.
        for (name, id) in ["first", "other"].into_iter().zip(ids) {
            let flags = ["-static", &format!("-Wl,--build-id={id}"), &format!("-Dinner={name}")];
            prepare += &format!(
                "mkdir {name}; mount -t tmpfs none {name}
                 (cd {name}; mkdir -p lower/old upper work root; cp {} lower/app)\n",
                layers().flags(flags).build().display()
            );
            let mount = "mount -t overlay none -o lowerdir=lower,upperdir=upper,workdir=work root;";
            start += &format!("(cd {name}; {}) & ", contained("root", mount));
        }
        // They have one size too, and get the same times once both are touched within a tick.
        let script = format!(
            "{prepare} until [ $(stat -c %i,%s,%.9Y,%.9Z */lower/app | uniq | wc -l) = 1 ]; do
                 sleep 0.02; touch */lower/app; touch */lower/app
             done; {start} wait"
        );
        let arguments = ["--mount", "sh", "-c", &shipped.script(&script)];
        let truth = |name| Truth::main().then(["entry", "outer", "middle", name, "burn"]);
        let recording = record().command("unshare", &arguments).run();
        recording.assert_each_exact(&[&truth("first"), &truth("other")], SECONDS);
    }
}

#[test]
fn a_program_that_was_replaced_before_we_attached() {
    let shipped = Shipped::new(&layers());
    let process = Command::new(shipped.path("app")).arg("100").start();
    fs::remove_file(shipped.path("app")).unwrap();
    fs::copy(layers().flags(["-Dinner=newer", "-O1"]).build(), shipped.path("app")).unwrap();
    let recording = record().args(["-d", "1s"]).pid(process.pid()).run();
    let (all, truth) = (recording.profile.count(|_| true), with_inlined_frames());
    let exact = recording.profile.count(|sample| sample.is_whole() && truth.matches(sample));
    recording.assert_never_wrong(&[&truth]);
    assert_within!(exact, 0.97 * all.max(20) as f64.., "{}", recording.describe());
}

#[test]
fn a_program_that_is_replaced_while_it_runs_and_its_successor() {
    let shipped = Shipped::new(&layers());
    let newer = layers().flags(["-Dinner=newer", "-O1"]).build();
    let script = format!(
        "./app {SECONDS} & until [ /proc/$!/exe -ef app ]; do sleep 0.01; done; \
         cp {} new; mv new app; ./app {SECONDS}; wait; rm app",
        newer.display()
    );
    let recording = record_script(record(), &shipped, &script);
    let newer = Truth::main().then(["entry", "outer", "middle", "newer", "burn"]);
    recording.assert_each_exact(&[&with_inlined_frames(), &newer], SECONDS);
}

#[test]
fn a_program_in_a_memfd() {
    let (loader, program) = (Workload::new("from_memory.c").build(), layers().build());
    let recording =
        record().command(loader, &[program.to_str().unwrap(), &SECONDS.to_string()]).run();
    recording.assert_exact(&with_inlined_frames(), SECONDS);
}

#[test]
fn a_path_with_spaces_a_line_break_and_no_encoding() {
    let shipped = Shipped::new(&layers());
    let odd = shipped.path("").join(OsStr::from_bytes(b"an \xff\n app (deleted)"));
    fs::rename(shipped.path("app"), &odd).unwrap();
    run(record(), &odd).assert_exact(&with_inlined_frames(), SECONDS);
}

#[test]
fn samples_carry_the_container_and_pod_of_their_cgroup() {
    let (id, uid) = ("3f4e".repeat(16), "0b1c2d3e-4f50-6172-8394-a5b6c7d8e9f0");
    let top = Cgroup::create();
    let pod = top.child(&format!("kubepods-burstable-pod{}.slice", uid.replace('-', "_")));
    let container = pod.child(&format!("cri-containerd-{id}.scope"));
    let program = layers().build();
    let recorder = record().cgroup(top.path()).start().sampling();
    container.command(program).arg(SECONDS.to_string()).succeeds();
    let recording = recorder.stop();
    recording.assert_exact(&with_inlined_frames(), SECONDS);
    for sample in recording.profile.samples.iter().filter(|sample| sample.has("burn")) {
        assert_eq!((sample.label("container_id"), sample.label("pod_uid")), (&*id, uid));
    }
}
