//! From one record to a row of the open window. Nothing here needs a kernel.

mod gauges;
mod look_ahead;
mod recorded;
mod waits;

use std::cell::LazyCell;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use foldhash::HashSet;
use rootward_ebpf::record::{Ending, Header, Kind};
use wildmatch::WildMatch;

pub use self::gauges::GoSample;
use self::look_ahead::LookAhead;
use super::dropped::DroppedProcesses;
use super::filter::Filter;
use super::labels::{ThreadContext, thread_name};
use super::memory::HeldMemory;
use super::off_cpu::OffCpuThreads;
use super::options::Options;
use super::runtimes::RuntimeFrames;
use super::stats::{Loss, SampleStats};
use super::unwinder::{SampleUnwinder, UserStack, load_jit_walker};
use super::wait::Wait;
use super::wakers::Wakers;
use super::weight::{Weight, When};
use super::window::{Context, RawWindow, StackRepairer, ThreadState, WindowBuilder};
use crate::clock::SECOND;
use crate::process::{Change, ProcessInfo, ProcessTable};
use crate::profile::Event;
use crate::sampler::{Kernel, LostSamples, OnDemand, Payload, Record, UnwindTables};
use crate::trace::Traces;
use crate::unwind::Memory;

const WARM_UP_NANOS: u64 = SECOND;

pub struct SampleProcessor {
    options: Options,
    thread_patterns: Vec<WildMatch>,
    processes: ProcessTable,
    unwinder: SampleUnwinder,
    pub runtimes: RuntimeFrames,
    traces: Traces,
    dropped: DroppedProcesses,
    look_ahead: Option<LookAhead>,
    repairer: StackRepairer,
    window: WindowBuilder,
    off_cpu: OffCpuThreads,
    wakers: Wakers,
    memory: HeldMemory,
    /// The last profiles of processes that were killed in the open window, by pid.
    out_of_memory: Vec<(u32, RawWindow)>,
    /// None until somebody asks for them.
    changed: Option<HashSet<u32>>,
    opened_at: u64,
    /// The window has all time off the CPU until then.
    checkpoint_at: u64,
    warm_at: u64,
}

impl SampleProcessor {
    pub fn new(
        options: &Options,
        processes: ProcessTable,
        tables: Option<UnwindTables>,
        now: u64,
    ) -> io::Result<Self> {
        Ok(Self {
            options: options.clone(),
            thread_patterns: options.threads.iter().map(|it| WildMatch::new(it)).collect(),
            processes,
            unwinder: SampleUnwinder::new(options, tables)?,
            runtimes: RuntimeFrames::default(),
            traces: Traces::new(None),
            dropped: DroppedProcesses::default(),
            look_ahead: LookAhead::new(options),
            repairer: StackRepairer::new(options),
            window: WindowBuilder::new(options.max_window_times),
            off_cpu: OffCpuThreads::default(),
            wakers: Wakers::default(),
            memory: HeldMemory::default(),
            out_of_memory: Vec::new(),
            changed: None,
            opened_at: now,
            checkpoint_at: now,
            warm_at: now + WARM_UP_NANOS,
        })
    }

    pub fn stats(&mut self) -> &mut SampleStats {
        &mut self.window.stats
    }

    pub fn open_binaries(&self) -> usize {
        self.processes.open_binaries()
    }

    /// Adds the parts that only a running kernel has, and finds the spans of the known targets.
    pub fn connect(&mut self, runtimes: RuntimeFrames, traces: Traces, dropped: DroppedProcesses) {
        (self.runtimes, self.traces, self.dropped) = (runtimes, traces, dropped);
        self.survives(|this| {
            this.processes.iter().for_each(|process| this.traces.look_at(process))
        });
    }

    /// Loads the kernel programs that processes have come to need.
    pub fn load_programs(&mut self, kernel: &mut impl Kernel) {
        self.runtimes.load_programs(kernel);
        if self.unwinder.has_met_v8 {
            load_jit_walker(kernel);
        }
        if self.traces.needs_reader()
            && let Err(error) = kernel.load(OnDemand::SPAN_READER)
        {
            tracing::warn!("samples will have no trace ids: {error:#}");
        }
    }

    /// It applies to all of the open window.
    pub fn set_filter(&mut self, filter: Filter) {
        self.repairer.complete(&mut self.window);
        self.window.retain(|context| filter.admits(&context.process, &context.thread));
        self.options.filter = filter;
        self.dropped.clear();
    }

    pub fn apply(&mut self, change: Change, time: u64) {
        self.memory.apply(&change, time);
        self.dropped.apply(&change);
        self.look_ahead.iter_mut().for_each(|ahead| ahead.apply(&change));
        if let (Some(changed), Change::Map { pid, .. } | Change::Fork { child: pid, .. }) =
            (&mut self.changed, &change)
        {
            changed.insert(*pid);
        }
        let is_done = self.survives(|this| {
            let mapped = RuntimeFrames::mapped_by(&change);
            this.traces.apply(&change);
            this.unwinder.apply(change, time, &mut this.processes);
            mapped.into_iter().for_each(|mapped| this.traces.note_mapping(mapped, &this.processes));
            this.runtimes.note_mapping(mapped, time, &this.processes);
        });
        if !is_done {
            self.traces.apply(&Change::Lost);
            self.unwinder.apply(Change::Lost, time, &mut self.processes);
        }
    }

    pub fn sweep(&mut self, now: u64) {
        let closed = self.processes.sweep(now);
        self.unwinder.forget(&closed);
        self.runtimes.sweep(now, &closed, &self.processes);
        self.traces.sweep(&closed, &self.processes);
        self.wakers.sweep(now);
        let Self { dropped, processes, options, .. } = self;
        dropped.check_again(now, |pid| {
            let info = processes.get(pid).is_some().then(|| processes.info_at((pid, pid), now, 0));
            info.is_some_and(|info| !options.filter.admits(&info, &ThreadContext::default()))
        });
    }

    /// One process that trips a bug must not end the profiling of all others.
    pub(super) fn survives(&mut self, work: impl FnOnce(&mut Self)) -> bool {
        let is_done = catch_unwind(AssertUnwindSafe(|| work(self))).is_ok();
        self.stats().note("a bug in the sampler", (!is_done).into());
        is_done
    }

    pub fn process(&mut self, record: &Record, kernel: &impl Kernel) {
        let header = record.header;
        if let Payload::Wakeup(wakeup) = record.payload {
            return self.hold_waker(record, wakeup, kernel);
        }
        if self.retire(record) {
            return;
        }
        if header.kind == Kind::OffCpu {
            self.off_cpu.resumed(header.tid, header.time);
        }
        let Some(weight) = self.weigh(record, header.time) else { return };
        let mut is_dropped = false;
        let is_done = self.survives(|this| {
            is_dropped = this.drop_in_kernel(header);
            if is_dropped {
                return;
            }
            // Even if a rule drops it: the kernel then gets its tables, and sends no more copies.
            let mut stack = this.unwind_sent(record, kernel);
            if !stack.frames.is_empty() {
                this.traces.look_at(this.processes.target_at(header.pid, header.time, None));
            }
            this.hold(record, &mut stack);
            this.add(record, Some(stack), weight, kernel);
        });
        if !is_done {
            self.window.add_lost(Loss::Bug, Context::default(), weight);
        }
        if is_dropped {
            self.stats().filtered += weight.samples;
            return;
        }
        let (is_warm, is_walked) =
            (header.time >= self.warm_at, header.stack.ending != Ending::HandedOver);
        self.stats().count_walk(weight.samples, is_walked, is_warm);
    }

    fn unwind_sent(&mut self, record: &Record, kernel: &impl Kernel) -> UserStack {
        let (Self { unwinder, runtimes, processes, .. }, header) = (self, record.header);
        let mut stack = runtimes.unwind(
            header,
            processes,
            live(header, kernel),
            |live, processes, jvm, jit| unwinder.unwind_copy(record, live, processes, jvm, jit),
        );
        runtimes.add_sent_chain(&mut stack, header, processes, &mut live(header, kernel));
        stack
    }

    /// Returns whether a rule drops the process, and the kernel now knows. The memory events go
    /// on, since their gauges have to be whole if the rules change.
    fn drop_in_kernel(&mut self, header: &Header) -> bool {
        let Header { pid, tid, time, .. } = *header;
        if self.options.filter.is_empty()
            || !matches!(header.kind, Kind::Cpu | Kind::OffCpu | Kind::Count)
            || matches!(header.stack.ending, Ending::Exiting | Ending::InExec | Ending::Interrupt)
            || self.processes.target_at(pid, time, Some(header.image)).is_superseded
        {
            return false;
        }
        let info = self.processes.info_at((pid, tid), time, header.cgroup_id);
        // Otherwise the verdict would hold for this thread alone.
        let is_of_process = !info.name.is_empty();
        is_of_process
            && !self.options.filter.admits(&info, &ThreadContext::default())
            && self.dropped.insert(header)
    }

    /// None if nothing of the record is wanted.
    fn weigh(&mut self, record: &Record, until: u64) -> Option<Weight> {
        let weight =
            Weight::of(record.payload, self.checkpoint_at, until, self.options.period_nanos());
        let header = record.header;
        let is_wanted = is_of_target(header, &self.processes) && self.take(&weight);
        (is_wanted && self.admits_thread(header.tid, &header.thread_name, weight)).then_some(weight)
    }

    /// Counts a sample as taken, unless it adds to none of the chosen events.
    fn take(&mut self, weight: &Weight) -> bool {
        let is_wanted = self.options.events.iter().any(|&event| weight.values.has(event))
            || weight.values.counts().iter().any(|&count| count != 0.0);
        self.stats().taken += if is_wanted { weight.samples } else { 0 };
        is_wanted
    }

    /// A thread that is not admitted is counted.
    fn admits_thread(&mut self, tid: u32, name: &[u8; 16], weight: Weight) -> bool {
        let (patterns, tids) = (&self.thread_patterns, &self.options.tids);
        let is_admitted = (tids.is_empty() || tids.contains(&tid))
            && (patterns.is_empty() || patterns.iter().any(|it| it.matches(&thread_name(name))));
        self.window.stats.filtered += if is_admitted { 0 } else { weight.samples };
        is_admitted
    }

    fn add(
        &mut self,
        record: &Record,
        stack: Option<UserStack>,
        weight: Weight,
        kernel: &impl Kernel,
    ) {
        let header = record.header;
        let mut context = self.context(record, &weight);
        RuntimeFrames::label(&mut context.thread, stack.as_ref(), header);
        if !self.options.filter.admits(&context.process, &context.thread) {
            self.stats().filtered += weight.samples;
            return;
        }
        let room = self.options.max_window_frames;
        let size = self.window.size() + self.repairer.size();
        // Each span makes rows of its own. Stacks matter more, and keep a quarter of the room.
        let span = self.traces.span_of(header);
        context.thread.span = span.filter(|_| size < room / 4 * 3);
        self.stats().note("too many spans", (span != context.thread.span).into());
        let Some(stack) = stack.filter(|_| size < room) else {
            // A lost sample's labels take room too.
            let has_room = size < room.saturating_add(room / 4);
            let context = if has_room { context } else { Context::default() };
            return self.window.add_lost(Loss::WindowFull, context, weight);
        };
        let mut sample = self.window.begin_sample(context, weight);
        sample.waker = self.add_waker(record, kernel);
        self.window.add_kernel_frames(&mut sample, record, |address| kernel.function_name(address));
        let space = match stack.frames.is_empty() {
            true => Default::default(),
            false => self.processes.address_space_at(header.pid, header.time),
        };
        let added = self.repairer.add(&mut self.window, sample, stack, space, header.tid);
        if let Some(stack) = added.filter(|_| self.options.tracks_threads) {
            self.window.threads.insert(header.tid, ThreadState::new(record, stack));
        }
    }

    fn context(&mut self, record: &Record, weight: &Weight) -> Context {
        let header = record.header;
        let is_waiting = self.options.has(Event::Wait) && weight.values.has(Event::Wait);
        let wait = match record.payload {
            Payload::OffCpu(off_cpu) if is_waiting => Some(Wait::of(header, &off_cpu)),
            _ => None,
        };
        let process = match header.stack.ending {
            Ending::Interrupt => self.processes.idle_task(),
            _ => self.processes.info_at((header.pid, header.tid), header.time, header.cgroup_id),
        };
        Context {
            process,
            thread: ThreadContext {
                tid: header.tid,
                name: header.thread_name,
                wait,
                runtime: None,
                span: None,
            },
        }
    }

    /// Keeps the cost of records that the ring had no room for.
    pub fn add_lost(&mut self, LostSamples { kind, tid, lost }: LostSamples, when: When) {
        if matches!(kind, Kind::Release | Kind::Free | Kind::Exit) {
            return self.stats().note("reports of freed memory were lost", lost.samples);
        }
        let (weight, pid) =
            (Weight::of_lost(kind, &lost, self.options.period_nanos()).at(when), lost.pid as u32);
        if !self.take(&weight) {
            return;
        }
        let mut context = Context::default();
        if let Some(tid) = tid {
            if !self.admits_thread(tid, &lost.thread_name, weight) {
                return;
            }
            let thread = ThreadContext { tid, name: lost.thread_name, ..ThreadContext::default() };
            if self.processes.get(pid).is_some() {
                self.processes.add_target(pid);
                let process = self.processes.info_at((pid, tid), u64::MAX, lost.cgroup_id);
                if !self.options.filter.admits(&process, &thread) {
                    self.stats().filtered += weight.samples;
                    return;
                }
                context = Context { process, thread };
            } else if self.options.filter.is_empty() {
                let process = Arc::new(ProcessInfo { pid, ..ProcessInfo::default() });
                context = Context { process, thread };
            }
        }
        self.window.add_lost(Loss::RingFull, context, weight);
    }

    pub fn checkpoint(&mut self, end: u64, kernel: &impl Kernel) -> RawWindow {
        let span = self.checkpoint_at..end;
        self.add_off_cpu(end, kernel);
        RawWindow::new(self.repairer.checkpoint(&mut self.window), span, &self.options)
    }

    pub fn close_window(&mut self, end: u64, kernel: &impl Kernel) -> RawWindow {
        self.add_off_cpu(end, kernel);
        self.close_gauges(end, kernel);
        self.repairer.complete(&mut self.window);
        let stats = &mut self.window.stats;
        self.processes
            .take_incidents()
            .into_iter()
            .chain(self.runtimes.take_incidents())
            .for_each(|(kind, count)| stats.note(kind, count));
        stats.note("a process's spans could not be followed", self.traces.take_skipped());
        stats.usage.processes = self.processes.len() as u64;
        stats.usage.binaries = self.processes.open_binaries() as u64;
        stats.usage.rule_blocks = self.unwinder.rule_blocks() as u64;
        let start = std::mem::replace(&mut self.opened_at, end);
        let next = WindowBuilder::new(self.options.max_window_times);
        let mut closed =
            RawWindow::new(std::mem::replace(&mut self.window, next), start..end, &self.options);
        closed.out_of_memory = std::mem::take(&mut self.out_of_memory);
        closed
    }
}

/// The thread may have exited since, and so may the main thread.
fn live(header: &Header, kernel: &impl Kernel) -> impl Memory {
    LazyCell::new(|| kernel.thread_memory(header.tid).or_else(|| kernel.thread_memory(header.pid)))
}

fn is_of_target(header: &Header, processes: &ProcessTable) -> bool {
    // The kernel's own threads wait for work all day.
    let is_idle_worker = header.kind == Kind::OffCpu && header.stack.ending == Ending::KernelThread;
    !is_idle_worker && !processes.is_awaited(header.pid)
}
