use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use rootward_tests::{CommandExt as _, Profile, data, rootward_path, scratch};

use crate::rewrite;

/// Every sample, location and mapping, as google/pprof reads them.
fn as_go_reads(path: &Path) -> String {
    Command::new("go")
        .args(["tool", "pprof", "-raw", "-symbolize=none"])
        .arg(path)
        .succeeds()
        .stdout
}

#[test]
#[ignore = "needs Go"]
fn go_reads_the_same_from_our_copy_of_its_profile() {
    let (folder, original) = (scratch(), data("go-types-heap.pb.gz"));
    let copy = folder.path().join("copy.pb.gz");
    rewrite("convert", &original, &copy).succeeds();
    let expected = as_go_reads(&original);
    assert!(expected.contains("go/types.(*Checker).objDecl"));
    assert!(as_go_reads(&copy) == expected);
}

#[test]
fn folded_text_keeps_every_total_there_and_back() {
    let (folder, original) = (scratch(), data("go-types-heap.pb.gz"));
    let [text, back] = ["heap.folded", "back.pb.gz"].map(|name| folder.path().join(name));
    rewrite("convert", &original, &text).args(["--type", "alloc_objects"]).succeeds();
    rewrite("convert", &text, &back).succeeds();
    let mut expected = BTreeMap::new();
    for sample in Profile::read(original).samples.iter().filter(|sample| sample.values[0] != 0) {
        let names: Vec<_> = sample.names().iter().map(|name| name.replace(';', ":")).collect();
        *expected.entry(names.join(";")).or_default() += sample.values[0];
    }
    assert!(expected.len() > 1000 && Profile::read(back).folded("samples") == expected);
}

#[test]
fn one_run_writes_every_format() {
    let folder = scratch();
    let input = folder.path().join("saved on windows.txt");
    fs::write(&input, "\u{feff}main;parse 3\r\n\r\nmain;print 1\r\n").unwrap();
    let [pprof, text, svg, page] =
        ["a.pb.gz", "a.folded", "a.SVG", "a.html"].map(|name| folder.path().join(name));
    let mut command = rewrite("convert", &input, &pprof);
    command.arg("-o").arg(&text).arg("-o").arg(&svg).arg("-o").arg(&page).succeeds();
    assert_eq!(Profile::read(pprof).count(|sample| sample.names() == ["main", "parse"]), 3);
    assert_eq!(fs::read_to_string(text).unwrap(), "main;parse 3\nmain;print 1\n");
    assert!(fs::read_to_string(svg).unwrap().contains("parse"));
    assert!(fs::read_to_string(page).unwrap().contains("<html"));
}

#[test]
fn gzipped_text_comes_through_a_pipe() {
    let folder = scratch();
    let output = folder.path().join("out.folded");
    let script = r#"echo 'main;parse 3' | gzip | "$0" convert /dev/stdin -o "$1""#;
    Command::new("sh").args(["-c", script]).arg(rootward_path()).arg(&output).succeeds();
    assert_eq!(fs::read_to_string(output).unwrap(), "main;parse 3\n");
}
