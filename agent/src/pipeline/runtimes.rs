//! Where the frames of runtimes enter the pipeline.

use std::collections::BTreeMap;

use rootward_ebpf::record::Header;

use super::labels::ThreadContext;
use super::options::Target;
use super::unwinder::{UserStack, has_user_stack, load_jit_walker};
use crate::arch::syscall;
use crate::clock;
use crate::process::{Change, ProcessTable, descendants, members_of_cgroup};
use crate::runtime::{RuntimeOptions, Runtimes};
use crate::sampler::{Kernel, RuntimeTables};
use crate::unwind::{JitEntry, JvmStack, Memory, PageCache};

/// It does nothing unless the kernel reads such frames.
#[derive(Default)]
pub struct RuntimeFrames(Option<Runtimes>);

impl RuntimeFrames {
    pub fn new(options: RuntimeOptions, tables: Option<RuntimeTables>) -> Self {
        Self(tables.map(|tables| Runtimes::new(options, tables)))
    }

    /// Gets ready for what is known of the target, before it is sampled.
    pub fn prepare(
        &mut self,
        target: &Target,
        processes: &mut ProcessTable,
        kernel: &mut impl Kernel,
    ) {
        let Some(runtimes) = &mut self.0 else { return };
        let pids = match target {
            Target::Command(words) => {
                runtimes.expect_command(words);
                Vec::new()
            }
            Target::Processes(pids) => descendants(pids),
            Target::Cgroup(paths) => members_of_cgroup(paths),
            Target::Host => Vec::new(),
        };
        for pid in pids {
            runtimes.look_at(processes.target_at(pid, u64::MAX, None), clock::now());
        }
        self.load_programs(kernel);
    }

    pub fn load_programs(&mut self, kernel: &mut impl Kernel) {
        let Some(runtimes) = &mut self.0 else { return };
        while let Some(runtime) = runtimes.take_unloaded() {
            if runtime.needs_jit_walker() {
                load_jit_walker(kernel);
            }
            if let Some(Err(error)) = runtime.walker().map(|walker| kernel.load(walker)) {
                tracing::warn!("no frames for {}: {error:#}", runtime.name());
                runtimes.give_up(runtime);
            }
        }
    }

    /// False if the bytes are a record, and no message of a runtime's walker.
    pub fn receive(&mut self, bytes: &[u8]) -> bool {
        self.0.as_mut().is_some_and(|runtimes| runtimes.receive(bytes))
    }

    pub fn is_watching(&self, now: u64) -> bool {
        self.0.as_ref().is_some_and(|runtimes| runtimes.is_watching(now))
    }

    /// The process and the address.
    pub fn mapped_by(change: &Change) -> Option<(u32, u64)> {
        match change {
            Change::Map { pid, file, .. } if file.inode != 0 => Some((*pid, file.start)),
            _ => None,
        }
    }

    pub fn note_mapping(
        &mut self,
        mapped: Option<(u32, u64)>,
        time: u64,
        processes: &ProcessTable,
    ) {
        if let Some((runtimes, (pid, address))) = self.0.as_mut().zip(mapped)
            && let Some(process) = processes.get(pid)
        {
            runtimes.note_mapping(process, address, time);
        }
    }

    pub fn sweep(&mut self, now: u64, closed_modules: &[u64], processes: &ProcessTable) {
        if let Some(runtimes) = &mut self.0 {
            runtimes.sweep(now, closed_modules, |pid| processes.get(pid).is_some());
        }
    }

    pub fn take_incidents(&mut self) -> BTreeMap<&'static str, u64> {
        self.0.as_mut().map(Runtimes::take_incidents).unwrap_or_default()
    }

    /// Runs `unwind`, with what it needs for a runtime's generated code, and names a JVM's frames.
    pub fn unwind(
        &mut self,
        sample: &Header,
        processes: &mut ProcessTable,
        live: impl Memory,
        unwind: impl FnOnce(
            &mut dyn Memory,
            &mut ProcessTable,
            Option<&mut JvmStack>,
            Option<&dyn JitEntry>,
        ) -> UserStack,
    ) -> UserStack {
        let live = &mut PageCache::new(live);
        let Some(runtimes) = self.0.as_mut().filter(|_| has_user_stack(sample)) else {
            return unwind(live, processes, None, None);
        };
        let process = processes.target_at(sample.pid, sample.time, Some(sample.image));
        let mut jvm = runtimes.jvm_stack(sample, process, live);
        live.files = jvm.as_ref().map(|jvm| jvm.files.clone());
        let mut stack = unwind(live, processes, jvm.as_mut(), runtimes.jit_entry(sample.pid));
        let process = processes.target_at(sample.pid, sample.time, None);
        stack.chain = runtimes.jvm_chain(process, (&mut stack.frames, jvm), live);
        stack
    }

    pub fn add_sent_chain(
        &mut self,
        stack: &mut UserStack,
        sample: &Header,
        processes: &mut ProcessTable,
        live: &mut dyn Memory,
    ) {
        if let Some(runtimes) = self.0.as_mut().filter(|_| stack.lacks_chain()) {
            let process = processes.target_at(sample.pid, sample.time, None);
            stack.chain = runtimes.chain_of(sample, process, &stack.frames, live);
        }
    }

    /// For a thread that is off the CPU.
    pub fn read_chain(
        &mut self,
        stack: &mut UserStack,
        thread: &Header,
        processes: &mut ProcessTable,
        memory: &mut impl Memory,
    ) {
        if let Some(runtimes) = self.0.as_mut().filter(|_| stack.lacks_chain()) {
            let process = processes.target_at(thread.pid, thread.time, None);
            stack.chain = runtimes.read_chain(thread, process, &stack.frames, memory);
        }
    }

    /// Sets the label `runtime`, and tells a wait for the runtime's global lock from other locks.
    pub fn label(thread: &mut ThreadContext, stack: Option<&UserStack>, header: &Header) {
        let Some(UserStack { frames, chain: Some(chain), .. }) = stack else { return };
        thread.runtime = Some(chain.runtime());
        if let Some(wait) =
            thread.wait.as_mut().filter(|it| it.syscall.is_some_and(syscall::is_futex))
        {
            wait.kind = chain.awaited_lock(header.syscall_argument, frames).unwrap_or(wait.kind);
        }
    }
}
