//! `rootward diff`, and its gate.

use std::fs;
use std::path::{Path, PathBuf};

use rootward_tests::{
    CommandExt as _, Crafted, Record, Recording, Workload, assert_within, scratch,
};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{json, list, run};

/// `work` is the CPU time that the program takes for each second that it is asked for. A run in which
/// a busy host has cost or added samples truly differs from the others, and is left out.
fn runs(program: &Path, count: usize, seconds: f64, work: f64) -> TempDir {
    let folder = scratch();
    let record = |_| Record::at(4999).command(program, &[&seconds.to_string()]).run();
    let is_undisturbed = |it: &Recording| {
        let share = it.profile.count(|sample| sample.has("main")) as f64 / it.due(seconds * work);
        (0.97..1.03).contains(&share)
    };
    let kept = (0..5 * count).map(record).filter(is_undisturbed).take(count).enumerate();
    let copy = |(run, recording): (usize, Recording)| {
        fs::copy(recording.path(), folder.path().join(format!("{run:02}.pb.gz"))).unwrap()
    };
    assert_within!(kept.map(copy).count(), count as f64.., "undisturbed runs");
    folder
}

#[test]
#[ignore = "needs the kernel"]
fn a_regression_of_five_percent_ranks_first_and_fails_a_gate_of_two() {
    let workload = Workload::new("stages.c");
    let builds = [(workload.build(), 1.0), (workload.flags(["-DSLOWER"]).build(), 1.05)];
    let [base, new] = builds.map(|(build, work)| runs(&build, 6, 0.5, work));
    let diff = |limit| run("diff", &[base.path(), new.path()], &["--fail-above", limit]);
    let output = diff("2").arg("--json").finish().expect_code(3);
    let result: Value = serde_json::from_str(&output.stdout).unwrap();
    let first = &result["functions"][0];
    assert_eq!((&result["scale"], &first["name"]), (&json!("run"), &json!("checksum")), "{output}");
    let [low, high] = [0, 1].map(|end| first["total"]["interval_percent"][end].as_f64().unwrap());
    // A 95% interval misses the truth by chance: its coverage is tested by simulation.
    assert_within!(low, 2.0..5.5, "{first}");
    assert_within!(high, 4.5.., "{first}");
    let path = list(&first["total"]["path"]["functions"]);
    assert!(path.ends_with(&["main", "store", "checksum"].map(Value::from)), "{first}");

    let text = diff("2").finish().expect_code(3).stdout;
    assert!(text.contains("Failed: checksum grew by") && text.contains("per run"), "{text}");
    let text = diff("15").succeeds().stdout;
    assert!(text.contains("Passed"), "{text}");
    run("diff", &[new.path(), base.path()], &["--fail-above=2"]).succeeds();
}

#[test]
#[ignore = "needs the kernel"]
fn twenty_comparisons_of_a_build_with_itself_fail_at_most_once() {
    let folder = runs(&Workload::new("stages.c").build(), 40, 0.15, 1.0);
    let file = |run: usize| folder.path().join(format!("{run:02}.pb.gz"));
    let outcomes = (0..20).map(|pair| {
        run("diff", &[&file(2 * pair), &file(2 * pair + 1)], &["--fail-above=2"]).finish()
    });
    let failures: Vec<_> = outcomes.filter(|outcome| !outcome.status.success()).collect();
    assert_within!(failures.len(), ..=1.0, "{failures:#?}");
}

fn folded(folder: &TempDir, name: &str, text: &str) -> PathBuf {
    let path = folder.path().join(name);
    fs::write(&path, text).unwrap();
    path
}

#[test]
fn functions_are_matched_without_hashes_and_compiler_suffixes() {
    let folder = scratch();
    let base = folded(&folder, "a.folded", "main;app::f::h0123456789abcdef 50\nmain;g.isra.0 50\n");
    let new = folded(&folder, "b.folded", "main;app::f::hfedcba9876543210 50\nmain;g.part.1 80\n");
    let result = json("diff", &[&base, &new], &[]);
    let changes = list(&result["functions"]).iter();
    let changes: Vec<_> =
        changes.map(|it| json!([it["name"], it["self"]["change_percent"]])).collect();
    assert_eq!(json!(changes), json!([["g", 30.0], ["main", 0.0], ["app::f", 0.0]]));
}

#[test]
fn windows_of_the_agent_are_compared_in_cores_used() {
    let folder = scratch();
    let window = |name, seconds: i64, samples| {
        let mut window = Crafted::create(folder.path().join(name), "");
        window.header.comment = vec![window.string("rootward: agent window")];
        window.header.duration_nanos = seconds * 1_000_000_000;
        window.add("main;serve", samples, &[]).finish()
    };
    let (base, new) = (window("base.pb.gz", 60, 3000), window("new.pb.gz", 10, 1000));
    let text = run("diff", &[&base, &new], &[]).succeeds().stdout;
    assert!(text.contains("in cores used") && text.contains("0.500  1.00  +100.0%"), "{text}");
}

#[test]
fn the_flame_graph_is_red_where_it_grew_and_blue_where_it_shrank() {
    let folder = scratch();
    let base = folded(&folder, "a.folded", "main;grew 50\nmain;shrank 50\n");
    let new = folded(&folder, "b.folded", "main;grew 80\nmain;shrank 30\n");
    let picture = folder.path().join("diff.svg");
    run("diff", &[&base, &new], &["-o"]).arg(&picture).succeeds();
    let svg = fs::read_to_string(picture).unwrap();
    let is_red = |name| {
        let fill = format!(r"(?s)<title>{name} .*?rgb\((\d+),\d+,(\d+)\)");
        let fill = regex::Regex::new(&fill).unwrap().captures(&svg).unwrap();
        fill[1].parse::<u8>().unwrap() > fill[2].parse().unwrap()
    };
    assert!(is_red("grew") && !is_red("shrank"));
}

#[test]
fn a_gate_does_not_pass_on_what_it_cannot_judge() {
    let folder = scratch();
    let base = Crafted::create(folder.path().join("base.pb.gz"), "").add("f", 9, &[]).finish();
    let empty = Crafted::create(folder.path().join("empty.pb.gz"), "").finish();
    let complaint = run("diff", &[&base, &empty], &["--fail-above=2"]).fails(1);
    assert!(complaint.contains("NEW has no cost"), "{complaint}");
    let heap = rootward_tests::data("go-types-heap.pb.gz");
    let complaint =
        run("diff", &[&heap, &heap], &["--fail-above=2", "--type=alloc_space"]).fails(1);
    assert!(complaint.contains("folders of repeated runs"), "{complaint}");
}

#[test]
fn a_caller_is_coloured_by_the_change_of_its_total() {
    let folder = scratch();
    let base = folded(
        &folder,
        "a.folded",
        "load;read 1000\nload;parse 1000\nsave;write 4000\nidle 3000\n",
    );
    let new = folded(
        &folder,
        "b.folded",
        "load;read 3000\nload;parse 3000\nsave;write 1000\nidle 3000\n",
    );
    let svg = run("diff", &[&base, &new], &["-o"]).arg(folder.path().join("d.svg")).succeeds();
    assert!(svg.stdout.contains("-33.3% comes through:\n  save\n  write\n"), "{svg}");
    let svg = fs::read_to_string(folder.path().join("d.svg")).unwrap();
    for (name, change, fill) in [
        ("load", "+40.00%", "255,100,100"),
        ("save", "-30.00%", "137,137,255"),
        ("idle", "0.00%", "250,250,250"),
    ] {
        let frame =
            regex::Regex::new(&format!(r"(?s)<title>{name} .*?; (\S+)\).*?rgb\((.*?)\)")).unwrap();
        assert_eq!(frame.captures(&svg).unwrap().extract().1, [change, fill], "{name}");
    }
}

#[test]
fn noisy_runs_are_inconclusive_and_say_how_many_would_decide() {
    let [base, new] = [[600, 1400], [1800, 4200]].map(|counts| {
        let folder = scratch();
        counts.iter().for_each(|count| {
            drop(folded(&folder, &format!("{count}.folded"), &format!("main;f {count}\n")))
        });
        folder
    });
    let sides = [base.path(), new.path()];
    let result = json("diff", &sides, &["--fail-above=10"]);
    assert_eq!((&result["verdict"], &result["regressed"]), (&json!("inconclusive"), &json!(false)));
    let text = run("diff", &sides, &["--fail-above=10", "--fail-inconclusive"])
        .finish()
        .expect_code(4)
        .stdout;
    let advice = format!("About {} runs a side", result["runs_needed"]);
    assert!(
        text.contains("Inconclusive") && text.contains(&advice) && !text.contains("Passed"),
        "{text}"
    );
}

#[test]
fn focus_and_groups_narrow_a_comparison() {
    let folder = scratch();
    let [base, new] =
        [("a.pb.gz", 1000, 1000), ("b.pb.gz", 2000, 900)].map(|(name, parse, draw)| {
            let profile = Crafted::create(folder.path().join(name), "").add(
                "main;parse",
                parse,
                &[("thread", "io")],
            );
            profile.add("main;draw", draw, &[("thread", "ui")]).finish()
        });
    let result = json("diff", &[&base, &new], &["--focus=draw", "--fail-above=5"]);
    assert_eq!(
        (&result["verdict"], &result["total"]["change_percent"]),
        (&json!("passed"), &json!(-5.0))
    );
    assert_eq!(list(&result["functions"]).len(), 2);
    let result = json("diff", &[&base, &new], &["--by=thread"]);
    let groups = list(&result["by"]["groups"]).iter();
    let groups = groups
        .map(|it| json!([it["value"], it["total"]["change_percent"], it["functions"][0]["name"]]));
    assert_eq!(
        json!(groups.collect::<Vec<_>>()),
        json!([["io", 50.0, "parse"], ["ui", -5.0, "draw"]])
    );
}

#[test]
fn the_window_in_which_one_side_gives_way_to_the_other_counts_for_neither() {
    let history = scratch();
    for (minute, builds) in
        [&["old"][..], &["old"], &["old", "new"], &["new"], &["new"]].into_iter().enumerate()
    {
        let mut window = Crafted::create(history.path().join(format!("{minute}.pb.gz")), "");
        window.header.comment = vec![window.string("rootward: agent window")];
        window.header.duration_nanos = 60_000_000_000;
        window.header.time_nanos = (minute as i64 + 1) * window.header.duration_nanos;
        let add = |window: Crafted, build| {
            window.add("f", 600 / builds.len() as i64, &[("build_id", build)])
        };
        builds.iter().copied().fold(window, add).finish();
    }
    for flags in [
        ["--base-until=1970-01-01T00:03:30Z", "--since=1970-01-01T00:03:30Z"],
        ["--base-where=build_id=old", "--where=build_id=new"],
    ] {
        let result = json("diff", &[history.path(); 2], &flags);
        assert_eq!(
            (&result["base"]["files"], &result["new"]["files"]),
            (&json!(2), &json!(2)),
            "{flags:?}"
        );
    }
}
