//! `rootward record`, with the real kernel programs. Guests run the modules that `cargo xtask vm`
//! lists, apart from the tests named `host_…`.

mod command;
mod command_line;
mod destinations;
mod exact;
mod frames;
mod generated;
mod kernel;
mod libraries;
mod lives;
mod losses;
mod outputs;
mod perf_data;
mod repair;
mod signals;
mod switches;
mod targets;

use rootward_tests::Truth;

/// The stack of the workload `deep`.
fn deep(depth: usize) -> Truth {
    Truth::main().times("descend", depth).then(["burn"])
}
