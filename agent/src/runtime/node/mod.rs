//! Node.js, and whatever else embeds V8 with its `v8dbg_` symbols.

mod definitions;
mod frames;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod layout;
mod maglev;
mod names;
mod objects;
mod pieces;
mod positions;
mod script;
mod source_map;
mod text;

use rootward_ebpf::runtime::message::{ChainEnd, Definition, Entry};
use rootward_ebpf::runtime::node::Walker;

use self::definitions::Definitions;
use self::names::Names;
use super::chain::{Chain, Instance};
use super::namer::{Namer, Sample};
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
        naming: Naming::Namer(|| Box::new(V8Namer(Definitions::new()))),
        walk: live::walk::<Walker>,
    }),
};

struct V8Namer(Definitions);

impl Namer for V8Namer {
    fn define(&mut self, definition: &Definition, bytes: &[u8]) {
        self.0.define(definition, bytes);
    }

    fn chain(
        &mut self,
        instance: &Instance,
        entries: &[Entry],
        end: ChainEnd,
        sample: Sample,
    ) -> Chain {
        frames::join(&mut Names { definitions: &mut self.0, instance, sample }, entries, end)
    }

    fn is_full(&self) -> bool {
        self.0.is_full()
    }

    fn age(&mut self) {
        self.0.age();
    }
}
