//! Following which processes publish their spans, and telling the kernel where.

use std::time::Instant;

use foldhash::{HashMap, HashSet};

use rootward_ebpf::record::Header;
use rootward_ebpf::span::{SpanIds, SpanSource, UserMemory};

use super::{Span, go, thread_context};
use crate::budget::{TimeBudget, thread_time};
use crate::limits::sampling::{MAX_SPAN_SEARCH_TIME, SPAN_SEARCH_TIME_SHARE};
use crate::process::{Change, Mapping, Module, Process, ProcessTable};
use crate::sampler::PidMap;
use crate::unwind::Memory;

/// It does nothing unless the kernel can read spans.
pub struct Traces {
    kernel: Option<PidMap<SpanSource>>,
    /// Also by whether the module is the executable. Slots are addresses in the file.
    by_module: HashMap<(u64, bool), Option<SpanSource>>,
    /// The executables whose whole symbol table has been searched.
    searched: HashSet<u64>,
    /// The processes that have been looked at.
    by_pid: HashMap<u32, Option<SpanSource>>,
    last_serial: u32,
    search_time: TimeBudget,
    /// Processes and binaries that there was no room or no time for.
    skipped: u64,
}

impl Traces {
    pub fn new(kernel: Option<PidMap<SpanSource>>) -> Self {
        Self {
            kernel,
            by_module: HashMap::default(),
            searched: HashSet::default(),
            by_pid: HashMap::default(),
            last_serial: 0,
            search_time: TimeBudget::refilling(MAX_SPAN_SEARCH_TIME, SPAN_SEARCH_TIME_SHARE),
            skipped: 0,
        }
    }

    /// Whether a process has needed the kernel's reader.
    pub fn needs_reader(&self) -> bool {
        self.last_serial != 0
    }

    /// Before the processes get `change`.
    pub fn apply(&mut self, change: &Change) {
        match *change {
            Change::Exec { pid, .. } => self.forget(pid),
            Change::Fork { parent, child } => {
                self.forget(child);
                self.source_of(parent).into_iter().for_each(|source| self.publish(child, source));
            }
            Change::Lost => self.retain(|_| false),
            _ => {}
        }
    }

    /// After they got it.
    pub fn note_mapping(&mut self, (pid, address): (u32, u64), processes: &ProcessTable) {
        if let Some(process) = processes.get(pid).filter(|_| self.kernel.is_some())
            && let Some(mapping) = process.mappings.find(address)
            && self.in_module(&mapping.module, process).is_some()
        {
            self.search(process);
        }
    }

    /// For each sample, and for a process that is known to be a target.
    pub fn look_at(&mut self, process: &Process) {
        if self.kernel.is_none() || process.is_superseded {
            return;
        }
        // A program that was linked without exporting the variable still has it in its symbol table.
        if process.has_otel_context()
            && self.source_of(process.pid).is_none()
            && let Some(executable) = process.executable()
        {
            if self.searched.insert(executable.id) {
                let binary = executable.binary();
                let found = self.timed(|| thread_context::source(binary?, true));
                self.by_module.extend(found.map(|it| ((executable.id, true), Some(it))));
            }
            if self.in_module(executable, process).is_some() {
                self.by_pid.remove(&process.pid);
            }
        }
        if !self.by_pid.contains_key(&process.pid) {
            self.search(process);
        }
    }

    fn search(&mut self, process: &Process) {
        let is_executable =
            |it: &&Mapping| process.executable().is_some_and(|exe| exe.id == it.module.id);
        // The executable's variable takes the place of those of its libraries.
        let executable = process.mappings.iter().find(is_executable);
        let found = executable.into_iter().chain(process.mappings.iter()).find_map(|mapping| {
            let mut source = self.in_module(&mapping.module, process)?;
            source.variable.slot = source.variable.slot.wrapping_add(mapping.module.bias(mapping)?);
            source.variable.dtv_entry_bytes = if has_musl(process) { 8 } else { 16 };
            Some(source)
        });
        let known = self.source_of(process.pid).map(|source| SpanSource { serial: 0, ..source });
        match found {
            Some(source) if found != known => self.publish(process.pid, source),
            _ => drop(self.by_pid.entry(process.pid).or_default()),
        }
    }

    fn in_module(&mut self, module: &Module, process: &Process) -> Option<SpanSource> {
        let binary = module.binary()?;
        let is_executable = process.executable().is_some_and(|it| it.id == module.id);
        if let Some(&known) = self.by_module.get(&(module.id, is_executable)) {
            return known;
        }
        let in_go = binary.is_go().then(|| self.timed(|| go::source(binary))).flatten();
        let found = in_go.or_else(|| {
            thread_context::is_exported(binary).then_some(())?;
            self.timed(|| thread_context::source(binary, is_executable))
        });
        self.by_module.insert((module.id, is_executable), found);
        found
    }

    fn timed(&mut self, search: impl FnOnce() -> Option<SpanSource>) -> Option<SpanSource> {
        let (now, start) = (Instant::now(), thread_time());
        if self.search_time.is_exhausted(now) {
            self.skipped += 1;
            return None;
        }
        let found = search();
        self.search_time.charge(thread_time() - start, now);
        found
    }

    fn publish(&mut self, pid: u32, source: SpanSource) {
        self.last_serial = self.last_serial.checked_add(1).unwrap_or(1);
        let source = SpanSource { serial: self.last_serial, ..source };
        let is_taken = self.kernel.as_mut().is_some_and(|kernel| kernel.insert(pid, source));
        self.skipped += u64::from(!is_taken);
        self.by_pid.insert(pid, Some(source));
    }

    fn source_of(&self, pid: u32) -> Option<SpanSource> {
        *self.by_pid.get(&pid)?
    }

    fn forget(&mut self, pid: u32) {
        if let Some((_, kernel)) = self.by_pid.remove(&pid).flatten().zip(self.kernel.as_mut()) {
            kernel.remove(pid);
        }
    }

    fn retain(&mut self, keep: impl Fn(u32) -> bool) {
        let gone: Vec<_> = self.by_pid.keys().copied().filter(|&pid| !keep(pid)).collect();
        gone.into_iter().for_each(|pid| self.forget(pid));
    }

    pub fn sweep(&mut self, closed_modules: &[u64], processes: &ProcessTable) {
        self.retain(|pid| processes.get(pid).is_some());
        for &module in closed_modules {
            self.searched.remove(&module);
            self.by_module.remove(&(module, false));
            self.by_module.remove(&(module, true));
        }
    }

    pub fn take_skipped(&mut self) -> u64 {
        std::mem::take(&mut self.skipped)
    }

    pub fn span_of(&self, sample: &Header) -> Option<Span> {
        let source = (sample.span.serial != 0).then(|| self.source_of(sample.pid))??;
        Span::new(&sample.span, &source)
    }

    /// What the kernel would have read, for a thread that is off the CPU.
    pub fn read_ids(&self, thread: &Header, memory: &mut impl Memory) -> SpanIds {
        let mut ids = SpanIds::default();
        if let Some(source) = self.source_of(thread.pid) {
            source.read(thread.thread_pointer, &mut ResidentMemory(memory), &mut ids);
        }
        ids
    }
}

fn has_musl(process: &Process) -> bool {
    process.mappings.iter().any(|mapping| {
        let path = mapping.module.path.to_string_lossy();
        path.contains("/ld-musl-")
            || path.ends_with("musl/libc.so")
            || path.ends_with("musl/lib/libc.so")
    })
}

struct ResidentMemory<'a, M>(&'a mut M);

impl<M: Memory> UserMemory for ResidentMemory<'_, M> {
    fn read<const N: usize>(
        &mut self,
        address: u64,
        into: &mut [u64; N],
        bytes: u64,
    ) -> Option<()> {
        let into = &mut bytemuck::bytes_of_mut(into)[..(bytes as usize).min(8 * N)];
        self.0.fill(address, into).then_some(())
    }
}
