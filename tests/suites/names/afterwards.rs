//! `rootward symbolize`, and the advice that leads to it.

use std::fs;

use rootward_tests::{CommandExt, Profile, assert_within, rootward};

use crate::shipped::{Shipped, assert_nameless, build_id, layers, with_inlined_frames};

#[test]
fn a_profile_from_a_stripped_host_is_named_by_build_id() {
    for flags in [
        ["-fuse-ld=bfd", "-pie"],
        ["-fuse-ld=gold", "-no-pie"],
        ["-fuse-ld=lld", "-pie"],
        ["-fuse-ld=mold", "-pie"],
    ] {
        let shipped =
            Shipped::split_into(&layers().flags(["-B/usr/lib/llvm-22/bin"]).flags(flags), "debug");
        let recording = shipped.record();
        assert_nameless(&recording);
        let culprit = format!("/app (build id {})", build_id(&shipped.path("app")));
        let summary = &recording.output.stderr;
        assert!(summary.contains(&culprit) && summary.contains("rootward symbolize"), "{summary}");

        // Another program at its path must not be taken for it.
        fs::copy(layers().flags(["-DTHREAD"]).build(), shipped.path("app")).unwrap();
        let symbolize = |folder: &str| {
            let (mut command, output) = (rootward(), shipped.path("named.pb.gz"));
            command
                .arg("symbolize")
                .arg(recording.path())
                .arg("--debug-dir")
                .arg(shipped.path(folder));
            (command.arg("-o").arg(&output).succeeds().stderr, Profile::read(output))
        };
        let (said, unchanged) = symbolize(".");
        assert!(said.contains(&culprit), "{said}");
        assert_eq!(unchanged.folded("cpu"), recording.profile.folded("cpu"));

        let (said, named) = symbolize("debug");
        assert!(!said.contains("lack names"), "{said}");
        let (all, truth) = (recording.profile.count(|_| true), with_inlined_frames());
        assert_eq!(named.count(|_| true), all);
        let exact = named.count(|sample| truth.matches(sample));
        assert_within!(exact, 0.97 * all as f64.., "{flags:?}\n{}", named.describe());
    }
}

#[test]
fn a_named_profile_gets_no_advice() {
    let recording = Shipped::new(&layers()).record();
    assert!(!recording.output.stderr.contains("lack names"), "{}", recording.describe());
}

#[test]
fn what_cannot_work_is_refused_with_the_cause() {
    let shipped = Shipped::new(&layers());
    fs::write(shipped.path("in.folded"), "main;work 3\n").unwrap();
    let symbolize = || {
        let mut command = rootward();
        command.current_dir(shipped.path(".")).args(["symbolize", "in.folded", "-o", "out.pb.gz"]);
        command
    };
    assert!(symbolize().fails(1).contains("no addresses"));
    assert!(symbolize().args(["--debug-dir", "app"]).fails(2).contains("not a folder"));
    assert!(symbolize().args(["--debug-dir", "nowhere"]).fails(2).contains("No such file"));
    assert!(!shipped.path("out.pb.gz").exists());
}
