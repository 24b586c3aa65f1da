//! `cargo xtask`: Rootward's set-up, tests, benchmarks and packages.

mod bench;
mod container_image;
mod ebpf;
mod fuzz;
mod guest;
mod install;
mod lint;
mod matrix;
mod oracle;
mod package;
mod runtimes;
mod scripts;
mod setup;
mod sink;
mod soak;
mod systemd_guest;
mod test;
mod vm;
mod workspace;

use clap::Parser;

/// Rootward's development tasks. Each says what it lacks, and installs it.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Run the unit tests and the end-to-end suites
    Test(test::Args),
    /// Run the formatters and linters, and check licences and the committed eBPF object
    Lint(lint::Args),
    /// Run the kernel tests on Debian's 6.1 and 6.12 kernels, in QEMU
    Vm(vm::Args),
    /// Run the tests on every toolchain and kernel, of which CI tries one each
    Matrix(matrix::Args),
    /// Check that `cargo install` works from a git URL and from the packaged crates
    CheckInstall,
    /// Compile the eBPF programs to agent/bpf/rootward.bpf.o
    BuildEbpf(ebpf::Args),
    /// Write the tables of offsets in agent/src/runtime from each interpreter's headers
    RuntimeTables(runtimes::Args),
    /// Measure Rootward beside its peers, and write docs/performance.md
    Bench(bench::Args),
    /// Fuzz the parsers that read what others wrote
    Fuzz(fuzz::Args),
    /// Compare the stacks of any program with gdb's
    Oracle(oracle::Args),
    /// Build the release packages, the container image and the Helm chart
    Package(package::Args),
    /// Run the agent under churn, and check that it levels off
    Soak(soak::Args),
    /// Install the package in a guest that runs systemd, and try the service
    SystemdGuest(systemd_guest::Args),
}

fn main() -> anyhow::Result<()> {
    // Tasks that are started with sudo work in root's folders, where Rootward must write as root.
    // SAFETY: no other thread runs yet.
    unsafe { std::env::remove_var("SUDO_UID") };
    // Build scripts watch these, so Cargo would rebuild at each change between a task and a plain build.
    // The checkout is found by one of them, and is remembered from here on.
    workspace::root();
    let is_cargos =
        |name: &str| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
    for (name, _) in std::env::vars_os().filter(|(name, _)| is_cargos(&name.to_string_lossy())) {
        // SAFETY: as above.
        unsafe { std::env::remove_var(name) };
    }
    match Task::parse() {
        Task::Test(args) => test::run(args),
        Task::Lint(args) => lint::run(args),
        Task::Vm(args) => vm::run(args),
        Task::Matrix(args) => matrix::run(args),
        Task::CheckInstall => install::run(),
        Task::BuildEbpf(args) => ebpf::run(args),
        Task::RuntimeTables(args) => runtimes::run(args),
        Task::Bench(args) => bench::run(args),
        Task::Fuzz(args) => fuzz::run(args),
        Task::Oracle(args) => oracle::run(args),
        Task::Package(args) => package::run(args),
        Task::Soak(args) => soak::run(args),
        Task::SystemdGuest(args) => systemd_guest::run(args),
    }
}
