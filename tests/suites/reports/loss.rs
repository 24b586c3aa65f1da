//! Lost samples and gaps, in every reader.

use std::fs;
use std::path::{Path, PathBuf};

use rootward_tests::{CommandExt as _, Crafted, Profile, scratch};
use serde_json::json;

use crate::{json, list, run};

const GAP: &str = "2026-03-04T12:00:00Z..2026-03-04T12:00:05Z";
const GAP_IN_WORDS: &str = "no data for 5.00 s in 1 gap from 2026-03-04T12:00:00Z";

/// Of 10 s, 4 are lost: 2 of `web`, 1 of `db` and 1 of nobody knows whom.
pub fn lossy(folder: &Path) -> PathBuf {
    let mut profile = Crafted::create(folder.join("lossy.pb.gz"), "");
    profile.header.comment = vec![profile.string(&format!("rootward: gap: {GAP}"))];
    let lost = |process| [("stack", "lost"), ("process", process)];
    profile
        .add("main;serve", 400, &[("stack", "whole"), ("process", "web"), ("thread", "io")])
        .add("main;query", 200, &[("stack", "whole"), ("process", "db"), ("container_id", "c1")])
        .add("[lost: ring full]", 200, &lost("web"))
        .add("[lost: ring full]", 100, &[&lost("db")[..], &[("container_id", "c1")]].concat())
        .add("[lost: ring full]", 100, &[("stack", "lost")])
        .finish()
}

#[test]
fn every_command_says_what_is_lost_and_every_format_keeps_it() {
    let folder = scratch();
    let input = lossy(folder.path());
    let at = |name| folder.path().join(name).to_str().unwrap().to_owned();
    for mut command in [
        run("report", &[&input], &[]),
        run("annotate", &[&input], &["serve"]),
        run("diff", &[&input, &input], &[]),
        run("merge", &[&input], &["-o", &at("merged.pb.gz")]),
        run("convert", &[&input], &["-o", &at("graph.svg"), "-o", &at("text.folded")]),
        run("repair", &[&input], &["--cut-at=1", "-o", &at("repaired.pb.gz")]),
    ] {
        let output = command.succeeds();
        let text = format!("{}{}", output.stdout, output.stderr);
        assert!(text.contains("4.00 s (40.0%) lost") && text.contains(GAP_IN_WORDS), "{output}");
    }
    let svg = fs::read_to_string(at("graph.svg")).unwrap();
    assert!(svg.contains(&format!("4.00 s (40.0%) lost; {GAP_IN_WORDS}")));
    for name in ["merged.pb.gz", "text.folded", "repaired.pb.gz"] {
        let report = json("report", &[at(name).as_ref()], &["--type=samples"]);
        assert_eq!((&report["total"], &report["lost"]), (&json!(1000), &json!(400)), "{name}");
        assert_eq!(
            report["gaps"],
            json!([{"from_nanos": 1_772_625_600e9 as i64, "to_nanos": 1_772_625_605_000_000_000_i64}])
        );
    }
    let repaired = Profile::read(at("repaired.pb.gz"));
    assert_eq!(repaired.sum("samples", |sample| sample.label("stack") == "lost"), 400);
}

#[test]
fn a_selection_keeps_the_lost_cost_that_might_belong_to_it() {
    let folder = scratch();
    let input = lossy(folder.path());
    for (flag, surely, maybe) in [
        ("--where=process=web", 200, 100),
        ("--where=process!=web", 100, 100),
        ("--where=container_id=c1", 100, 100),
        ("--where=thread=io", 0, 400),
        ("--where=stack!=lost", 0, 0),
        ("--focus=serve", 400, 0),
        ("--ignore=serve", 400, 0),
    ] {
        let report = json("report", &[&input], &["--type=samples", flag]);
        let cost = |name| {
            let function = list(&report["functions"]).iter().find(|it| it["name"] == name);
            function.map_or(0, |function| function["self"].as_i64().unwrap())
        };
        let costs =
            [cost("[lost: ring full]"), cost("[lost: ring full, maybe outside the selection]")];
        assert_eq!((costs, &report["lost"]), ([surely, maybe], &json!(surely + maybe)), "{flag}");
    }
    run("report", &[&input], &["--where=process=none"]).fails(1);
}

#[test]
fn no_selection_or_format_turns_a_loss_into_a_verdict() {
    let folder = scratch();
    let whole = [("stack", "whole"), ("process", "web"), ("thread", "io")];
    let create = |name| Crafted::create(folder.path().join(name), "");
    let clean = create("clean.pb.gz").add("main;serve", 8000, &whole).finish();
    let lossy = create("lossy.pb.gz")
        .add("main;serve", 3500, &whole)
        .add("[lost: ring full]", 4500, &[("stack", "lost")])
        .finish();
    let [clean_text, lossy_text] = [&clean, &lossy].map(|profile| {
        let text = profile.with_extension("folded");
        run("convert", &[profile], &["-o"]).arg(&text).succeeds();
        text
    });
    let flags = [
        "-n1",
        "--where=thread=io",
        "--where=stack=whole",
        "--focus=serve",
        "--scale=share",
        "--by=thread",
    ];
    let cases = flags.map(|flag| (&clean, &lossy, flag));
    for (clean, lossy, flag) in cases.into_iter().chain([(&clean_text, &lossy_text, "-n1")]) {
        for sides in [[&**clean, lossy], [lossy, clean]] {
            let flags = ["--fail-above=10", flag];
            assert_eq!(json("diff", &sides, &flags)["verdict"], "inconclusive", "{sides:?} {flag}");
            let text = run("diff", &sides, &flags)
                .arg("--fail-inconclusive")
                .finish()
                .expect_code(4)
                .stdout;
            assert!(text.contains("Inconclusive") && text.contains("fewer lost samples"), "{text}");
        }
        run("diff", &[clean, clean], &["--fail-above=10", "--fail-inconclusive", flag]).succeeds();
    }
}
