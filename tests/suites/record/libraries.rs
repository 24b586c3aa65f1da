//! Code that comes and goes, and very much of it.

use std::collections::BTreeSet;
use std::fs;

use rootward_tests::{Record, Recording, Truth, Workload, scratch};

fn truth(user: &str, work: &str) -> Truth {
    Truth::main().then([user, "entry", work, "burn"])
}

/// Two libraries whose frames differ in size, loaded in turn at one address.
fn take_turns(rounds: &str, seconds: &str, flags: &[&str]) -> Recording {
    let [first, second] = [("first", 64), ("second", 2000)].map(|(name, bytes)| {
        let flags = [format!("-DNAME={name}_work"), format!("-DFRAME_BYTES={bytes}")];
        Workload::new("plugin.c").flags(flags).library(name).build()
    });
    let program = Workload::new("plugins.c").build();
    let args = [rounds, seconds, first.to_str().unwrap(), second.to_str().unwrap()];
    let recording = Record::new().args(flags).command(program, &args).run();
    let pages: BTreeSet<_> =
        recording.output.stdout.lines().map(|at| &at[..at.len() - 3]).collect();
    assert_eq!(pages.len(), 1, "the libraries must share an address");
    recording
}

fn assert_both_exact(recording: &Recording, seconds: f64) {
    let truths = [&truth("use_first", "first_work"), &truth("use_second", "second_work")];
    recording.assert_each_exact(&truths, seconds);
}

#[test]
fn quick_turns_at_one_address() {
    assert_both_exact(&take_turns("50", "0.02", &[]), 1.0);
}

#[test]
fn host_turns_long_enough_for_the_kernel_to_learn_each() {
    assert_both_exact(&take_turns("2", "1.3", &[]), 2.6);
}

#[test]
fn host_turns_with_a_pool_that_thrashes() {
    assert_both_exact(&take_turns("1", "1.3", &["--rule-blocks", "3"]), 1.3);
}

#[test]
fn host_a_thousand_libraries() {
    let (library, folder) = (Workload::new("plugin.c").library("plugin").build(), scratch());
    let copies: Vec<_> = (0..1000).map(|n| format!("{}/{n}.so", folder.path().display())).collect();
    for copy in &copies {
        fs::copy(&library, copy).unwrap();
    }
    let args: Vec<_> =
        ["0", "0.002"].into_iter().chain(copies.iter().map(String::as_str)).collect();
    let recording = Record::new().command(Workload::new("plugins.c").build(), &args).run();
    // The second library is called through a function of its own.
    let truth = Truth::main().library(1..=1).then(["entry", "plugin_work", "burn"]);
    recording.assert_exact(&truth, 2.0);
}

#[test]
fn host_sixty_thousand_mappings() {
    let program = Workload::new("mappings.c").build();
    let recording = Record::new().command(program, &["60000", "2"]).run();
    recording.assert_exact(&Truth::main().then(["crowded", "burn"]), 2.0);
}
