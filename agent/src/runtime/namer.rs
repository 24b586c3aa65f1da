//! How a runtime's definitions and entries become frames with names.

use rootward_ebpf::runtime::message::{ChainEnd, Definition, Entry};

use super::chain::{Chain, Instance};
use super::function::{Function, RawFunction};
use crate::process::{Module, Process};
use crate::unwind::{Frame, Memory};

#[derive(Clone, Copy)]
pub(super) enum Naming {
    /// Each definition is a whole function, and each entry one frame.
    Functions(fn(&RawFunction) -> Function),
    /// The runtime has definitions and entries of its own kinds.
    Namer(fn() -> Box<dyn Namer>),
}

/// What else is known of the thread that was walked.
pub struct Sample<'a> {
    pub process: &'a Process,
    /// It holds the runtime.
    pub module: &'a Module,
    /// Leaf first.
    pub native: &'a [Frame],
    /// The process's, as it is now.
    pub memory: &'a mut dyn Memory,
}

pub(super) trait Namer: Send {
    /// `bytes` are those of the parts, one after the other.
    fn define(&mut self, definition: &Definition, bytes: &[u8]);

    fn chain(
        &mut self,
        instance: &Instance,
        entries: &[Entry],
        end: ChainEnd,
        sample: Sample,
    ) -> Chain;

    fn is_full(&self) -> bool;

    /// As [`super::function::Functions::age`].
    fn age(&mut self);
}
