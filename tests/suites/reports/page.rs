//! `-o FILE.html`. What needs a browser is in tests/browser/page.test.js.

use std::fs;
use std::io::Read as _;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use rootward_tests::{CommandExt as _, Crafted, repository, scratch};

use crate::loss::lossy;
use crate::{HOSTILE, numbered_source, record_split, run};

#[test]
#[ignore = "needs the kernel and Chromium"]
fn in_chromium() {
    let folder = scratch();
    let at = |name| folder.path().join(name);
    let labels = |thread, stack| [("thread", thread), ("stack", stack)];
    let app = Crafted::create(at("app.pb.gz"), numbered_source(folder.path()))
        .add("main@2;parse@11;parse@11;parse@12+hash@20", 5, &labels("main", "whole"))
        .add("main@2;parse@13", 2, &labels("io", "repaired"))
        .add(&format!("main@3;render@30;{HOSTILE}@42;render@31"), 2, &labels(HOSTILE, "whole"))
        .add("[truncated: depth];hash@21", 1, &labels("io", "truncated"))
        .finish();
    let (recording, written) = (record_split(), |mut command: Command| {
        command.current_dir(folder.path()).succeeds().stderr
    });
    fs::write(at("a.folded"), "main;grew 50\nmain;shrank 50\n").unwrap();
    fs::write(at("b.folded"), "main;grew 80\nmain;shrank 30\n").unwrap();
    let deep: String = (1..=60).map(|depth| format!("f{depth};")).collect();
    fs::write(at("deep.folded"), deep + "leaf 1\n").unwrap();
    written(run("merge", &[&at("deep.folded")], &["-o", "deep.html"]));
    written(run("diff", &[&at("a.folded"), &at("b.folded")], &["-o", "diff.html"]));
    written(run("merge", &[&app], &["-o", "app.html", "-o", "app.svg"]));
    written(run("merge", &[&lossy(folder.path())], &["-o", "lossy.html"]));
    written(run("merge", &[&app], &["-o", "rooted.html", "--root-by=thread,stack"]));
    let note = written(run("merge", &[&recording.path()], &["-o", "recorded.html"]));
    assert!(note.contains("holds source text") && note.contains("--no-source"), "{note}");
    assert_eq!(
        written(run("merge", &[&recording.path()], &["-o", "bare.html", "--no-source"])),
        ""
    );

    let tests = repository().join("tests/browser/page.test.js");
    Command::new("node").arg("--test").arg(tests).env("PAGES", folder.path()).succeeds();
}

/// The page that `profile` gives, with its data unpacked.
fn contents(profile: &Path, flags: &[&str]) -> String {
    let page = profile.with_extension("html");
    run("merge", &[profile], flags).arg("-o").arg(&page).succeeds();
    unpacked(&page)
}

pub fn unpacked(page: &Path) -> String {
    let html = fs::read_to_string(page).unwrap();
    let mut text = html.clone();
    for packed in regex::Regex::new(r#"-data">([^<]*)<"#).unwrap().captures_iter(&html) {
        let bytes = BASE64_STANDARD.decode(&packed[1]).unwrap();
        flate2::read::GzDecoder::new(&bytes[..]).read_to_string(&mut text).unwrap();
    }
    text
}

#[test]
#[ignore = "needs the kernel"]
fn no_source_leaves_out_text_and_code() {
    let recording = record_split();
    let [with, without] =
        [&[][..], &["--no-source"]].map(|flags| contents(&recording.path(), flags));
    for secret in ["void half(double s)", "mulsd"] {
        assert!(with.contains(secret) && !without.contains(secret), "{secret}");
    }
}

#[test]
fn a_profile_cannot_draw_other_files_into_a_page() {
    let folder = scratch();
    let at = |name| folder.path().join(name);
    for name in ["id_rsa", "keys.json", "open.c"] {
        fs::write(at(name), "hunter2\n").unwrap();
    }
    symlink(at("id_rsa"), at("link.c")).unwrap();
    for name in ["id_rsa", "keys.json", "link.c", "open.c"] {
        let profile = Crafted::create(at("app.pb.gz"), at(name)).add("f@1", 1, &[]).finish();
        assert_eq!(contents(&profile, &[]).contains("hunter2"), name == "open.c", "{name}");
    }
}
