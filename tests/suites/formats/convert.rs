use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use rootward_tests::{CommandExt as _, Crafted, Profile, data, rootward_path, scratch};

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

#[test]
fn a_million_recursive_frames_give_a_small_graph_with_both_ends() {
    let folder = scratch();
    let [input, output] = ["deep.folded", "deep.svg"].map(|name| folder.path().join(name));
    fs::write(&input, format!("main;{}leaf 1\n", "f;".repeat(1_000_000))).unwrap();
    rewrite("convert", &input, &output).succeeds();
    let svg = fs::read_to_string(output).unwrap();
    assert!(svg.len() < 1 << 20, "{} bytes", svg.len());
    for name in ["main", "[frames left out]", "leaf"] {
        assert!(svg.contains(&format!("<title>{name} (")), "{name}");
    }
}

#[test]
fn a_graph_of_too_many_frames_loses_its_narrowest() {
    let folder = scratch();
    let [input, output] = ["wide.folded", "wide.svg"].map(|name| folder.path().join(name));
    let narrow = (0..1500).map(|column| format!("main;f{column}{} 1\n", ";g".repeat(100)));
    fs::write(&input, narrow.collect::<String>() + "main;hot 500\n").unwrap();
    rewrite("convert", &input, &output).succeeds();
    let svg = fs::read_to_string(output).unwrap();
    assert!(svg.len() < 1 << 20 && svg.contains("<title>hot (500 "), "{} bytes", svg.len());
    assert!(svg.contains("<title>main (2,000 "));
}

#[test]
fn stacks_can_be_rooted_by_labels() {
    let folder = scratch();
    let input = Crafted::create(folder.path().join("app.pb.gz"), "")
        .add("main;f", 2, &[("process", "web"), ("thread", "io")])
        .add("main;f", 1, &[("process", "db")])
        .finish();
    let [text, graph] = ["app.folded", "app.svg"].map(|name| folder.path().join(name));
    rewrite("convert", &input, &text)
        .args(["--root-by=process", "--root-by=thread", "-o"])
        .arg(&graph)
        .succeeds();
    let expected = "process=db;no thread;main;f 1\nprocess=web;thread=io;main;f 2\n";
    assert_eq!(fs::read_to_string(text).unwrap(), expected);
    assert!(fs::read_to_string(graph).unwrap().contains("<title>thread=io ("));
}
