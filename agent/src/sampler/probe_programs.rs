//! Loading the programs of the memory events and of counted events, where those are asked for.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use aya::Ebpf;
use aya::programs::{PerfEvent, Program, UProbe};
use perf_event_open_sys::bindings::PERF_COUNT_SW_PAGE_FAULTS_MIN;
use rootward_ebpf::probe::{ANY_SYSCALL, MAX_COUNTERS, NOTE_SLOTS, ProbeSettings, SCRATCH_PER_CPU};

use super::btf::KernelTypes;
use super::cpu_counters::CpuCounter;
use super::object::{load_tracepoint, program};
use super::uprobes::{Handler, Uprobes};
use crate::arch::syscall::Syscall;
use crate::profile::counted::{CountedEvent, Hook};

/// A hook comes after those that finish what it begins.
const RESIDENT_HOOKS: [(&str, &str); 5] = [
    ("on_syscall_exit", "sys_exit"),
    ("on_resident_change", "rss_stat"),
    ("on_page_alloc", "mm_page_alloc"),
    ("on_user_fault", "page_fault_user"),
    ("on_kernel_fault", "page_fault_kernel"),
];

#[derive(Default)]
pub struct ProbePlan {
    pub follows_pages: bool,
    pub follows_blocks: bool,
    /// Whether uprobes may go on allocators.
    pub probes_allocators: bool,
    pub counted: Vec<CountedEvent>,
    pub frequency: u32,
}

#[derive(Default)]
pub struct ProbePrograms {
    pub cpu_counters: Vec<CpuCounter>,
    pub uprobes: Uprobes,
}

impl ProbePlan {
    fn follows_memory(&self) -> bool {
        self.follows_pages || self.follows_blocks
    }

    pub(super) fn scratch_per_cpu(&self) -> u32 {
        if self.follows_memory() || !self.counted.is_empty() { SCRATCH_PER_CPU } else { 0 }
    }

    pub(super) fn note_slots(&self) -> u32 {
        if self.follows_memory() { NOTE_SLOTS } else { 1 }
    }

    /// Fails if the kernel lacks a tracepoint that is asked for.
    pub(super) fn settings(
        &self,
        types: &KernelTypes,
        first_scratch: u32,
    ) -> Result<ProbeSettings> {
        let mut syscalls = [ANY_SYSCALL; MAX_COUNTERS];
        for (event, syscall) in self.counted.iter().zip(&mut syscalls) {
            if let Hook::Tracepoint { group, name } = &event.hook {
                let raw;
                (raw, *syscall) = raw_tracepoint(group, name)?;
                ensure!(types.has_tracepoint(raw), "this kernel has no tracepoint {group}:{name}");
            }
        }
        let offsets = self.follows_memory().then(|| types.memory_offsets()).transpose()?;
        let (count_burst, offsets) = ((self.frequency / 10).max(8), offsets.unwrap_or_default());
        Ok(ProbeSettings { first_scratch, count_burst, syscalls, offsets })
    }
}

/// With the system call that it is narrowed to. Only tracefs has a tracepoint for each of those.
fn raw_tracepoint<'a>(group: &str, name: &'a str) -> Result<(&'a str, u32)> {
    let call = |raw| Some((raw, name.strip_prefix(raw)?.strip_prefix('_')?));
    let Some((raw, call)) = call("sys_enter").or(call("sys_exit")).filter(|_| group == "syscalls")
    else {
        return Ok((name, ANY_SYSCALL));
    };
    // The tracepoints have the kernel's inner names, such as `newfstat`.
    let known = call.parse::<Syscall>().or_else(|()| call.trim_start_matches("new").parse());
    Ok((raw, known.map_err(|()| anyhow!("there is no system call {call}"))?.id() as u32))
}

pub fn load(ebpf: &mut Ebpf, plan: &ProbePlan, settings: &ProbeSettings) -> Result<ProbePrograms> {
    let (mut cpu_counters, mut handlers) = (Vec::new(), Vec::new());
    if plan.follows_memory() {
        attach(ebpf, "on_exit", "sched_process_exit")?;
    }
    if plan.follows_pages {
        if settings.offsets.task_anonymous_pages != 0 {
            let (program, faults) =
                (load_once(ebpf, "on_fault_handled")?, PERF_COUNT_SW_PAGE_FAULTS_MIN);
            cpu_counters.push(CpuCounter::start("minor-faults", (faults, None), program, 0)?);
        }
        RESIDENT_HOOKS.iter().try_for_each(|(name, tracepoint)| attach(ebpf, name, tracepoint))?;
    }
    if plan.follows_blocks {
        handlers.extend([Handler::SampledAlloc, Handler::SampledFree]);
    }
    if plan.probes_allocators {
        handlers.extend([Handler::AllocatorCall, Handler::AllocatorReturn, Handler::Trial]);
    }
    for (slot, event) in plan.counted.iter().enumerate() {
        match &event.hook {
            &Hook::Counter { is_hardware, config } => {
                let counter = (config, is_hardware.then_some(plan.frequency));
                let program = load_once(ebpf, "on_counter")?;
                cpu_counters.push(CpuCounter::start(&event.word, counter, program, slot as u64)?);
            }
            Hook::Tracepoint { group, name } => {
                attach(ebpf, &format!("on_tracepoint_{slot}"), raw_tracepoint(group, name)?.0)?
            }
            Hook::Uprobe { .. } | Hook::Usdt { .. } => {
                handlers.extend([Handler::Count, Handler::Trial])
            }
        }
    }
    let handlers = handlers.into_iter().map(|it| Ok((it, load_once(ebpf, program_of(it))?)));
    Ok(ProbePrograms { cpu_counters, uprobes: Uprobes(Arc::new(handlers.collect::<Result<_>>()?)) })
}

fn program_of(handler: Handler) -> &'static str {
    match handler {
        Handler::SampledAlloc => "on_sampled_alloc",
        Handler::SampledFree => "on_sampled_free",
        Handler::AllocatorCall => "on_allocator_call",
        Handler::AllocatorReturn => "on_allocator_return",
        Handler::Count => "on_uprobe",
        Handler::Trial => "on_trial_uprobe",
    }
}

fn attach(ebpf: &mut Ebpf, name: &str, tracepoint: &str) -> Result<()> {
    let attached = load_tracepoint(ebpf, name)?.attach(tracepoint);
    attached.map(drop).with_context(|| format!("cannot attach to the tracepoint {tracepoint}"))
}

/// For a program of perf events or of uprobes.
fn load_once(ebpf: &mut Ebpf, name: &str) -> Result<OwnedFd> {
    let program = program(ebpf, name)?;
    match &mut *program {
        loaded if loaded.fd().is_ok() => {}
        Program::UProbe(probe) => UProbe::load(probe)?,
        other => <&mut PerfEvent>::try_from(other)?.load()?,
    }
    Ok(program.fd()?.as_fd().try_clone_to_owned()?)
}
