use std::collections::BTreeSet;
use std::process::Command;

use rootward_tests::cut::{Score, cut, whole_go_heap, write_gzipped};
use rootward_tests::{CommandExt as _, Profile, Sample, Workload, rootward_path, scratch};

use crate::rewrite;

#[test]
fn most_cut_stacks_of_a_real_heap_profile_are_extended_and_almost_none_wrongly() {
    let mut score = Score::default();
    score.add(&rootward_path(), &whole_go_heap(), 32);
    assert_eq!(score.cut, 2666);
    assert!(score.share(score.to_root + score.extended) >= 80.0, "{score:?}");
    assert!(score.share(score.without_middle) >= 80.0, "{score:?}");
    assert!(score.share(score.to_root) >= 9.0 && score.share(score.wrong) <= 0.5, "{score:?}");
}

#[test]
fn all_but_the_cut_stacks_and_their_label_is_kept() {
    let folder = scratch();
    let [input, output] = ["cut.pb.gz", "out.pb.gz"].map(|name| folder.path().join(name));
    let mut profile = cut(&whole_go_heap(), 32);
    profile.comment.push(profile.string_table.len() as i64);
    profile.string_table.push("taken on a Tuesday".into());
    write_gzipped(&profile, &input);
    let summary = rewrite("repair", &input, &output).succeeds().stderr;
    assert!(summary.contains("2666 of 5286 samples were cut at 32 frames"), "{summary}");

    let (before, mut after) = (Profile::read(input), Profile::read(output));
    for (old, new) in before.samples.iter().zip(&mut after.samples) {
        new.labels.remove("stack");
        assert_eq!((&new.values, &new.labels), (&old.values, &old.labels));
        assert!(new.names().ends_with(&old.names()));
    }
    assert!(after.raw.string_table.starts_with(&before.raw.string_table));
    // They are those of `[truncated: middle]`.
    assert!(after.raw.location.pop().is_some() && after.raw.function.pop().is_some());
    (after.raw.sample, after.raw.string_table) =
        (profile.sample.clone(), profile.string_table.clone());
    assert!(after.raw == profile);
}

#[test]
fn a_profile_that_is_not_cut_is_unchanged() {
    let folder = scratch();
    let [input, output] = ["whole.pb.gz", "out.pb.gz"].map(|name| folder.path().join(name));
    write_gzipped(&whole_go_heap(), &input);
    let summary = rewrite("repair", &input, &output).succeeds().stderr;
    assert!(summary.contains("No stack is cut"), "{summary}");
    assert!(Profile::read(output).raw == whole_go_heap());
}

#[test]
#[ignore = "needs Go"]
fn stacks_that_go_itself_cut_come_back_whole() {
    let program = Workload::new("allocates.go").build();
    let folder = scratch();
    let [whole, cut, repaired] = ["whole", "cut", "out.pb.gz"].map(|name| folder.path().join(name));
    Command::new(&program).arg(&whole).env("GODEBUG", "profstackdepth=500").succeeds();
    Command::new(&program).arg(&cut).env("GODEBUG", "profstackdepth=32").succeeds();
    rewrite("repair", &cut, &repaired).succeeds();
    let [whole, cut, repaired] = [whole, cut, repaired].map(|path| {
        let samples =
            Profile::read(path).samples.into_iter().filter(|sample| sample.has("main.keep"));
        let lines = |sample: Sample| sample.frames.iter().map(|frame| frame.line).collect();
        samples.map(lines).collect::<BTreeSet<Vec<_>>>()
    });
    assert!(whole.difference(&cut).count() > 30);
    assert_eq!(repaired, whole);
}
