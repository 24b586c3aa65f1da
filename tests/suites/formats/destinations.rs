//! What `-o` does to files that are there, and `-o -`.

use std::fs;
use std::path::Path;
use std::process::Command;

use rootward_tests::{CommandExt as _, Crafted, Profile, rootward, scratch};

fn run(folder: &Path, words: &str) -> Command {
    let mut command = rootward();
    command.current_dir(folder).args(words.split(' '));
    command
}

#[test]
fn an_output_that_is_also_an_input_is_kept() {
    for words in [
        "convert a.pb.gz --where process=web",
        "merge a.pb.gz a.pb.gz",
        "repair a.pb.gz --cut-at 2",
        "diff a.pb.gz a.pb.gz",
    ] {
        let folder = scratch();
        let input = Crafted::create(folder.path().join("a.pb.gz"), "");
        let input = input.add("main;serve", 3, &[("process", "web")]).add("main;query", 5, &[]);
        let before = fs::read(input.finish()).unwrap();
        run(folder.path(), &format!("{words} -o ./a.pb.gz")).succeeds();
        assert!(fs::read(folder.path().join("a.pb.gz.old")).unwrap() == before, "{words}");
    }
}

#[test]
fn a_run_that_was_made_again_counts_once_in_its_folder() {
    let folder = scratch();
    fs::create_dir(folder.path().join("runs")).unwrap();
    for stacks in ["main 100\n", "main 3\n"] {
        fs::write(folder.path().join("in.folded"), stacks).unwrap();
        run(folder.path(), "convert in.folded -o runs/1.pb.gz -o a.svg").succeeds();
    }
    assert_eq!(Profile::read(folder.path().join("runs/1.pb.gz.old")).count(|_| true), 100);
    assert!(!folder.path().join("a.svg.old").exists());
    let sum = run(folder.path(), "merge runs -o - --format folded").succeeds().stdout;
    assert_eq!(sum, "main 3\n");
}

#[test]
fn format_serves_where_no_extension_tells() {
    let folder = scratch();
    fs::write(folder.path().join("in.folded"), "main 3\n").unwrap();
    let convert = |flags| run(folder.path(), &format!("convert in.folded {flags}"));
    assert!(convert("-o - --format SVG").succeeds().stdout.trim_end().ends_with("</svg>"));
    let piped = convert("-o -").output().unwrap().stdout;
    assert_eq!(Profile::decode(&piped).count(|sample| sample.has("main")), 3);
    convert("-o out.txt --format folded").succeeds();
    assert_eq!(fs::read_to_string(folder.path().join("out.txt")).unwrap(), "main 3\n");
    assert!(convert("-o a.svg --format folded").fails(1).contains("applies to no output"));
    assert!(convert("-o - -o -").fails(1).contains("two outputs"));

    let diff = run(folder.path(), "diff in.folded in.folded -o - --format html").succeeds();
    assert!(
        diff.stdout.trim_end().ends_with("</html>") && diff.stderr.contains("main"),
        "{}",
        diff.stderr
    );
}
