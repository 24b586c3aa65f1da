//! A handler's stack goes on into the code that the signal interrupted.

use rootward_tests::{Record, Truth, Workload};

/// `raise` and what it calls, then the signal frame.
fn raised(truth: Truth) -> Truth {
    truth.then(["interrupted"]).library(2..=5)
}

fn assert_mode(mode: &str, truth: Truth) {
    let recording = Record::new().command(Workload::new("signals.c").build(), &[mode, "1"]).run();
    recording.assert_exact(&truth.then(["on_inner", "burn"]), 1.0);
}

#[test]
fn on_an_alternate_stack() {
    let recording = Record::new().command(Workload::new("handler.c").build(), &["2"]).run();
    recording.assert_exact(&raised(Truth::main()).then(["on_signal", "burn"]), 2.0);
}

#[test]
fn host_plain() {
    assert_mode("plain", raised(Truth::main()));
}

#[test]
fn nested() {
    assert_mode("nested", raised(raised(Truth::main()).then(["on_outer"])));
}

#[test]
fn host_at_a_functions_first_instruction() {
    assert_mode("first", Truth::main().then(["faults_at_once"]).library(1..=1));
}
