//! Holding truncated stacks back until as many of their thread's other stacks as possible are known.

use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexMap;

use super::builder::{FRAMES_PER_ROW, Outcome, PartialSample, Row, Waker, WindowBuilder};
use super::checkpoint::Recent;
use super::time_log::TimeLog;
use crate::limits::sampling::MAX_DEPTH;
use crate::pipeline::options::Options;
use crate::pipeline::unwinder::UserStack;
use crate::pipeline::weight::Weight;
use crate::process::AddressSpace;
use crate::profile::StackId;
use crate::repair::live::{KnownCallers, ThreadKey};
use crate::unwind::{End, Frame, Truncation};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Pending {
    stack: StackId,
    context: u32,
    why: Truncation,
    thread: ThreadKey,
    last: Frame,
    waker: Option<Waker>,
}

pub struct StackRepairer {
    is_enabled: bool,
    max_depth: usize,
    /// These outlive the window.
    callers: KnownCallers,
    pending: IndexMap<Pending, Weight, RandomState>,
    recent: Recent<Pending>,
    times: TimeLog,
    spaces: HashMap<u64, AddressSpace>,
}

impl StackRepairer {
    pub fn new(options: &Options) -> Self {
        let (callers, pending, recent, spaces) = Default::default();
        Self {
            is_enabled: options.repair,
            max_depth: options.max_depth as usize,
            callers,
            pending,
            recent,
            times: TimeLog::new(options.max_window_times),
            spaces,
        }
    }

    /// As [`WindowBuilder::size`].
    pub fn size(&self) -> usize {
        FRAMES_PER_ROW * self.pending.len()
    }

    /// Ends `sample` with its user frames, and adds it to the window. None if it is held back.
    pub fn add(
        &mut self,
        window: &mut WindowBuilder,
        mut sample: PartialSample,
        UserStack { mut frames, mut end }: UserStack,
        space: AddressSpace,
        tid: u32,
    ) -> Option<StackId> {
        let thread = ThreadKey { generation: space.generation, tid };
        if self.is_enabled && end != End::Truncated(Truncation::Remapped) {
            if self.callers.is_full() {
                self.complete(window);
                self.callers.age();
            }
            self.callers.add(thread, &frames, end == End::Root);
            self.callers.add_check(thread, frames.get(self.max_depth - 1..).unwrap_or_default());
        }
        if frames.len() > self.max_depth {
            frames.truncate(self.max_depth);
            end = End::Truncated(Truncation::MaxDepth);
        }
        window.locations.add_user(&space, &frames, &mut sample.stack);
        match (end, frames.last()) {
            (End::Truncated(why), Some(&last)) if self.is_enabled && why.is_repairable() => {
                let (stack, context) = (window.stacks.intern(&sample.stack), sample.context);
                let pending = Pending { stack, context, why, thread, last, waker: sample.waker };
                let entry = self.pending.entry(pending);
                self.times.add(entry.index(), &sample.weight);
                *entry.or_default() += sample.weight;
                self.recent.add(pending, sample.weight);
                self.spaces.insert(space.generation, space);
                None
            }
            (End::Truncated(why), _) => Some(window.add(sample, Outcome::Truncated(why))),
            (End::Root, _) => Some(window.add(sample, Outcome::Whole)),
        }
    }

    /// Adds all that was held back to the window.
    pub fn complete(&mut self, window: &mut WindowBuilder) {
        // The rest is in a checkpoint already, as it was repaired then.
        let mut recent = std::mem::take(&mut self.recent);
        let recent = window.recent.is_tracking().then(|| recent.take(&self.pending));
        let mut new_rows = Vec::new();
        for (pending, weight) in std::mem::take(&mut self.pending) {
            let row = self.repair(window, pending);
            let entry = window.rows.entry(row);
            new_rows.push(Some(entry.index() as u32));
            *entry.or_default() += weight;
            if let Some(&weight) = recent.as_ref().and_then(|recent| recent.get(&pending)) {
                window.recent.add(row, weight);
            }
        }
        self.times.drain_into(&mut window.times, &new_rows);
        self.spaces.clear();
    }

    /// A copy of what the window has gained since the last call. Stacks that are held back are
    /// repaired for the copy as far as they can be now, and stay held back.
    pub fn checkpoint(&mut self, window: &mut WindowBuilder) -> WindowBuilder {
        let held_back = self.recent.take(&self.pending);
        let mut rows: Vec<_> = held_back
            .iter()
            .map(|(&pending, &weight)| (self.repair(window, pending), weight))
            .collect();
        let mut times = Vec::new();
        for entry in self.times.take_recent() {
            let pending = self.pending.get_index(entry.row as usize);
            let position = pending.and_then(|(pending, _)| held_back.get_index_of(pending));
            times.extend(position.map(|position| (rows[position].0, entry)));
        }
        for entry in window.times.take_recent() {
            times.extend(window.rows.get_index(entry.row as usize).map(|(&row, _)| (row, entry)));
        }
        rows.extend(window.recent.take(&window.rows));
        window.copy_rows(rows, times)
    }

    fn repair(
        &self,
        window: &mut WindowBuilder,
        Pending { stack, context, why, thread, last, waker }: Pending,
    ) -> Row {
        let mut callers = Vec::new();
        let is_whole = self.callers.complete(thread, (why, last), MAX_DEPTH as usize, &mut callers);
        let mut sample = PartialSample {
            stack: window.stacks[stack].to_vec(),
            context,
            weight: Weight::default(),
            waker,
        };
        window.locations.add_user(&self.spaces[&thread.generation], &callers, &mut sample.stack);
        window.row(sample, if is_whole { Outcome::Repaired } else { Outcome::Truncated(why) })
    }
}
