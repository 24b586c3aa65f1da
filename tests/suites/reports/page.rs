//! `-o FILE.html`. What needs a browser is in browser.rs.

use std::fs;
use std::io::Read as _;
use std::os::unix::fs::symlink;
use std::path::Path;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use rootward_tests::{CommandExt as _, Crafted, scratch};

use crate::{record_split, run};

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
