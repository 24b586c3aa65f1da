//! A profile that `record` 0.1.0 wrote. Every later version must read it, so never write it anew.

use std::fs;

use rootward_tests::{CommandExt as _, Profile, data, scratch};

use crate::rewrite;

#[test]
fn a_profile_of_the_first_release_opens_whole() {
    let (folder, stored) = (scratch(), data("promises/record.pb.gz"));
    let [copy, text] = ["copy.pb.gz", "waits.folded"].map(|name| folder.path().join(name));
    rewrite("convert", &stored, &copy).succeeds();
    assert!(Profile::read(copy).raw == Profile::read(&stored).raw);

    let selection = ["--type", "off_cpu", "--where", "wait=lock"];
    rewrite("convert", &stored, &text).args(selection).succeeds();
    let locks = Profile::read(&stored).sum("off_cpu", |sample| sample.label("wait") == "lock");
    let text = fs::read_to_string(text).unwrap();
    let counts = text.lines().map(|line| line.rsplit(' ').next().unwrap().parse::<i64>().unwrap());
    assert!(locks > 0 && counts.sum::<i64>() == locks, "{text}");
}
