//! Stacks that go on in other memory, as coroutines', segmented stacks' and effect handlers' do.

use rootward_tests::{Record, Recording, Truth, Workload, assert_within};

const SECONDS: f64 = 0.5;

fn record(function: &str, place: &str) -> Recording {
    let program =
        Workload::new("switches.c").with_source("switches.S").flags(["-rdynamic"]).build();
    Record::new().command(program, &[function, place, &SECONDS.to_string()]).run()
}

/// The first samples come before the kernel has rules, and are repaired.
#[track_caller]
fn assert_crossed(recording: &Recording, truth: &Truth) {
    recording.assert_never_wrong(&[truth]);
    let (all, exact) = (
        recording.profile.count(|it| it.has("burn")),
        recording.profile.count(|it| truth.matches(it)),
    );
    assert_within!(exact, all as f64..=all as f64, "{}", recording.describe());
    recording.assert_share_of_due(exact, 0.3, SECONDS);
}

fn assert_both_ways(function: &str) {
    for place in ["below", "above"] {
        let truth = Truth::thread().then(["worker", function, "payload", "burn"]);
        assert_crossed(&record(function, place), &truth);
    }
}

#[test]
fn the_old_stack_pointer_is_in_memory() {
    ["by_memory", "marked"].into_iter().for_each(assert_both_ways);
}

#[test]
fn host_the_old_stack_pointer_is_found_in_other_ways() {
    ["by_register_name", "by_two_loads", "by_saved_sp"].into_iter().for_each(assert_both_ways);
}

#[test]
fn the_old_stack_pointer_is_in_a_register() {
    ["by_rbp", "by_r13"].into_iter().for_each(assert_both_ways);
}

#[test]
fn host_a_stack_of_many_segments() {
    for function in ["by_rbp", "by_two_loads"] {
        let segments = std::iter::repeat_n(["segment", function], 20).flatten();
        let truth = Truth::thread().then(["worker"]).then(segments).then(["payload", "burn"]);
        assert_crossed(&record(function, "nested"), &truth);
    }
}
