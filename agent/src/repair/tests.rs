use proptest::prelude::*;

use super::{Repairs, repair};
use crate::format::{folded, pprof};
use crate::profile::{Line, Location, Profile};

/// `a0;a1;…`, for the numbers in `range`.
fn calls(name: &str, range: std::ops::Range<usize>) -> String {
    range.map(|number| format!("{name}{number}")).collect::<Vec<_>>().join(";")
}

/// Stacks are given root first, and keep their innermost `limit` frames.
fn cut(stacks: &[impl AsRef<str>], limit: usize) -> Profile {
    let line = |stack: &str| {
        let frames: Vec<_> = stack.split(';').collect();
        format!("{} 1\n", frames[frames.len().saturating_sub(limit)..].join(";"))
    };
    let text: String = stacks.iter().map(|stack| line(stack.as_ref())).collect();
    folded::read(text.as_bytes()).unwrap()
}

/// A sample's stack, root first, and its label `stack`.
fn sample(profile: &Profile, row: usize) -> (String, &str) {
    let sample = profile.samples[row];
    let lines = profile.stacks[sample.stack].iter().flat_map(|&id| profile.lines_of(id));
    let names: Vec<_> =
        lines.rev().map(|line| &profile.strings[profile.functions[line.function].name]).collect();
    let label = profile.label(sample.labels, "stack");
    (names.join(";"), label.map_or("", |label| &profile.strings[label.text]))
}

#[test]
fn each_usual_limit_is_found_and_a_chain_of_cut_donors_leads_to_the_root() {
    for limit in [32, 64, 127, 128] {
        let stacks: Vec<_> = (1..=4).map(|step| calls("f", 0..step * (limit - 10))).collect();
        let mut profile = cut(&stacks, limit);
        let repairs = repair(&mut profile, None).unwrap();
        assert_eq!(
            repairs,
            Repairs { limit: Some(limit), cut: 3, to_root: 3, ..Repairs::default() }
        );
        assert_eq!(sample(&profile, 0), (stacks[0].clone(), ""));
        assert_eq!(sample(&profile, 3), (stacks[3].clone(), "repaired"));
    }
}

#[test]
fn another_limit_has_to_be_given() {
    let stacks = [calls("f", 0..14), calls("f", 0..25)];
    assert_eq!(repair(&mut cut(&stacks, 20), None).unwrap(), Repairs::default());
    let mut profile = cut(&stacks, 20);
    repair(&mut profile, Some(20)).unwrap();
    assert_eq!(sample(&profile, 1), (stacks[1].clone(), "repaired"));
}

#[test]
fn a_stack_may_stop_four_frames_short_of_the_limit() {
    for (depth, to_root) in [(28, 1), (31, 1), (27, 0)] {
        let mut profile = cut(&[calls("f", 0..20), calls("f", 0..35)], depth);
        assert_eq!(repair(&mut profile, None).unwrap().to_root, to_root, "at {depth}");
    }
}

#[test]
fn inlined_calls_count_towards_the_limit_as_go_counts_them() {
    let mut profile = cut(&[calls("f", 0..12), calls("f", 0..24)], 22);
    for (id, location) in profile.locations.clone().iter() {
        let line = profile.lines[location.lines][0];
        if id.0 % 2 == 1 {
            let lines = profile.lines.intern(&[Line { line: 1, ..line }, line]);
            profile.locations[id] = Location { lines, ..*location };
        }
    }
    let repairs = repair(&mut profile, None).unwrap();
    assert_eq!(repairs, Repairs { limit: Some(32), cut: 1, to_root: 1, ..Repairs::default() });
}

#[test]
fn extension_stops_where_donors_differ() {
    let shared = calls("f", 0..15);
    let deep = format!("left;{}", calls("f", 0..37));
    let mut profile = cut(&[format!("left;{shared}"), format!("right;{shared}"), deep], 32);
    assert_eq!(repair(&mut profile, None).unwrap().extended, 1);
    assert_eq!(sample(&profile, 2), (calls("f", 0..37), "truncated"));
}

/// Two whole stacks that differ in the middle, and a cut one.
fn two_ways() -> Vec<String> {
    let way = |through, depth| format!("start;main;{through};run;{}", calls("f", 0..depth));
    vec![way("left", 15), way("right", 15), way("left", 37)]
}

#[test]
fn the_root_that_all_donors_share_follows_a_marker_and_the_stack_stays_truncated() {
    let mut profile = cut(&two_ways(), 32);
    let expected = Repairs { limit: Some(32), cut: 1, without_middle: 1, ..Repairs::default() };
    assert_eq!(repair(&mut profile, None).unwrap(), expected);
    let stack = format!("start;main;[truncated: middle];run;{}", calls("f", 0..37));
    assert_eq!(sample(&profile, 2), (stack, "truncated"));
}

#[test]
fn no_root_is_given_where_a_way_may_come_from_another() {
    let always_cut = [format!("other;{};run", calls("g", 0..31)), "g;".repeat(40) + "run"];
    for other in always_cut.into_iter().chain(["other;run".into()]) {
        let mut profile = cut(&[two_ways(), vec![other]].concat(), 32);
        repair(&mut profile, None).unwrap();
        assert_eq!(sample(&profile, 2), (format!("run;{}", calls("f", 0..37)), "truncated"));
    }
}

#[test]
fn a_stack_without_its_middle_is_no_whole_donor_to_a_later_repair() {
    let marked = format!("start;[truncated: middle];{}", calls("f", 0..20));
    let mut profile = cut(&[marked.clone(), calls("f", 0..37)], 32);
    let repairs = repair(&mut profile, None).unwrap();
    assert_eq!((repairs.to_root, repairs.without_middle, repairs.extended), (0, 1, 1));
    assert_eq!(sample(&profile, 0), (marked, "truncated"));
    assert_eq!(sample(&profile, 1), (calls("f", 0..37), "truncated"));
}

#[test]
fn a_doubtful_frame_is_kept_only_on_the_way_to_a_root() {
    let through =
        |callers: &str, name: &str, depth| format!("{callers};fork;{}", calls(name, 0..depth));
    for (second_root, kept) in [("main", "main;left;fork"), ("other", "fork")] {
        let second = format!("{second_root};left");
        let mut stacks = vec![through("main;left", "f", 33), through("main;left", "f", 12)];
        stacks.push(through(&second, "f", 6));
        // Above `fork`, a lone donor is wrong about another in 2 of some 40 cases.
        for (run, caller) in ["main;left"; 19].into_iter().chain(["main;right"]).enumerate() {
            let name = format!("r{run}_");
            stacks.extend([through("main;left", &name, 7), through(caller, &name, 8)]);
        }
        let mut profile = cut(&stacks, 32);
        repair(&mut profile, None).unwrap();
        assert_eq!(sample(&profile, 0).0, format!("{kept};{}", calls("f", 0..33)));
    }
}

#[test]
fn seven_shared_frames_are_too_few() {
    for (shared, to_root) in [(7, 0), (8, 1)] {
        let mut profile = cut(&[calls("f", 0..5 + shared), calls("f", 0..37)], 32);
        assert_eq!(repair(&mut profile, None).unwrap().to_root, to_root);
    }
}

#[test]
fn three_donors_of_a_longer_run_overrule_those_of_a_shorter() {
    let (shared, own) = (calls("f", 0..8), calls("g", 0..24));
    for (donors, to_root) in [(2, 0), (3, 1)] {
        let mut stacks =
            vec![format!("main;right;{shared};h"), format!("main;left;{shared};{own}")];
        stacks.extend((0..donors).map(|n| format!("main;left;{shared};{}", calls("g", 0..4 + n))));
        assert_eq!(repair(&mut cut(&stacks, 32), None).unwrap().to_root, to_root);
    }
}

#[test]
fn one_donor_at_a_fork_is_trusted_only_where_the_profile_bears_that_out() {
    for (second_caller, to_root) in [("left", 1), ("right", 0)] {
        let through = |caller, name, depth| format!("main;{caller};fork;{}", calls(name, 0..depth));
        let stacks = [
            through("left", "f", 31),
            through("left", "f", 7),
            through("right", "g", 1),
            through("left", "h", 7),
            through(second_caller, "h", 8),
        ];
        assert_eq!(repair(&mut cut(&stacks, 32), None).unwrap().to_root, to_root);
    }
}

#[test]
fn recursion_is_not_given_turns_that_nobody_saw() {
    for turn in ["f;", "f;g;h;"] {
        for whole_turns in [1, 9] {
            let stack = |turns| format!("main;{}leaf", turn.repeat(turns));
            let mut profile = cut(&[stack(whole_turns), stack(50)], 32);
            let repairs = repair(&mut profile, None).unwrap();
            assert_eq!((repairs.cut, repairs.to_root), (1, 0));
            let (frames, label) = sample(&profile, 1);
            let frames = frames.strip_prefix("main;[truncated: middle];").unwrap();
            assert!(stack(50).ends_with(frames) && label == "truncated", "{frames}");
            assert!(frames.split(';').count() < 32 + 3, "{frames}");
        }
    }
}

#[test]
fn whole_stacks_at_the_limit_leave_every_byte_unchanged() {
    let lone = vec![calls("f", 0..32)];
    let two_threads = vec![calls("f", 0..5), calls("f", 0..32), calls("g", 0..30)];
    let recursive_root = vec!["f;f".into(), format!("{}g", "f;".repeat(31))];
    for stacks in [lone, two_threads, recursive_root] {
        let mut profile = cut(&stacks, 32);
        let before = pprof::encode(&profile);
        assert_eq!(repair(&mut profile, None).unwrap(), Repairs::default());
        assert_eq!(pprof::encode(&profile), before);
    }
}

#[test]
fn our_own_marker_goes_only_when_the_root_is_reached() {
    let marked = |name| format!("[truncated: depth];{}", calls(name, 5..20));
    let mut profile = cut(&[calls("f", 0..15), marked("f"), marked("g")], 100);
    repair(&mut profile, None).unwrap();
    assert_eq!(sample(&profile, 1), (calls("f", 0..20), "repaired"));
    assert_eq!(sample(&profile, 2), (marked("g"), "truncated"));
}

#[test]
fn a_chain_of_donors_adds_no_more_than_the_limit() {
    let stacks: Vec<_> = (0..220).map(|step| calls("f", step * 20..step * 20 + 32)).collect();
    let mut profile = cut(&stacks, 32);
    repair(&mut profile, None).unwrap();
    let end = 219 * 20 + 32;
    assert_eq!(sample(&profile, 219), (calls("f", end - 32 - 4096..end), "truncated"));
}

proptest! {
    #![proptest_config(crate::seeded(200))]

    /// Each step of a stack has a usual callee, so that donors often agree and sometimes do not.
    #[test]
    fn every_value_label_and_leaf_side_frame_is_kept(
        walks in prop::collection::vec(prop::collection::vec(0..40_usize, 1..70), 1..30),
        limit in 9..40_usize,
    ) {
        let stack = |walk: &Vec<usize>| {
            let steps = walk.iter().scan(0, |at, &step| {
                *at = if step == 0 { *at / 2 + 1 } else { *at + 1 };
                Some(format!(";f{at}"))
            });
            "main".to_owned() + &steps.collect::<String>()
        };
        let mut before = cut(&walks.iter().map(stack).collect::<Vec<_>>(), limit);
        for (row, walk) in walks.iter().enumerate() {
            let label = before.number_label("row", row as i64);
            before.samples[row].labels = before.labels.intern(&[label]);
            before.values[row] = walk[0] as i64 - 5;
        }
        let mut after = before.clone();
        repair(&mut after, Some(limit)).unwrap();
        prop_assert_eq!(&after.values, &before.values);
        prop_assert_eq!(after.samples.len(), before.samples.len());
        for (old, new) in before.samples.iter().zip(&after.samples) {
            let (old_stack, new_stack) = (&before.stacks[old.stack], &after.stacks[new.stack]);
            prop_assert!(new_stack.starts_with(old_stack));
            prop_assert!(after.labels[new.labels].starts_with(&before.labels[old.labels]));
            prop_assert!(new_stack == old_stack || after.label(new.labels, "stack").is_some());
        }
    }
}
