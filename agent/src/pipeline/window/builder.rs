//! The open window: each distinct stack once, with what it has cost so far.

use std::sync::Arc;

use foldhash::fast::RandomState;
use foldhash::{HashMap, HashSet};
use indexmap::IndexMap;
use rootward_ebpf::record::{Ending, Kind};

use super::locations::{Location, LocationTable};
use super::recent::Recent;
use super::thread_state::ThreadState;
use super::time_log::TimeLog;
use crate::pipeline::labels::ThreadContext;
use crate::pipeline::stats::{Loss, SampleStats};
use crate::pipeline::unwinder::UserStack;
use crate::pipeline::weight::Weight;
use crate::process::{AddressSpace, ProcessInfo};
use crate::profile::contract::{LOST_FRAME_PREFIX, TRUNCATED_FRAME_PREFIX};
use crate::profile::{LocationId, Slices, StackId};
use crate::sampler::Record;
use crate::unwind::{End, Truncation};

/// A row takes as much memory as this many frames.
pub(super) const FRAMES_PER_ROW: usize = 64;

/// Whose a sample is.
#[derive(Clone, Default)]
pub struct Context {
    pub process: Arc<ProcessInfo>,
    pub thread: ThreadContext,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Outcome {
    Whole,
    Repaired,
    Truncated(Truncation),
    Lost(Loss),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Row {
    pub stack: StackId,
    /// A position in [`WindowBuilder::contexts`].
    pub context: u32,
    pub outcome: Outcome,
    pub waker: Option<Waker>,
}

/// The thread that ended a wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Waker {
    pub(super) stack: StackId,
    pub(super) context: u32,
    pub(super) outcome: Outcome,
}

/// A sample on its way to a row.
pub struct PartialSample {
    /// Leaf first.
    pub(super) stack: Vec<LocationId>,
    pub(super) context: u32,
    pub(super) weight: Weight,
    pub waker: Option<Waker>,
}

#[derive(Default)]
pub struct WindowBuilder {
    /// Without the rows' samples, which are counted when the window is finished.
    pub stats: SampleStats,
    pub threads: HashMap<u32, ThreadState>,
    pub(super) locations: LocationTable,
    pub(super) stacks: Slices<StackId, LocationId>,
    /// By the address of the process's description, which the value keeps in use.
    pub(super) contexts: IndexMap<(usize, ThreadContext), Context, RandomState>,
    pub(super) rows: IndexMap<Row, Weight, RandomState>,
    pub(super) recent: Recent<Row>,
    pub(super) times: TimeLog,
    /// Contexts that a later filter excluded. They stay only as wakers, and are left out there too.
    pub(super) excluded: HashSet<u32>,
}

impl WindowBuilder {
    pub fn new(max_times: usize) -> Self {
        Self { times: TimeLog::new(max_times), ..Self::default() }
    }

    /// About how much the window holds, in frames.
    pub fn size(&self) -> usize {
        self.stacks.item_count() + FRAMES_PER_ROW * self.rows.len() + self.locations.runtime_size
    }

    pub fn begin_sample(&mut self, context: Context, weight: Weight) -> PartialSample {
        let process = if context.process.pid == 0 && context.process.name.is_empty() {
            0
        } else {
            Arc::as_ptr(&context.process).addr()
        };
        let entry = self.contexts.entry((process, context.thread));
        let index = entry.index() as u32;
        entry.or_insert(context);
        PartialSample { stack: Vec::with_capacity(128), context: index, weight, waker: None }
    }

    /// Also adds the root of a record that has no user stack.
    pub fn add_kernel_frames(
        &mut self,
        PartialSample { stack, .. }: &mut PartialSample,
        record: &Record,
        function_name: impl Fn(u64) -> Option<String>,
    ) {
        /// Our hook and the scheduler, in which every time off the CPU ends alike.
        const SWITCHING: [&str; 7] = [
            "bpf_",
            "__bpf_",
            "__traceiter_",
            "kprobe_",
            "finish_task_switch",
            "__schedule",
            "schedule",
        ];
        const HOOK_FRAMES: usize = 4;
        for (position, &address) in record.kernel_frames.iter().enumerate() {
            let address = address.wrapping_sub(u64::from(position > 0));
            let id = self.locations.kernel(address, &function_name);
            let Location::Kernel(name) = self.locations.get(id) else { continue };
            let is_switching = matches!(record.header.kind, Kind::OffCpu | Kind::Wakeup)
                && stack.is_empty()
                && SWITCHING.iter().any(|start| name.starts_with(start));
            let is_hook = record.header.kind == Kind::Count
                && stack.is_empty()
                && SWITCHING[..HOOK_FRAMES].iter().any(|start| name.starts_with(start));
            let is_more_unnamed = name.starts_with('[') && stack.last() == Some(&id);
            if !is_switching && !is_hook && !is_more_unnamed {
                stack.push(id);
            }
        }
        let root = match record.header.stack.ending {
            Ending::Exiting => "[exit]",
            Ending::InExec => "[exec]",
            Ending::Interrupt => "[interrupt]",
            _ => return,
        };
        stack.push(self.locations.note(root));
    }

    pub(super) fn add(&mut self, sample: PartialSample, outcome: Outcome) -> StackId {
        let weight = sample.weight;
        let row = self.row(sample, outcome);
        let entry = self.rows.entry(row);
        self.times.add(entry.index(), &weight);
        *entry.or_default() += weight;
        self.recent.add(row, weight);
        row.stack
    }

    /// Ends `sample` with its user frames. A waker's stack is not repaired.
    pub fn add_waker(
        &mut self,
        mut sample: PartialSample,
        stack: &UserStack,
        space: &AddressSpace,
    ) -> Waker {
        let UserStack { frames, end, chain } = stack;
        let end = self.locations.add_stack(
            space,
            (frames, *end),
            chain.as_ref(),
            usize::MAX,
            &mut sample.stack,
        );
        let outcome = match end {
            End::Root => Outcome::Whole,
            End::Truncated(why) => Outcome::Truncated(why),
        };
        let Row { stack, context, .. } = self.row(sample, outcome);
        Waker { stack, context, outcome }
    }

    pub(super) fn waker_of(&self, row: &Row) -> Option<Waker> {
        row.waker.filter(|waker| !self.excluded.contains(&waker.context))
    }

    pub(super) fn row(&mut self, mut sample: PartialSample, outcome: Outcome) -> Row {
        let root = match outcome {
            Outcome::Truncated(why) => Some(format!("{TRUNCATED_FRAME_PREFIX}{}]", why.reason())),
            Outcome::Lost(why) => Some(format!("{LOST_FRAME_PREFIX}{}]", why.reason())),
            Outcome::Whole | Outcome::Repaired => None,
        };
        sample.stack.extend(root.map(|root| self.locations.note(&root)));
        Row {
            stack: self.stacks.intern(&sample.stack),
            context: sample.context,
            outcome,
            waker: sample.waker,
        }
    }

    /// For cost that has no stack by its nature.
    pub fn add_note(&mut self, note: &str, context: Context, weight: Weight) {
        let mut sample = self.begin_sample(context, weight);
        sample.stack.push(self.locations.note(note));
        self.add(sample, Outcome::Whole);
    }

    pub fn add_lost(&mut self, why: Loss, context: Context, weight: Weight) {
        let sample = self.begin_sample(context, weight);
        self.add(sample, Outcome::Lost(why));
    }

    /// Counts the samples of other contexts as filtered. Nothing of them reaches the profile.
    pub fn retain(&mut self, keep: impl Fn(&Context) -> bool) {
        // Lost samples without a process may be anyone's.
        let is_kept = |(&(process, _), context)| process == 0 || keep(context);
        let is_kept: Vec<bool> = self.contexts.iter().map(is_kept).collect();
        self.excluded.extend((0..).zip(&is_kept).filter(|(_, kept)| !**kept).map(|(at, _)| at));
        let mut kept = 0..;
        let new_row = |row: &Row| is_kept[row.context as usize].then(|| kept.next()).flatten();
        self.times.move_rows(&Vec::from_iter(self.rows.keys().map(new_row)));
        self.recent.retain(|row| is_kept[row.context as usize]);
        self.rows.retain(|row, weight| {
            let is_kept = is_kept[row.context as usize];
            self.stats.filtered += if is_kept { 0 } else { weight.samples };
            is_kept
        });
    }
}
