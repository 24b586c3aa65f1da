//! The frames of interpreters, in one stack with the native ones.
//!
//! A runtime is a folder here, one in `rootward_ebpf::runtime`, and a row of [`ALL`]. Of the other
//! files only `tracker` knows of one, the JVM, which has no walker.

mod build;
mod by_address;
mod chain;
mod code;
mod command;
mod detect;
mod function;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod jvm;
mod live;
mod merge;
mod namer;
mod names;
mod node;
mod pending_chains;
mod perl;
mod php;
mod publish;
mod python;
mod ruby;
mod selection;
mod table;
#[cfg(test)]
mod tests;
mod thread_local;
mod tracker;

use rootward_ebpf::runtime::Thread;
use rootward_ebpf::runtime::message::ChainEnd;
use rootward_ebpf::runtime::tables::{LayoutWords, MAX_RUNTIMES};

use self::build::{Build, Unsupported};
pub use self::by_address::ByAddress;
pub use self::chain::{Chain, RuntimeFrame};
pub use self::function::Function;
#[cfg(any(test, fuzzing))]
pub use self::jvm::fuzz::fuzz as fuzz_jvm;
use self::live::LiveTarget;
pub use self::merge::MergedFrame;
use self::namer::Naming;
#[cfg(any(test, fuzzing))]
pub use self::node::fuzz as v8_fuzz;
pub use self::selection::{RuntimeOptions, Selection};
pub use self::tracker::Runtimes;
use crate::binary::Binary;
use crate::binary::lookup::Symbols;
use crate::profile::FrameKind;
use crate::sampler::OnDemand;

const ALL: &[Spec] = &[python::SPEC, jvm::SPEC, node::SPEC, ruby::SPEC, php::SPEC, perl::SPEC];
const _: () = assert!(ALL.len() <= MAX_RUNTIMES);

/// All that is particular to one runtime.
struct Spec {
    /// For `--runtimes` and the label `runtime`. The names of its kernel programs start with it.
    name: &'static str,
    /// A command with this in one of its words probably runs it.
    command: &'static str,
    /// Whether the kernel's native walk has a step of its own for the code that it generates.
    needs_jit_walker: bool,
    kind: FrameKind,
    /// A binary that neither exports this symbol nor has this section is not looked at further.
    marker_symbol: &'static str,
    marker_section: Option<&'static str>,
    /// The value of the label `wait` for a thread that waits for its turn to run code.
    global_lock: &'static str,
    describe: fn(&Binary, &Symbols) -> Result<Build, Unsupported>,
    /// None if the native walkers leave its frames, and it has no kernel program.
    walker: Option<WalkerSpec>,
}

struct WalkerSpec {
    /// Gives names and lines to what its walker has read.
    naming: Naming,
    /// [`live::walk`], for its walker.
    walk: fn(&LayoutWords, &Thread, &mut LiveTarget) -> ChainEnd,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Runtime(u8);

impl Runtime {
    pub fn all() -> impl Iterator<Item = Self> {
        (0..ALL.len() as u8).map(Self)
    }

    fn with_number(number: u32) -> Option<Self> {
        Self::all().nth(number as usize)
    }

    /// By which the kernel knows it.
    pub fn number(self) -> u32 {
        self.0.into()
    }

    pub fn name(self) -> &'static str {
        self.spec().name
    }

    pub fn frame_kind(self) -> FrameKind {
        self.spec().kind
    }

    pub fn has_walker(self) -> bool {
        self.spec().walker.is_some()
    }

    pub fn needs_jit_walker(self) -> bool {
        self.spec().needs_jit_walker
    }

    pub fn walker(self) -> Option<OnDemand> {
        self.has_walker().then(|| OnDemand { name: self.name(), slot: self.number() })
    }

    fn spec(self) -> &'static Spec {
        &ALL[usize::from(self.0)]
    }
}
