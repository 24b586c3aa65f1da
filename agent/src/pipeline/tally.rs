//! The open window: each distinct stack once, with what it has cost so far.

use std::ops::AddAssign;
use std::sync::Arc;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexMap;
use rootward_ebpf::record::Header;

use super::absence::Wait;
use super::places::{AddressSpace, Places};
use crate::limits::sampling::MAX_DEPTH;
use crate::process::ProcessInfo;
use crate::profile::contract::TRUNCATED_FRAME_PREFIX;
use crate::profile::{LocationId, Slices, StackId};
use crate::repair::live::{Donors, ThreadKey};
use crate::unwind::{End, Frame, Truncation};

#[derive(Clone, Copy, Debug, Default)]
pub struct Weights {
    /// The stacks that were taken, whether on a CPU or off it.
    pub records: u64,
    pub samples: u64,
    pub blocked_nanos: f64,
    pub waits: f64,
    pub delay_nanos: f64,
}

impl AddAssign for Weights {
    fn add_assign(&mut self, other: Self) {
        self.records += other.records;
        self.samples += other.samples;
        self.blocked_nanos += other.blocked_nanos;
        self.waits += other.waits;
        self.delay_nanos += other.delay_nanos;
    }
}

/// What labels tell samples apart by, beside the process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Context {
    pub tid: u32,
    pub thread_name: [u8; 16],
    pub wait: Option<Wait>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Outcome {
    Whole,
    Repaired,
    Truncated(Truncation),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Row {
    pub stack: StackId,
    /// A position in [`Tally::contexts`].
    pub context: u32,
    pub outcome: Outcome,
}

/// A cut stack waits until as many donors as possible have been seen.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Unrepaired {
    stack: StackId,
    context: u32,
    cut: Truncation,
    thread: ThreadKey,
    last: Frame,
}

#[derive(Default)]
pub struct Tally {
    pub places: Places,
    pub stacks: Slices<StackId, LocationId>,
    /// By the address of the process's description, which the value keeps in use.
    pub contexts: IndexMap<(usize, Context), Arc<ProcessInfo>, RandomState>,
    pub rows: IndexMap<Row, Weights, RandomState>,
    /// Where each thread was seen last, if that is wanted.
    pub latest: HashMap<u32, (Row, Header)>,
    unrepaired: IndexMap<Unrepaired, Weights, RandomState>,
    spaces: HashMap<u64, AddressSpace>,
}

impl Tally {
    pub fn context(&mut self, process: &Arc<ProcessInfo>, context: Context) -> u32 {
        let entry = self.contexts.entry((Arc::as_ptr(process).addr(), context));
        let index = entry.index() as u32;
        entry.or_insert_with(|| process.clone());
        index
    }

    /// About how much the window holds, in frames. A row takes as much memory as 64 of them.
    pub fn size(&self) -> usize {
        self.stacks.item_count() + 64 * (self.rows.len() + self.unrepaired.len())
    }

    pub fn add(
        &mut self,
        stack: &mut Vec<LocationId>,
        end: End,
        context: u32,
        weights: Weights,
    ) -> Row {
        let outcome = match end {
            End::Root => Outcome::Whole,
            End::Truncated(cut) => Outcome::Truncated(cut),
        };
        self.add_row(stack, outcome, context, weights)
    }

    fn add_row(
        &mut self,
        stack: &mut Vec<LocationId>,
        outcome: Outcome,
        context: u32,
        weights: Weights,
    ) -> Row {
        if let Outcome::Truncated(cut) = outcome {
            stack.push(self.places.note(&format!("{TRUNCATED_FRAME_PREFIX}{}]", cut.reason())));
        }
        let row = Row { stack: self.stacks.intern(stack), context, outcome };
        *self.rows.entry(row).or_default() += weights;
        row
    }

    pub fn add_for_repair(
        &mut self,
        stack: &[LocationId],
        (cut, last): (Truncation, Frame),
        space: AddressSpace,
        context: u32,
        weights: Weights,
    ) {
        let tid =
            self.contexts.get_index(context as usize).map_or(0, |((_, context), _)| context.tid);
        let thread = ThreadKey { generation: space.generation, tid };
        let stack = self.stacks.intern(stack);
        *self.unrepaired.entry(Unrepaired { stack, context, cut, thread, last }).or_default() +=
            weights;
        self.spaces.insert(space.generation, space);
    }

    pub fn repair(&mut self, donors: &Donors) {
        let (mut callers, mut stack) = (Vec::new(), Vec::new());
        for (cut, weights) in std::mem::take(&mut self.unrepaired) {
            callers.clear();
            let is_whole =
                donors.complete(cut.thread, (cut.cut, cut.last), MAX_DEPTH as usize, &mut callers);
            self.stacks[cut.stack].clone_into(&mut stack);
            self.places.add_user(&self.spaces[&cut.thread.generation], &callers, &mut stack);
            let outcome = if is_whole { Outcome::Repaired } else { Outcome::Truncated(cut.cut) };
            self.add_row(&mut stack, outcome, cut.context, weights);
        }
        self.spaces.clear();
    }
}
