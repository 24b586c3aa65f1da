//! The running kernel, as the pipeline's source.

use std::ops::Deref;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use aya::maps::{MapData, RingBuf};
use rootward_ebpf::record::counter;
use rootward_ebpf::span::SpanSource;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::counters::Counters;
use super::on_demand::OnDemand;
use super::perf_events::PerfEvents;
use super::pid_map::PidMap;
use super::probe_programs::ProbePrograms;
use super::programs::{Loaded, Plan, Programs, Scope, TargetPids};
use super::runtime_tables::RuntimeTables;
use super::source::{Kernel, LostSamples, Records};
use super::unwind_tables::UnwindTables;
use super::uprobes::Uprobes;
use crate::clock;
use crate::process::{Change, members_of_cgroup, resident};
use crate::unwind::LiveMemory;

pub struct Sampler {
    pub records: RingBuffer,
    pub kernel: LiveKernel,
    /// Only if the kernel walks stacks.
    pub tables: Option<UnwindTables>,
    /// Only if it reads the frames of runtimes.
    pub runtime_tables: Option<RuntimeTables>,
    /// The processes that the kernel leaves out. Only for a cgroup or the host.
    pub dropped: Option<PidMap<u64>>,
    /// Only if it can read spans.
    pub span_sources: Option<PidMap<SpanSource>>,
}

pub struct RingBuffer(RingBuf<MapData>);

pub struct LiveKernel {
    perf_events: PerfEvents,
    programs: Programs,
    counters: Counters,
    probes: ProbePrograms,
    pub target_pids: TargetPids,
    cgroup: Option<Vec<PathBuf>>,
    is_whole_host: bool,
}

impl Sampler {
    /// From here on, whatever is in the plan's scope is sampled.
    pub fn start(plan: &Plan) -> Result<Self> {
        let Loaded {
            programs,
            counters,
            probes,
            records,
            timer,
            target_pids,
            tables,
            runtime_tables,
            dropped,
            span_sources,
        } = Programs::load(plan)?;
        let perf_events = PerfEvents::start(timer.zip(plan.period.map(u64::from)))?;
        let cgroup = match &plan.scope {
            Scope::Cgroup { paths, .. } => Some(paths.clone()),
            _ => None,
        };
        let is_whole_host = matches!(plan.scope, Scope::Host);
        let kernel = LiveKernel {
            perf_events,
            programs,
            counters,
            probes,
            target_pids,
            cgroup,
            is_whole_host,
        };
        Ok(Self {
            records: RingBuffer(records),
            kernel,
            tables,
            runtime_tables,
            dropped,
            span_sources,
        })
    }
}

impl Records for RingBuffer {
    fn next(&mut self) -> Option<impl Deref<Target = [u8]>> {
        self.0.next()
    }
}

impl LiveKernel {
    /// Sleeps until the kernel needs us or `wakeup` is readable. Returns whether a CPU has gone.
    pub fn wait(
        &self,
        records: &RingBuffer,
        wakeup: BorrowedFd,
        timeout: Duration,
        wakes_for_reports: bool,
    ) -> bool {
        let reports = self.perf_events.descriptors().take_while(|_| wakes_for_reports);
        let sources = [wakeup, records.0.as_fd()].into_iter().chain(reports);
        let mut sources: Vec<_> =
            sources.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        let _ = poll(&mut sources, Timespec::try_from(timeout).ok().as_ref());
        if !sources[0].revents().is_empty() {
            let _ = rustix::io::read(wakeup, &mut [0; 8]);
        }
        sources.iter().any(|source| source.revents().contains(PollFlags::HUP))
    }

    pub fn stop_timers(&mut self) {
        self.perf_events.stop_timers();
    }

    pub fn uprobes(&self) -> Uprobes {
        self.probes.uprobes.clone()
    }

    pub fn uprobe_hits(&self) -> Result<u64> {
        self.counters.uprobe_hits()
    }

    /// False for all members of a cgroup, of which only [`Kernel::targets`] tells.
    pub fn is_known_target(&self, pid: u32) -> bool {
        self.is_whole_host || self.target_pids.contains(pid)
    }

    /// Reads again whether the administrator allows the names of the kernel's functions.
    pub fn refresh_name_policy(&mut self) {
        self.programs.kernel_names.refresh();
    }

    /// Kernel memory of the maps that are not mapped into us.
    pub fn unmapped_map_bytes(&self) -> u64 {
        self.programs.unmapped_bytes
    }

    /// How many instructions the verifier went through, for each program that is loaded.
    pub fn verified_instructions(&self) -> Vec<(String, u32)> {
        self.programs.verified_instructions()
    }
}

impl Kernel for LiveKernel {
    type ThreadMemory = LiveMemory;

    fn now(&self) -> u64 {
        clock::now()
    }

    fn read_changes(&mut self, visit: impl FnMut(u64, Change)) {
        self.perf_events.drain(visit);
    }

    fn follow_hotplug(&mut self) -> Result<bool> {
        let has_new_cpu = self.perf_events.follow_hotplug(&self.counters.last_ticks()?)?;
        if has_new_cpu {
            self.probes.cpu_counters.iter_mut().try_for_each(|counter| counter.open())?;
        }
        Ok(has_new_cpu)
    }

    fn list_off_cpu(&mut self) -> Result<Vec<u64>> {
        // The iterator cannot ask which cgroup a thread is in.
        let members = self.cgroup.as_deref().map(members_of_cgroup).unwrap_or_default();
        members.iter().for_each(|&pid| self.target_pids.set(pid, true));
        let listed = self.programs.list_off_cpu();
        members.iter().for_each(|&pid| self.target_pids.set(pid, false));
        listed
    }

    fn thread_memory(&self, tid: u32) -> Option<LiveMemory> {
        LiveMemory::of_thread(tid).ok()
    }

    fn take_lost(&mut self) -> Result<Vec<LostSamples>> {
        self.counters.take_lost()
    }

    fn take_untimed_waits(&mut self) -> Result<u64> {
        self.counters.take(counter::TOO_MANY_THREADS)
    }

    fn take_dropped_samples(&mut self) -> Result<u64> {
        self.counters.take(counter::DROPPED_SAMPLES)
    }

    fn load(&mut self, program: OnDemand) -> Result<()> {
        self.programs.load_on_demand(program)
    }

    fn function_name(&self, address: u64) -> Option<String> {
        self.programs.kernel_name(address)
    }

    fn targets(&self) -> Vec<u32> {
        match &self.cgroup {
            Some(cgroup) => members_of_cgroup(cgroup),
            None => {
                let all = procfs::process::all_processes().into_iter().flatten().flatten();
                all.map(|process| process.pid as u32)
                    .filter(|&pid| self.is_known_target(pid))
                    .collect()
            }
        }
    }

    fn anonymous_bytes(&self, pid: u32) -> Option<u64> {
        resident::anonymous_bytes(pid)
    }

    fn absent_pages(&self, pid: u32, addresses: impl Iterator<Item = u64>) -> Vec<u64> {
        resident::absent_pages(pid, addresses).unwrap_or_default()
    }
}
