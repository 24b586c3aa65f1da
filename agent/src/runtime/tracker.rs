//! Knows each process's runtime, keeps the kernel's tables, and gives each sample its chain.

use std::collections::BTreeMap;
use std::ffi::OsString;

use foldhash::HashMap;
use rootward_ebpf::record::Header;
use rootward_ebpf::runtime::Thread;
use rootward_ebpf::runtime::message::{ChainEnd, Entry};
use rootward_ebpf::runtime::tables::process_key;

use super::chain::{Chain, Instance};
use super::command::likely_run_by;
use super::detect::{Detector, incident_of};
use super::function::Functions;
use super::jvm::Jvms;
use super::live::LiveTarget;
use super::namer::Sample;
use super::pending_chains::{Message, PendingChains};
use super::publish::publish;
use super::{ByAddress, Runtime, RuntimeOptions, Selection};
use crate::clock::{MILLISECOND, SECOND};
use crate::limits::runtimes::MAX_RUNTIME_MAPPINGS;
use crate::process::{Mapping, Process};
use crate::sampler::RuntimeTables;
use crate::unwind::{Frame, JitEntry, JvmStack, Memory};

/// A process whose samples come without a chain is described anew, this often at most.
const REPUBLISH_NANOS: u64 = 100 * MILLISECOND;
/// An executable that is new to us may be about to load a runtime for this long.
const STARTING_NANOS: u64 = 50 * MILLISECOND;
/// What is known of a process is dropped once it has gone unsampled for this long.
const IDLE_NANOS: u64 = 30 * SECOND;
/// A generation of functions ends this long after a process has gone, so that its own are forgotten.
const GENERATION_NANOS: u64 = 60 * SECOND;

pub struct Runtimes {
    options: RuntimeOptions,
    tables: RuntimeTables,
    detector: Detector,
    processes: HashMap<u32, Known>,
    functions: Functions,
    generation_ends: Option<u64>,
    pending_chains: PendingChains,
    jvms: Jvms,
    /// What the kernel's cache is to the kernel's walks.
    live_cache: HashMap<u64, u64>,
    /// The runtimes that a process has needed, and those of them whose programs are yet to be loaded.
    needed: Selection,
    unloaded: Vec<Runtime>,
    watches_until: u64,
    incidents: BTreeMap<&'static str, u64>,
}

struct Known {
    generation: u64,
    /// With the mapping of its code.
    instance: Option<(Instance, Mapping)>,
    /// When it was last described to the kernel with its pid.
    published_at: Option<u64>,
    seen_at: u64,
}

impl Runtimes {
    pub fn new(options: RuntimeOptions, tables: RuntimeTables) -> Self {
        let (detector, processes, functions, pending_chains, live_cache, unloaded, incidents) =
            Default::default();
        let (needed, watches_until) = (Selection::NONE, 0);
        Self {
            options,
            tables,
            detector,
            processes,
            functions,
            generation_ends: None,
            pending_chains,
            jvms: Jvms::default(),
            live_cache,
            needed,
            unloaded,
            watches_until,
            incidents,
        }
    }

    /// A runtime whose kernel programs must be loaded now.
    pub fn take_unloaded(&mut self) -> Option<Runtime> {
        self.unloaded.pop()
    }

    pub fn expect_command(&mut self, words: &[OsString]) {
        likely_run_by(words, self.options.selection).into_iter().for_each(|it| self.need(it));
    }

    fn need(&mut self, runtime: Runtime) {
        if !self.needed.has(runtime) {
            self.needed = self.needed.with(runtime);
            self.unloaded.push(runtime);
        }
    }

    /// Its processes get native frames only.
    pub fn give_up(&mut self, runtime: Runtime) {
        self.options.selection = self.options.selection.without(runtime);
        self.detector = Detector::default();
        self.processes.clear();
        *self.incidents.entry("the kernel refused a runtime's program").or_default() += 1;
    }

    /// Whether new mappings should be looked for at short intervals.
    pub fn is_watching(&self, now: u64) -> bool {
        now < self.watches_until
    }

    pub fn take_incidents(&mut self) -> BTreeMap<&'static str, u64> {
        std::mem::take(&mut self.incidents)
    }

    pub fn sweep(&mut self, now: u64, closed_modules: &[u64], is_alive: impl Fn(u32) -> bool) {
        self.detector.forget(closed_modules);
        if self.detector.resumes() {
            self.processes.retain(|_, known| known.instance.is_some());
        }
        self.pending_chains.forget_before(now.saturating_sub(SECOND));
        self.processes.retain(|&pid, known| {
            let is_kept = now < known.seen_at + IDLE_NANOS && is_alive(pid);
            if !is_kept && known.instance.is_some() {
                self.generation_ends.get_or_insert(now + GENERATION_NANOS);
            }
            is_kept
        });
        if self.generation_ends.is_some_and(|end| now > end) {
            self.age_functions();
        }
        self.jvms.retain(|pid| self.processes.contains_key(&pid));
    }

    /// False if the bytes are no message, and so a record.
    pub fn receive(&mut self, bytes: &[u8]) -> bool {
        match Message::parse(bytes) {
            Some(Message::Chain(part, entries)) => self.pending_chains.add(part, entries),
            Some(Message::Definition(runtime, definition, bytes)) => {
                self.functions.define(runtime, definition, bytes);
                self.age_functions_if_full();
            }
            None => return false,
        }
        true
    }

    fn age_functions_if_full(&mut self) {
        if self.functions.is_full() {
            self.age_functions();
        }
    }

    fn age_functions(&mut self) {
        self.functions.age();
        self.tables.clear_cache();
        self.live_cache.clear();
        self.generation_ends = None;
    }

    /// `process` has just mapped code at `address`.
    pub fn note_mapping(&mut self, process: &Process, address: u64, time: u64) {
        let Some(mapping) = process.mappings.find(address) else { return };
        let is_executable = process.executable().is_some_and(|it| it.id == mapping.module.id);
        if is_executable && !self.detector.has_seen(&mapping.module) {
            self.watches_until = time + STARTING_NANOS;
        }
        if self.detector.detect(&mapping.module, self.options.selection).is_some() {
            self.processes.remove(&process.pid);
            self.look_at(process, time);
        }
    }

    /// Finds the process's runtime, if that has not been done.
    pub fn look_at(&mut self, process: &Process, time: u64) {
        let known = self.processes.get_mut(&process.pid);
        if let Some(known) = known.filter(|known| known.generation == process.generation) {
            return known.seen_at = time;
        }
        let instance = self.find_instance(process);
        if let Some((instance, mapping)) = &instance {
            if instance.runtime.has_walker() {
                publish(&mut self.tables, process, &mapping.module, instance);
            }
            self.need(instance.runtime);
        }
        let known =
            Known { generation: process.generation, instance, published_at: None, seen_at: time };
        self.processes.insert(process.pid, known);
    }

    fn find_instance(&mut self, process: &Process) -> Option<(Instance, Mapping)> {
        let detected = process.mappings.iter().filter_map(|mapping| {
            Some((self.detector.detect(&mapping.module, self.options.selection)?.clone(), mapping))
        });
        detected.take(MAX_RUNTIME_MAPPINGS).find_map(|(found, mapping)| {
            let (runtime, build) =
                found.map_err(|incident| *self.incidents.entry(incident).or_default() += 1).ok()?;
            let bias = mapping.module.bias(mapping).filter(|_| !is_second(mapping, process))?;
            let root = ByAddress(process.root().clone());
            let keeps_interpreter_frames = self.options.keeps_interpreter_frames;
            Some((
                Instance { runtime, build, bias, root, keeps_interpreter_frames },
                mapping.clone(),
            ))
        })
    }

    /// The chain that the kernel sent for a sample. None if the process has no runtime.
    pub fn chain_of(
        &mut self,
        sample: &Header,
        process: &Process,
        native: &[Frame],
        memory: &mut dyn Memory,
    ) -> Option<Chain> {
        self.look_at(process, sample.time);
        let received = self.pending_chains.take(sample);
        let known = self.processes.get_mut(&process.pid)?;
        let (instance, mapping) =
            known.instance.as_ref().filter(|(it, _)| it.runtime.has_walker())?;
        if let Some(chain) = received.filter(|chain| chain.runtime == instance.runtime.number()) {
            let sample = Sample { process, module: &mapping.module, native, memory };
            let chain = name(instance, &chain.entries, chain.end, &mut self.functions, sample);
            // Naming reads scripts and source maps, which take far more than their definitions.
            self.age_functions_if_full();
            return Some(chain);
        }
        if known.published_at.is_none_or(|time| time + REPUBLISH_NANOS < sample.time) {
            known.published_at = Some(sample.time);
            publish(&mut self.tables, process, &mapping.module, instance);
        }
        Some(Chain::unread(instance.clone()))
    }

    /// What the native walk of a sample needs, if its process is a JVM.
    pub fn jvm_stack(
        &mut self,
        sample: &Header,
        process: &Process,
        memory: &mut dyn Memory,
    ) -> Option<JvmStack> {
        self.look_at(process, sample.time);
        let found = self.processes.get(&process.pid)?.instance.as_ref();
        let found = found.filter(|(instance, _)| !instance.runtime.has_walker())?;
        self.jvms.stack((sample, process), found, memory).unwrap_or_else(|version| {
            *self.incidents.entry(incident_of(found.0.runtime, version)).or_default() += 1;
            None
        })
    }

    /// For a process that has been looked at, if its interpreter has a compiler.
    pub fn jit_entry(&self, pid: u32) -> Option<&dyn JitEntry> {
        let (instance, _) = self.processes.get(&pid)?.instance.as_ref()?;
        instance.build.roles.generated.map(|_| instance as _)
    }

    /// The chain of a sample that has been walked with [`Self::jvm_stack`].
    pub fn jvm_chain(
        &mut self,
        process: &Process,
        walked: (&mut [Frame], Option<JvmStack>),
        memory: &mut dyn Memory,
    ) -> Option<Chain> {
        let (instance, _) = self.processes.get(&process.pid)?.instance.as_ref()?;
        (!instance.runtime.has_walker())
            .then(|| self.jvms.chain((process, instance), walked, memory))?
    }

    /// The chain of a thread that is off the CPU.
    pub fn read_chain(
        &mut self,
        thread: &Header,
        process: &Process,
        native: &[Frame],
        memory: &mut dyn Memory,
    ) -> Option<Chain> {
        self.look_at(process, thread.time);
        self.age_functions_if_full();
        let (instance, mapping) = self.processes.get(&process.pid)?.instance.as_ref()?;
        let walker = instance.runtime.spec().walker.as_ref()?;
        let process_key = process_key(thread.pid, &thread.image);
        let thread = Thread {
            bias: instance.bias,
            pointer: thread.thread_pointer,
            process_key,
            function_seed: process_key,
            registers: thread.stack.registers,
        };
        let mut target =
            LiveTarget::new(instance.runtime, memory, &mut self.functions, &mut self.live_cache);
        let end = (walker.walk)(&instance.build.layout, &thread, &mut target);
        let entries = target.entries;
        let sample = Sample { process, module: &mapping.module, native, memory };
        Some(name(instance, &entries, end, &mut self.functions, sample))
    }
}

/// V8 maps its builtins a second time, near the code that it generates.
fn is_second(mapping: &Mapping, process: &Process) -> bool {
    process.mappings.iter().any(|larger| {
        larger.module.id == mapping.module.id
            && larger.offset < mapping.offset
            && larger.file_offset(larger.end).0 >= mapping.file_offset(mapping.end).0
            && larger.start.wrapping_sub(larger.offset)
                != mapping.start.wrapping_sub(mapping.offset)
    })
}

fn name(
    instance: &Instance,
    entries: &[Entry],
    end: ChainEnd,
    functions: &mut Functions,
    sample: Sample,
) -> Chain {
    match functions.namer(instance.runtime) {
        Some(namer) => namer.chain(instance, entries, end, sample),
        None => Chain::new(instance.clone(), entries, end, functions),
    }
}
