//! `rootward record`, with the real kernel programs. Guests run the modules that `cargo xtask vm`
//! lists, apart from the tests named `host_…`.

mod command_line;
mod destinations;
mod exact;
mod frames;
mod kernel;
mod libraries;
mod lives;
mod outputs;
mod repair;
mod signals;
mod targets;

use rootward_tests::{Recording, Sample, Truth};

/// The stack of the workload `deep`.
fn deep(depth: usize) -> Truth {
    Truth::main().times("descend", depth).then(["burn"])
}

/// Asserts that there are samples in `function`, and that none has another stack than `truth`.
#[track_caller]
fn assert_never_wrong(recording: &Recording, function: &str, truth: &Truth) {
    let inside = |sample: &Sample| sample.has(function) && sample.has("burn");
    let wrong = |sample: &&Sample| sample.truncation().is_none() && !truth.matches(sample);
    let wrong = recording.profile.samples.iter().filter(|sample| inside(sample)).find(wrong);
    assert!(wrong.is_none(), "{:?}\n{}", wrong.map(Sample::describe), recording.describe());
    assert!(recording.profile.count(inside) > 0, "{}", recording.describe());
}
