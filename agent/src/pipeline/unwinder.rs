//! A record's user stack: the frames that the kernel walked, and the rest by the complete unwinder.

use std::io;

use rootward_ebpf::record::{Ending, Header, MAX_WALKED_FRAMES};
use rootward_ebpf::runtime::jvm::note::Note;

use super::options::Options;
use super::table_loader::UnwindTableLoader;
use crate::process::{Change, Mapping, Process, ProcessTable};
use crate::runtime::Chain;
use crate::sampler::{Kernel, OnDemand, Record, UnwindTables};
use crate::unwind::{
    CopiedStacks, End, Frame, JitEntry, JvmStack, Memory, Truncation, UnwindInfoCache, Unwound,
    Walker,
};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct UserStack {
    /// Leaf first.
    pub frames: Vec<Frame>,
    pub end: End,
    /// Only if the process has a runtime.
    pub chain: Option<Chain>,
}

impl UserStack {
    pub fn frame_count(&self) -> usize {
        self.frames.len() + self.chain.as_ref().map_or(0, Chain::frame_count)
    }

    pub fn lacks_chain(&self) -> bool {
        !self.frames.is_empty() && self.chain.is_none()
    }

    pub fn truncate(&mut self, max_depth: usize) {
        if self.frames.len() > max_depth {
            self.frames.truncate(max_depth);
            self.end = End::Truncated(Truncation::MaxDepth);
        }
    }
}

pub struct SampleUnwinder {
    cache: UnwindInfoCache,
    /// Only if the kernel walks stacks.
    loader: Option<UnwindTableLoader>,
    frame_limit: usize,
    /// As [`Unwound::needs_agent`], of the last stack.
    needed_agent: bool,
    /// V8 is also part of programs that are no runtime of ours.
    pub has_met_v8: bool,
}

impl SampleUnwinder {
    pub fn new(options: &Options, tables: Option<UnwindTables>) -> io::Result<Self> {
        // With the copy at hand, frames past the limit cost little, and serve repair.
        let for_repair = if options.repair { MAX_WALKED_FRAMES } else { 0 };
        Ok(Self {
            cache: UnwindInfoCache::new(&options.debug_dirs)?,
            loader: tables.map(|tables| UnwindTableLoader::new(tables, options.frequency)),
            frame_limit: for_repair.max(options.max_depth as usize),
            needed_agent: false,
            has_met_v8: false,
        })
    }

    pub fn rule_blocks(&self) -> usize {
        self.loader.as_ref().map_or(0, UnwindTableLoader::blocks)
    }

    /// Applies `change` to the processes, and takes from the kernel the tables that it outdates.
    pub fn apply(&mut self, change: Change, time: u64, processes: &mut ProcessTable) {
        let Some(loader) = &mut self.loader else { return processes.apply(change, time) };
        let mut mapped = None;
        match &change {
            Change::Map { pid, file, .. } => mapped = Some((*pid, file.start..file.end)),
            // Threads that outlive the main one get a table again with their next sample.
            Change::Exec { pid, .. } | Change::MainThreadExit { pid } => loader.withdraw(*pid),
            Change::Fork { parent, child } => {
                loader.withdraw(*child);
                loader.inherit(*parent, *child, time);
            }
            Change::Lost => loader.withdraw_all(),
            Change::Rename { .. } => {}
        }
        processes.apply(change, time);
        if let Some((pid, mapped)) = mapped
            && let Some(process) = processes.get(pid)
        {
            loader.withdraw_if_stale(process, mapped, processes.last_serial());
        }
    }

    /// As [`UnwindTableLoader::load_ahead`].
    pub fn load_ahead(&mut self, pid: u32, stack_start: u64, now: u64, processes: &ProcessTable) {
        if let Some((loader, process)) = self.loader.as_mut().zip(processes.get(pid)) {
            loader.load_ahead(process, stack_start, processes.last_serial(), now);
        }
    }

    pub fn forget(&mut self, modules: &[u64]) {
        modules.iter().for_each(|&module| self.cache.forget(module));
        self.loader.iter_mut().for_each(|loader| loader.forget(modules));
    }

    /// For a record that comes with its stack.
    pub fn unwind_copy(
        &mut self,
        record: &Record,
        live: &mut dyn Memory,
        processes: &mut ProcessTable,
        mut jvm: Option<&mut JvmStack>,
        jit: Option<&dyn JitEntry>,
    ) -> UserStack {
        jvm.iter_mut().for_each(|jvm| jvm.copied_at = Some(record.header.time));
        let mut copies = CopiedStacks::new(&record.header.stack, record.pages);
        let stack = self.unwind(record, (&mut copies, live), processes, jvm, jit);
        self.loader.iter_mut().for_each(|loader| loader.count_sample(record.header.pid));
        if let Some(loader) = self.loader.as_mut().filter(|_| !record.pages.is_empty()) {
            // Rules would get the kernel further, were it not for such a frame.
            let is_stuck = self.needed_agent && stack.end == End::Truncated(Truncation::CopyBudget);
            loader.want_other_stack(
                record.header,
                copies.missed.filter(|_| is_stuck),
                copies.has_read_other,
            );
        }
        stack
    }

    /// `memory` has the stack, and the process's code as it is now.
    pub fn unwind(
        &mut self,
        record: &Record,
        memory: (&mut impl Memory, &mut dyn Memory),
        processes: &mut ProcessTable,
        mut jvm: Option<&mut JvmStack>,
        jit: Option<&dyn JitEntry>,
    ) -> UserStack {
        let header = record.header;
        if !has_user_stack(header) {
            return UserStack { frames: Vec::new(), end: End::Root, chain: None };
        }
        processes.target_at(header.pid, header.time, Some(header.image));
        processes.look_again(header.pid, header.time);
        let latest = processes.last_serial();
        let process = processes.target_at(header.pid, header.time, None);
        let (mut frames, notes) = walked_frames(record);
        if let Some(jvm) = &mut jvm {
            jvm.notes = notes;
        }
        let mut end = self.finish(record, memory, (process, jvm, jit), latest, &mut frames);
        // A record that comes late finds other code than it met.
        if process.remapped_at > header.time
            && let Some(first) = first_in(process, &frames, |it| it.replaced_at > header.time)
        {
            frames.truncate(first);
            end = End::Truncated(Truncation::Remapped);
        }
        if end == End::Truncated(Truncation::UnknownCode) {
            processes.look_for_moved_code(header.pid, header.time);
        }
        UserStack { frames, end, chain: None }
    }

    fn finish(
        &mut self,
        record: &Record,
        (stack, live): (&mut impl Memory, &mut dyn Memory),
        (process, jvm, jit): (&Process, Option<&mut JvmStack>, Option<&dyn JitEntry>),
        latest: u32,
        frames: &mut Vec<Frame>,
    ) -> End {
        let (header, walked) = (record.header, frames.len());
        let as_of = header.stack.as_of;
        // The kernel may have left a frame by the rules of code that was no longer there.
        if walked > 0
            && !self.loader.as_ref().is_some_and(|loader| loader.is_current(header.pid, as_of))
            && let Some(first) = first_in(process, frames, |it| it.is_newer_than(as_of, latest))
        {
            frames.truncate(first + 1);
            return End::Truncated(Truncation::Remapped);
        }
        match header.stack.ending {
            Ending::Root => return End::Root,
            Ending::MaxDepth => return End::Truncated(Truncation::MaxDepth),
            Ending::NotResident => return End::Truncated(Truncation::NotResident),
            Ending::Compat32Bit => return End::Truncated(Truncation::Compat32Bit),
            _ => {}
        }
        let Self { cache, loader, frame_limit, .. } = self;
        let layout = jvm.as_ref().map(|jvm| jvm.layout.clone());
        let Unwound { end, guesses, needs_agent, runs_v8 } = Walker::new(
            stack, live, process, cache, jvm,
        )
        .with_jit(jit)
        .unwind(header, *frame_limit, frames);
        self.needed_agent = needs_agent;
        if let Some(loader) = loader.as_mut().filter(|_| !process.is_superseded) {
            loader.load(
                (process, layout),
                (&frames[walked..], &guesses),
                cache,
                latest,
                header.time,
            );
            if runs_v8 {
                loader.note_v8(header);
                self.has_met_v8 = true;
            }
        }
        end
    }
}

pub fn load_jit_walker(kernel: &mut impl Kernel) {
    if let Err(error) = kernel.load(OnDemand::JIT_WALKER) {
        tracing::warn!("the stacks of JVMs and of V8 will be copied: {error:#}");
    }
}

pub fn has_user_stack(header: &Header) -> bool {
    use Ending::{Exiting, InExec, Interrupt, KernelThread};
    !matches!(header.stack.ending, KernelThread | Exiting | InExec | Interrupt)
}

/// With the notes on a JVM's, by their positions.
fn walked_frames(record: &Record) -> (Vec<Frame>, Vec<(usize, Note)>) {
    let (mut words, mut sp) = (record.user_frames, record.header.stack.leaf_sp);
    let (mut frames, mut notes) = (Vec::with_capacity(words.len()), Vec::new());
    while let Some(&word) = words.split_off_first() {
        if !Note::starts_with(bytemuck::cast(word)) {
            sp = word.sp_above(sp);
            frames.push(Frame { address: word.code_address(), sp });
        // One that comes last is on the frame at which the kernel stopped.
        } else if let Some(&body) = words.split_off_first().filter(|_| !words.is_empty()) {
            notes.push((frames.len(), bytemuck::cast([word, body])));
        }
    }
    (frames, notes)
}

/// The first frame that lies in such a mapping, or in none.
fn first_in(
    process: &Process,
    frames: &[Frame],
    is_such: impl Fn(&Mapping) -> bool,
) -> Option<usize> {
    frames.iter().position(|frame| process.mappings.find(frame.address).is_none_or(&is_such))
}
