//! Node.js, and whatever else embeds V8 with its `v8dbg_` symbols.

mod definitions;
mod frames;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod layout;
mod maglev;
mod positions;
mod script;
mod source_map;

use rootward_ebpf::runtime::node::Walker;

use self::definitions::Definitions;
use super::{Naming, Spec, WalkerSpec, live};
use crate::profile::FrameKind;

pub const SPEC: Spec = Spec {
    name: "node",
    command: "node",
    needs_jit_walker: true,
    kind: FrameKind::Node,
    marker_symbol: "v8dbg_SmiTag",
    marker_section: None,
    // Each thread has a heap of its own, and so there is none.
    global_lock: "lock",
    describe: layout::describe,
    walker: Some(WalkerSpec {
        naming: Naming::Namer(|| Box::new(Definitions::new())),
        walk: live::walk::<Walker>,
    }),
};
