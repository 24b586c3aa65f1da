//! Keeps probes on the targets as they start and load libraries, and chooses each one's source of `alloc`.

mod go_heap;
mod guarded;
mod points;

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use anyhow::{Context, Result};
use foldhash::{HashMap, HashSet};

use self::go_heap::{GoHeap, GoProgram};
use self::guarded::{Allowance, GuardedProbes};
use super::options::{Options, Target};
use super::processor::SampleProcessor;
use crate::binary::{Binary, GoTable};
use crate::budget::thread_time;
use crate::clock::{MILLISECOND, SECOND};
use crate::preload;
use crate::process::{Mapping, Module};
use crate::profile::Event;
use crate::sampler::{Kernel, LiveKernel, PerfLink, Uprobe, Uprobes};

/// How often the cost of uprobes is checked, and at most how often Go's heaps are read.
const CHECK_NANOS: u64 = 25 * MILLISECOND;

type FileKey = (u64, u64);

/// What a mapped file offers for `alloc`.
#[derive(Default)]
struct Sources {
    module: Weak<Module>,
    has_points: bool,
    links: Vec<PerfLink>,
    /// Looked up when a process first needs it.
    allocator: Option<Vec<Uprobe>>,
    go: Option<Arc<GoProgram>>,
}

pub struct Probes {
    options: Options,
    uprobes: Uprobes,
    guarded: GuardedProbes,
    /// The file and the uprobes of each counted event that has them, with its slot.
    counted: Vec<(usize, Binary, Vec<Uprobe>)>,
    /// Those that are on a file for all processes, for as long as we run.
    lasting: Vec<PerfLink>,
    /// What a command is started with.
    library: Option<(PathBuf, FileKey)>,
    by_module: HashMap<u64, Sources>,
    examined: HashSet<u32>,
    go_heaps: HashMap<u32, GoHeap>,
    /// Whether any process has had a source of `alloc`.
    has_source: bool,
    listed_at: Option<u64>,
    go_read_at: u64,
    go_due_at: u64,
}

fn key_of(binary: &Binary) -> FileKey {
    binary.metadata().map_or((0, 0), |file| (file.dev(), file.ino()))
}

impl Probes {
    /// None if no event needs them. Fails if an event's place does not exist.
    pub fn start(options: &Options, kernel: &LiveKernel) -> Result<Option<Self>> {
        let mut counted = Vec::new();
        for (slot, event) in options.counted.iter().enumerate() {
            let found = points::of_counted(&event.hook, slot as u64)?;
            counted.extend(found.map(|(file, probes)| (slot, file, probes)));
        }
        if counted.is_empty() && !options.has(Event::Alloc) {
            return Ok(None);
        }
        let (uprobes, now) = (kernel.uprobes(), kernel.now());
        let guarded =
            GuardedProbes::new(uprobes.clone(), Allowance::new(options.max_overhead.0, now));
        let (lasting, by_module, examined, go_heaps) = Default::default();
        let mut probes = Self {
            options: options.clone(),
            uprobes,
            guarded,
            counted,
            lasting,
            library: None,
            by_module,
            examined,
            go_heaps,
            has_source: false,
            listed_at: None,
            go_read_at: now,
            go_due_at: now,
        };
        if options.has(Event::Alloc) && matches!(options.target, Target::Command(_)) {
            let path = preload::path()?;
            let library = Binary::open_on_host(&path)?;
            probes.lasting = probes.attach_to_points(&library, 0)?;
            probes.library = Some((path, key_of(&library)));
        }
        Ok(Some(probes))
    }

    pub fn library(&self) -> Option<&Path> {
        self.library.as_ref().map(|(path, _)| &**path)
    }

    /// For all processes, so that a child has them from its first instruction. They are seldom hit.
    fn attach_to_points(&self, file: &Binary, attachment: u64) -> Result<Vec<PerfLink>> {
        let (probes, path) = (points::of_sampled_blocks(file, attachment)?, file.descriptor_path());
        probes
            .iter()
            .filter_map(|probe| self.uprobes.attach(&path, probe, None).transpose())
            .collect()
    }

    /// Probes a command that is about to call exec, since it would not wait for us afterwards.
    pub fn prepare(&mut self, pid: u32, program: Option<&Path>) -> Result<()> {
        for (slot, file, probes) in &self.counted {
            self.guarded.attach(pid, (key_of(file), Some(*slot)), file, probes)?;
        }
        let program = program.and_then(|path| Binary::open_on_host(path).ok());
        match program.filter(|_| self.options.has(Event::Alloc)) {
            Some(file)
                if points::of_sampled_blocks(&file, 0).is_ok_and(|points| points.is_empty()) =>
            {
                self.guarded.attach(pid, (key_of(&file), None), &file, &points::of_allocator(&file))
            }
            _ => Ok(()),
        }
    }

    /// How soon [`Self::follow`] must be called again, in nanoseconds.
    pub fn timeout(&self) -> u64 {
        let reads_go = !self.go_heaps.is_empty() && self.options.keeps_exited;
        if self.guarded.is_attached() || reads_go { CHECK_NANOS } else { SECOND }
    }

    /// Only the first call fails. Later troubles become warnings.
    pub fn follow(&mut self, processor: &mut SampleProcessor, kernel: &LiveKernel) -> Result<()> {
        let (now, is_first) = (kernel.now(), self.listed_at.is_none());
        let mut due = processor.take_changed();
        due.retain(|&pid| self.examined.contains(&pid) || kernel.is_known_target(pid));
        if self.listed_at.is_none_or(|then| now >= then + SECOND) {
            self.listed_at = Some(now);
            let targets: HashSet<_> = kernel.targets().into_iter().collect();
            self.forget_all_but(&targets);
            due.extend(targets.difference(&self.examined));
        }
        for pid in due {
            if let Err(error) = self.examine(pid, processor, is_first) {
                anyhow::ensure!(!is_first || !self.options.names_processes(), error);
                processor.stats().warn(format!("{error:#}"));
            }
        }
        if self.guarded.is_attached()
            && let Some(percent) = self.guarded.check(kernel.uprobe_hits().unwrap_or(0), now)
        {
            processor.stop_probed_blocks(now);
            processor.stats().warn(self.advice_on_overhead(percent));
        }
        // Once a process has exited, its heap cannot be read.
        if self.options.keeps_exited && now >= self.go_due_at || is_first {
            self.read_go_heaps(processor, now);
        }
        Ok(())
    }

    pub fn close_window(&mut self, processor: &mut SampleProcessor, now: u64) {
        self.read_go_heaps(processor, now);
        if self.options.has(Event::Alloc) && !std::mem::replace(&mut self.has_source, true) {
            processor.stats().warn(
                "no process of the target has reported allocations. Start it with \
                 LD_PRELOAD=$(rootward preload-path), or use `--events memory`, which needs no restart"
                    .into(),
            );
        }
    }

    fn advice_on_overhead(&self, percent: f64) -> String {
        let cure = match self.options.has(Event::Alloc) {
            true => {
                "For `alloc` at little cost, link the program dynamically and start it with \
                     LD_PRELOAD=$(rootward preload-path). `--events memory` needs no restart. Or raise"
            }
            false => "Probe a place that is reached less often, or raise",
        };
        format!(
            "uprobes took {percent:.0}% of a CPU, and were detached. The profile has what they saw until \
             then. {cure} --max-overhead from {}",
            self.options.max_overhead
        )
    }

    fn forget_all_but(&mut self, targets: &HashSet<u32>) {
        self.examined.retain(|pid| targets.contains(pid));
        self.go_heaps.retain(|pid, _| targets.contains(pid));
        self.guarded.retain(|pid| targets.contains(&pid));
        let unmapped = self.by_module.extract_if(|_, sources| sources.module.strong_count() == 0);
        self.guarded.remove(unmapped.flat_map(|(_, sources)| sources.links).collect());
    }

    fn examine(&mut self, pid: u32, processor: &mut SampleProcessor, is_older: bool) -> Result<()> {
        // Our own probes would trap in the code that serves them.
        if processor.processes().is_awaited(pid) || pid == std::process::id() {
            return Ok(());
        }
        self.examined.insert(pid);
        let process = processor.processes().target_at(pid, u64::MAX, None);
        let (mut seen, executable) = (HashSet::default(), process.executable().map(|it| it.id));
        let mapped = process.mappings.iter().filter(|it| seen.insert(it.module.id));
        let files: Vec<_> = mapped.filter_map(|it| Some((it, it.module.binary()?))).collect();
        for (slot, file, probes) in &self.counted {
            let key = key_of(file);
            if files.iter().any(|(_, mapped)| key_of(mapped) == key) {
                self.guarded.attach(pid, (key, Some(*slot)), file, probes)?;
            }
        }
        if !self.options.has(Event::Alloc) {
            return Ok(());
        }
        let mut has_points = false;
        for (mapping, file) in &files {
            let sources = self.sources(&mapping.module, file);
            has_points |= sources.with_context(|| {
                format!("cannot follow the allocations in {}", file.path().display())
            })?;
        }
        self.has_source |= has_points;
        let is_go = |mapping: &Mapping| self.by_module[&mapping.module.id].go.is_some();
        let is_go = files.iter().any(|(mapping, _)| is_go(mapping));
        for (mapping, file) in files {
            let is_executable = Some(mapping.module.id) == executable;
            let sources = self.by_module.entry(mapping.module.id).or_default();
            if let Some(program) = sources.go.clone().filter(|_| is_executable) {
                self.add_go_heap(pid, program, (mapping, file), is_older);
            // An executable's own allocator comes before a preloaded library.
            } else if self.options.names_processes()
                && !is_go
                && !sources.has_points
                && (is_executable || !has_points)
            {
                let probes = sources.allocator.get_or_insert_with(|| points::of_allocator(file));
                self.has_source |= !probes.is_empty();
                if !probes.is_empty() {
                    refuse_if_return_probes_kill(pid)?;
                }
                self.guarded.attach(pid, (key_of(file), None), file, probes)?;
            }
        }
        Ok(())
    }

    /// Returns whether the file has the USDT points of memory.
    fn sources(&mut self, module: &Arc<Module>, file: &Arc<Binary>) -> Result<bool> {
        if let Some(known) = self.by_module.get(&module.id) {
            return Ok(known.has_points);
        }
        let is_go = [".gopclntab", ".go.buildinfo"].iter().any(|name| file.has_section(name));
        let table = is_go.then(|| GoTable::of(file)).flatten();
        let go = table.and_then(|table| GoProgram::of(file, &table)).map(Arc::new);
        let is_library = self.library.as_ref().is_some_and(|(_, key)| *key == key_of(file));
        let links = if is_library {
            Ok(Vec::new())
        } else {
            self.attach_to_points(file, 1 + module.id % 127)
        };
        let sources = Sources { module: Arc::downgrade(module), go, ..Sources::default() };
        let sources = self.by_module.entry(module.id).or_insert(sources);
        sources.links = links?;
        anyhow::ensure!(
            !is_go || sources.go.is_some(),
            "its version of Go keeps the heap's samples where we do not know"
        );
        sources.has_points = is_library || !sources.links.is_empty();
        Ok(sources.has_points)
    }

    fn add_go_heap(
        &mut self,
        pid: u32,
        program: Arc<GoProgram>,
        (mapping, file): (&Mapping, &Binary),
        is_older: bool,
    ) {
        let Some(code) = file.code().next() else { return };
        let file_start = mapping.start.wrapping_sub(mapping.offset);
        let bias = file_start.wrapping_add(code.offset).wrapping_sub(code.address);
        if !self.go_heaps.get(&pid).is_some_and(|heap| heap.is_of(&program)) {
            self.has_source = true;
            let is_older = is_older && !matches!(self.options.target, Target::Command(_));
            self.go_heaps.insert(
                pid,
                GoHeap::new(pid, program, bias, self.options.names_processes(), is_older),
            );
            self.go_due_at = 0;
        }
    }

    fn read_go_heaps(&mut self, processor: &mut SampleProcessor, now: u64) {
        let (before, since) = (thread_time(), std::mem::replace(&mut self.go_read_at, now));
        for (&pid, heap) in &mut self.go_heaps {
            if processor.processes().get(pid).is_some()
                && let Some(samples) = heap.read(&processor.processes().address_space_at(pid, now))
            {
                processor.add_go_samples(pid, samples, (since, now));
            }
        }
        // This keeps the reading to a fiftieth of a CPU.
        self.go_due_at = now + (50 * (thread_time() - before).as_nanos() as u64).min(SECOND);
    }
}

impl Drop for Probes {
    fn drop(&mut self) {
        self.forget_all_but(&HashSet::default());
        let links = self.by_module.drain().flat_map(|(_, sources)| sources.links);
        self.guarded.remove(links.chain(self.lasting.drain(..)).collect());
    }
}

/// From Linux 6.11 a return probe makes a system call, which seccomp lets pass only from 6.14 on.
fn refuse_if_return_probes_kill(pid: u32) -> Result<()> {
    let version = procfs::KernelVersion::current()?;
    let status = || procfs::process::Process::new(pid as i32).ok()?.status().ok();
    let is_unsafe = version.major == 6
        && (11..14).contains(&version.minor)
        && status().is_some_and(|status| status.seccomp.is_some_and(|mode| mode != 0));
    anyhow::ensure!(
        !is_unsafe,
        "on Linux 6.11 to 6.13, uprobes on the allocator could kill process {pid}, which has a seccomp \
         filter. Start it with LD_PRELOAD=$(rootward preload-path), or use `--events memory`"
    );
    Ok(())
}
