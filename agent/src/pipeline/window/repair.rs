//! Holding truncated stacks back until as many of their thread's other stacks as possible are known.

use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::{IndexMap, IndexSet};

use super::builder::{FRAMES_PER_ROW, Outcome, PartialSample, Row, Waker, WindowBuilder};
use super::recent::Recent;
use super::time_log::TimeLog;
use crate::limits::sampling::MAX_DEPTH;
use crate::pipeline::options::Options;
use crate::pipeline::unwinder::UserStack;
use crate::pipeline::weight::Weight;
use crate::process::AddressSpace;
use crate::profile::StackId;
use crate::repair::live::{KnownCallers, ThreadKey};
use crate::runtime::Chain;
use crate::unwind::{End, Frame, Truncation};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Pending {
    stack: StackId,
    context: u32,
    why: Truncation,
    thread: ThreadKey,
    last: Frame,
    waker: Option<Waker>,
    /// A position in [`StackRepairer::unmerged`]. `stack` then has no user frames yet.
    unmerged: Option<usize>,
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
    /// A chain can be merged only with the completed stack.
    unmerged: IndexSet<(Vec<Frame>, Chain), RandomState>,
    unmerged_size: usize,
}

impl StackRepairer {
    pub fn new(options: &Options) -> Self {
        let (callers, pending, recent, spaces, unmerged) = Default::default();
        Self {
            is_enabled: options.repair,
            max_depth: options.max_depth as usize,
            callers,
            pending,
            recent,
            times: TimeLog::new(options.max_window_times),
            spaces,
            unmerged,
            unmerged_size: 0,
        }
    }

    /// As [`WindowBuilder::size`].
    pub fn size(&self) -> usize {
        FRAMES_PER_ROW * self.pending.len() + self.unmerged_size
    }

    /// Ends `sample` with its user frames, and adds it to the window. None if it is held back.
    pub fn add(
        &mut self,
        window: &mut WindowBuilder,
        mut sample: PartialSample,
        UserStack { mut frames, mut end, chain }: UserStack,
        space: AddressSpace,
        tid: u32,
    ) -> Option<StackId> {
        let thread = ThreadKey { generation: space.generation, tid };
        // A JVM's interpreted frames look alike, and only their own sample tells their methods.
        let is_enabled =
            self.is_enabled && chain.as_ref().is_none_or(|it| it.runtime().has_walker());
        if is_enabled && end != End::Truncated(Truncation::Remapped) {
            if self.callers.is_full() {
                self.complete(window);
                self.callers.age();
            }
            Frame::pack_like_the_kernel(&mut frames);
            self.callers.add(thread, &frames, end == End::Root);
            self.callers.add_check(thread, frames.get(self.max_depth - 1..).unwrap_or_default());
        }
        if frames.len() > self.max_depth {
            frames.truncate(self.max_depth);
            end = End::Truncated(Truncation::MaxDepth);
        }
        let is_repairable = matches!(end, End::Truncated(why) if why.is_repairable());
        let last = frames.last().copied().filter(|_| is_enabled && is_repairable);
        let (last, mut unmerged) =
            (last.filter(|last| !may_lead_to_goroutine(last, end, &space)), None);
        match chain {
            Some(chain) if last.is_some() => unmerged = Some(self.hold(frames, chain)),
            chain => {
                let (locations, stack) = (&mut window.locations, &mut sample.stack);
                end = locations.add_stack(
                    &space,
                    (&frames, end),
                    chain.as_ref(),
                    self.max_depth,
                    stack,
                );
            }
        }
        match (end, last) {
            (End::Truncated(why), Some(last)) => {
                let (stack, context) = (window.stacks.intern(&sample.stack), sample.context);
                let pending =
                    Pending { stack, context, why, thread, last, waker: sample.waker, unmerged };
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

    fn hold(&mut self, frames: Vec<Frame>, chain: Chain) -> usize {
        // Each takes four times the room of a frame in a window.
        let size = 4 * (frames.len() + chain.frame_count());
        let (position, is_new) = self.unmerged.insert_full((frames, chain));
        self.unmerged_size += if is_new { size } else { 0 };
        position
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
        (self.unmerged, self.unmerged_size) = Default::default();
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
        Pending { stack, context, why, thread, last, waker, unmerged }: Pending,
    ) -> Row {
        let mut callers = Vec::new();
        let is_whole = self.callers.complete(thread, (why, last), MAX_DEPTH as usize, &mut callers);
        let mut sample = PartialSample {
            stack: window.stacks[stack].to_vec(),
            context,
            weight: Weight::default(),
            waker,
        };
        let held = unmerged.map(|position| &self.unmerged[position]);
        callers.splice(..0, held.into_iter().flat_map(|(frames, _)| frames).copied());
        let native = (&callers[..], if is_whole { End::Root } else { End::Truncated(why) });
        let (space, chain) = (&self.spaces[&thread.generation], held.map(|(_, chain)| chain));
        let end =
            window.locations.add_stack(space, native, chain, MAX_DEPTH as usize, &mut sample.stack);
        window.row(
            sample,
            if let End::Truncated(why) = end { Outcome::Truncated(why) } else { Outcome::Repaired },
        )
    }
}

/// Go's copies end where a thread's own stack leads to a goroutine's. The frame there is the same
/// for every goroutine, so the thread's other stacks do not tell its caller.
fn may_lead_to_goroutine(last: &Frame, end: End, space: &AddressSpace) -> bool {
    let binary = || space.mappings.find(last.address)?.module.binary();
    end != End::Truncated(Truncation::MaxDepth) && binary().is_some_and(|binary| binary.is_go())
}
