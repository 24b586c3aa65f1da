//! The thread that runs the event loop on the live kernel.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::mpsc::{Receiver, Sender};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::batching::Batching;
use super::dropped::DroppedProcesses;
use super::event_loop::EventLoop;
use super::filter::Filter;
use super::options::{Options, Target};
use super::probes::Probes;
use super::processor::SampleProcessor;
use super::runtimes::RuntimeFrames;
use super::targets::{self, Started};
use super::window::RawWindow;
use crate::budget::return_freed_memory;
use crate::clock::{self, MILLISECOND, SECOND};
use crate::limits::sampling::{MAX_DEPTH, MAX_FREQUENCY};
use crate::process::{ProcFs, ProcessTable};
use crate::profile::Event;
use crate::runtime::Runtime;
use crate::sampler::{
    self, Kernel, LiveKernel, OnDemand, Plan, ProbePlan, RingBuffer, Sampler, Scope,
};
use crate::trace::Traces;

/// One in so many stacks is walked past `--max-depth`, so that repair learns of every caller.
const CHECK_ONE_IN: u32 = 8;

pub enum Request {
    SetFilter(Filter),
    Checkpoint,
    CloseWindow,
    Stop,
}

pub struct SamplingThread {
    probes: Option<Probes>,
    events: EventLoop<RingBuffer, LiveKernel>,
    options: Options,
    ring_bytes: u32,
    walks_in_kernel: bool,
}

impl SamplingThread {
    pub fn start(options: Options) -> Result<(Self, Started)> {
        ensure!(
            (1..=MAX_FREQUENCY).contains(&options.frequency),
            "the frequency must be from 1 to {MAX_FREQUENCY} Hz"
        );
        ensure!(
            (1..=MAX_DEPTH).contains(&options.max_depth),
            "the depth must be from 1 to {MAX_DEPTH} frames"
        );
        let scope = targets::scope_of(&options.target)?;
        sampler::require_supported_host(options.allow_unsafe_kernel)?;
        let file_limit = targets::raise_file_limit();
        let plan = plan(&options, scope);
        let follows_unknown_pids = matches!(options.target, Target::Cgroup(_) | Target::Host);
        let mut processes =
            ProcessTable::new(ProcFs::new(options.command_lines), follows_unknown_pids)?;
        let Sampler { records, mut kernel, tables, runtime_tables, dropped, span_sources } =
            Sampler::start(&plan)?;
        let mut probes = Probes::start(&options, &kernel)?;
        let mut runtimes = RuntimeFrames::new(options.runtimes, runtime_tables);
        runtimes.prepare(&options.target, &mut processes, &mut kernel);
        let mut opened_at = clock::now();
        let started = targets::start(
            &options.target,
            &kernel.target_pids,
            &mut processes,
            file_limit,
            probes.as_mut(),
        )?;
        // This starts the clock for threads that were blocked before we came. The first window
        // holds no time in which they went untimed.
        if options.has_off_cpu() && !kernel.list_off_cpu()?.is_empty() && started.child.is_none() {
            opened_at = clock::now();
        }
        let walks_in_kernel = tables.is_some();
        let mut processor = SampleProcessor::new(&options, processes, tables, opened_at)?;
        processor.connect(runtimes, Traces::new(span_sources), DroppedProcesses::new(dropped));
        processor.load_programs(&mut kernel);
        processor.begin_gauges(&kernel);
        probes.iter_mut().try_for_each(|probes| probes.follow(&mut processor, &kernel))?;
        let events = EventLoop::new(records, kernel, processor, options.has_off_cpu());
        Ok((
            Self { probes, events, options, ring_bytes: plan.ring_bytes, walks_in_kernel },
            started,
        ))
    }

    pub fn run(
        mut self,
        wakeup: &OwnedFd,
        requests: &Receiver<Request>,
        windows: &Sender<Result<RawWindow>>,
    ) {
        return_freed_memory();
        if self.options.has_priority {
            // Only this thread, and only now, lest the command inherit it. It takes CAP_SYS_NICE.
            let _ = rustix::process::nice(-10);
        }
        // The kernel wakes us sooner if it needs rules, or room in the ring.
        let timeout = (64 * self.options.period_nanos()).clamp(10 * MILLISECOND, SECOND);
        // A process that the user has named gets its tables as soon as can be.
        let mut batching = (!self.options.names_processes()).then(Batching::new);
        loop {
            let EventLoop { kernel, records, processor, .. } = &self.events;
            let timeout =
                self.probes.as_ref().map_or(timeout, |probes| probes.timeout().min(timeout));
            // Mappings wake nobody, and a runtime that goes undescribed costs samples.
            let timeout = match processor.runtimes.is_watching(clock::now()) {
                true => timeout.min(MILLISECOND.max(2 * self.options.period_nanos())),
                false => timeout,
            };
            let delay = batching
                .as_mut()
                .and_then(|it| it.delay(processor.open_binaries(), Instant::now()));
            let timeout = Duration::from_nanos(timeout).min(delay.unwrap_or(Duration::MAX));
            let has_lost_a_cpu = kernel.wait(records, wakeup.as_fd(), timeout, delay.is_none());
            self.events.turn(has_lost_a_cpu);
            if let Some(probes) = &mut self.probes {
                let EventLoop { processor, kernel, .. } = &mut self.events;
                processor.survives(|processor| drop(probes.follow(processor, kernel)));
            }
            for request in requests.try_iter() {
                match request {
                    Request::SetFilter(filter) => self.events.processor.set_filter(filter),
                    Request::Checkpoint => drop(windows.send(self.events.checkpoint())),
                    Request::CloseWindow => drop(windows.send(self.close_window())),
                    Request::Stop => {
                        self.events.kernel.stop_timers();
                        return drop(windows.send(self.close_window()));
                    }
                }
            }
        }
    }

    fn close_window(&mut self) -> Result<RawWindow> {
        if let Some(probes) = &mut self.probes {
            self.events
                .processor
                .survives(|processor| probes.close_window(processor, clock::now()));
        }
        let usage = &mut self.events.processor.stats().usage;
        usage.ring_bytes = self.ring_bytes.into();
        usage.unmapped_map_bytes = self.events.kernel.unmapped_map_bytes();
        self.events.kernel.refresh_name_policy();
        self.events.close_window()
    }
}

/// Loads everything that `options` need and samples nothing. Returns the number of instructions
/// that the verifier went through for each program, and whether the kernel walks stacks itself.
pub fn trial(options: Options) -> Result<(Vec<(String, u32)>, bool)> {
    let selection = options.runtimes.selection;
    let (mut thread, _) = SamplingThread::start(options)?;
    if thread.walks_in_kernel {
        let walkers = selection.iter().filter_map(Runtime::walker);
        let mut programs = walkers.chain([OnDemand::SPAN_READER, OnDemand::JIT_WALKER]);
        programs.try_for_each(|program| thread.events.kernel.load(program))?;
    }
    Ok((thread.events.kernel.verified_instructions(), thread.walks_in_kernel))
}

fn plan(options: &Options, scope: Scope) -> Plan {
    let period = options.period_nanos();
    // Room for a few copies of a large stack at least, and for a second of ordinary samples.
    let samples_per_second = options.frequency.saturating_mul(sampler::online_cpus());
    // These come in bursts, whatever the frequency.
    let has_bursts =
        options.has(Event::Memory) || options.has(Event::Alloc) || !options.counted.is_empty();
    let least = if has_bursts { 8 << 20 } else { 2 << 20 };
    let ring_bytes = samples_per_second.saturating_mul(2048).clamp(least, 32 << 20);
    Plan {
        scope,
        period: options.has(Event::Cpu).then_some(period as u32),
        long_off_cpu: options.has_off_cpu().then(|| period.min(10 * MILLISECOND) as u32),
        wants_delays: options.has(Event::Sched),
        wants_wakers: options.has(Event::Wait) && !options.tracks_threads,
        walks: !options.tuning.no_kernel_walk,
        reads_runtimes: options.runtimes.selection.iter().next().is_some(),
        max_depth: options.max_depth,
        check_one_in: if options.repair { CHECK_ONE_IN } else { 0 },
        ring_bytes: options.tuning.ring_bytes.unwrap_or(ring_bytes).next_power_of_two(),
        rule_blocks: options.tuning.rule_blocks,
        probes: ProbePlan {
            follows_pages: options.has(Event::Memory),
            follows_blocks: options.has(Event::Alloc),
            probes_allocators: options.has(Event::Alloc) && options.names_processes(),
            counted: options.counted.clone(),
            frequency: options.frequency,
        },
    }
}
