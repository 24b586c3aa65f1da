//! Time off the CPU: `--events wait,sched` and `rootward stacks`. Also what shows time: `--range`,
//! the exports and `rootward top`.

mod accounts;
mod exports;
mod kinds;
mod stacks;
mod timeline;
mod top;

use rootward_tests::{Recording, assert_within, in_guest};

/// Asserts that `nanos` is within `percent` of `seconds`. An emulated CPU takes its time to wake.
#[track_caller]
fn assert_near(nanos: i64, seconds: f64, percent: f64, recording: &Recording) {
    let slack = seconds * percent / 100.0 + if in_guest() { 0.05 } else { 0.0 };
    let found = nanos as f64 / 1e9;
    assert_within!(found, seconds - slack..=seconds + slack, "seconds\n{}", recording.describe());
}
