//! Chooses each process's source of `alloc`: USDT points, Go's heap, or uprobes on its allocator.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use anyhow::{Context, Result, ensure};
use foldhash::{HashMap, HashSet};

use rootward_ebpf::probe::Argument;

use super::go_heaps::GoHeaps;
use super::go_program::GoProgram;
use super::guarded::GuardedProbes;
use super::{FileKey, key_of, points};
use crate::binary::{Binary, GoTable};

use crate::clock::{self, MILLISECOND};
use crate::limits::memory::MAX_UPROBES;
use crate::pipeline::options::{Options, Target};
use crate::pipeline::processor::SampleProcessor;
use crate::preload;
use crate::process::{Mapping, Module, Process};
use crate::sampler::{Kernel, LiveKernel, PerfLink, Uprobe, Uprobes};

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Points {
    #[default]
    None,
    /// Those of the library that we gave to a command.
    Preloaded,
    Own,
}

/// musl's loader is its C library too, and so is mapped before any that is preloaded. This long after we
/// first see a program, its libraries are taken to be there.
const LOADING_NANOS: u64 = 100 * MILLISECOND;

#[derive(Default)]
pub struct Findings {
    /// Beside those of a library that we preloaded.
    pub has_own_points: bool,
    /// It must be examined again.
    pub may_be_loading: bool,
}

/// What a mapped file offers.
#[derive(Default)]
struct Sources {
    module: Weak<Module>,
    points: Points,
    links: Vec<PerfLink>,
    /// Looked up when a process first needs it.
    allocator: Option<Vec<Uprobe>>,
    go: Option<Arc<GoProgram>>,
}

pub struct Allocators {
    names_processes: bool,

    uprobes: Uprobes,
    /// The file with the points for a command. It has them before the command starts, and to the end.
    of_command: Option<(FileKey, Points, Vec<PerfLink>)>,
    library: Option<PathBuf>,
    by_module: HashMap<u64, Sources>,
    /// By pid: the id of its executable, and when we first saw that.
    first_seen: HashMap<u32, (Option<u64>, u64)>,
    pub go_heaps: GoHeaps,
    /// Until a process has a source. A command may end before we look at it, so `record` judges
    /// that by its profile instead.
    needs_advice: bool,
}

impl Allocators {
    pub fn new(options: &Options, kernel: &LiveKernel) -> Self {
        Self {
            names_processes: options.names_processes(),

            uprobes: kernel.uprobes(),
            of_command: None,
            library: None,
            by_module: HashMap::default(),
            first_seen: HashMap::default(),
            go_heaps: GoHeaps::new(options, kernel.now()),
            needs_advice: !matches!(options.target, Target::Command(_)),
        }
    }

    /// For all processes, so that a child has them from its first instruction. They are seldom hit.
    fn attach_to_points(&self, file: &Binary, attachment: u64) -> Result<Vec<PerfLink>> {
        let (probes, path) = (points::of_sampled_blocks(file, attachment)?, file.descriptor_path());
        let attached = || self.by_module.values().map(|it| it.links.len()).sum::<usize>();
        ensure!(
            probes.is_empty() || attached() + probes.len() <= MAX_UPROBES,
            "there would be uprobes on over {MAX_UPROBES} USDT points"
        );
        probes
            .iter()
            .filter_map(|probe| self.uprobes.attach(&path, probe, None).transpose())
            .collect()
    }

    /// Gives the library to preload, unless the program has points of its own.
    pub fn expect_command(&mut self, program: Option<&Binary>) -> Result<Option<&Path>> {
        if let Some(program) = program
            && let links = self.attach_to_points(program, Argument::MAX_ATTACHMENT)?
            && !links.is_empty()
        {
            self.of_command = Some((key_of(program), Points::Own, links));
            return Ok(None);
        }
        let path = preload::path()?;
        let library = Binary::open_on_host(&path)?;
        let links = self.attach_to_points(&library, Argument::PRELOADED)?;
        self.of_command = Some((key_of(&library), Points::Preloaded, links));
        Ok(Some(self.library.insert(path)))
    }

    pub fn attach_to_command(
        &mut self,
        pid: u32,
        program: &Binary,
        guarded: &mut GuardedProbes,
    ) -> Result<()> {
        if self.library.is_none() || program.is_go() {
            return Ok(());
        }
        probe_allocator(pid, program, &points::of_allocator(program), guarded)
    }

    pub fn examine(
        &mut self,
        process: &Process,
        files: &[(&Mapping, &Arc<Binary>)],
        guarded: &mut GuardedProbes,
        is_older: bool,
    ) -> Result<Findings> {
        let (executable, now) = (process.executable().map(|it| it.id), clock::now());
        let new = (executable, if is_older { 0 } else { now });
        let seen = self.first_seen.entry(process.pid).or_insert(new);
        if seen.0 != executable {
            *seen = new;
        }
        let (is_young, mut findings) = (now < seen.1 + LOADING_NANOS, Findings::default());
        let mut best = Points::None;
        for (mapping, file) in files {
            let failure = || format!("cannot follow the allocations in {}", file.path().display());
            best = best.max(self.add_module(&mapping.module, file).with_context(failure)?);
        }
        self.needs_advice &= best == Points::None;
        // Go's runtime ends the program if it finds a return probe's address on a stack.
        let may_probe = self.names_processes && !files.iter().any(|(_, file)| file.is_go());
        for (mapping, file) in files {
            let is_executable = executable == Some(mapping.module.id);
            // An executable's own allocator comes before a preloaded library.
            let is_unreported = best == Points::None || best == Points::Preloaded && is_executable;
            let sources = self.by_module.entry(mapping.module.id).or_default();
            if let Some(program) = sources.go.clone().filter(|_| is_executable) {
                self.needs_advice &= !self.go_heaps.add(process.pid, program, mapping, is_older);
            } else if may_probe && is_unreported && is_young && !is_executable {
                findings.may_be_loading = true;
            } else if may_probe && is_unreported {
                let probes = sources.allocator.get_or_insert_with(|| points::of_allocator(file));
                self.needs_advice &= probes.is_empty();
                probe_allocator(process.pid, file, probes, guarded)?;
            }
        }
        Ok(Findings { has_own_points: best == Points::Own && self.library.is_some(), ..findings })
    }

    /// Fails only the first time.
    fn add_module(&mut self, module: &Arc<Module>, file: &Arc<Binary>) -> Result<Points> {
        if let Some(known) = self.by_module.get(&module.id) {
            return Ok(known.points);
        }
        let table = file.is_go().then(|| GoTable::of(file)).flatten();
        let go = table.and_then(|table| GoProgram::of(file, &table)).map(Arc::new);
        let of_command = self.of_command.as_ref().filter(|(key, ..)| *key == key_of(file));
        let points = of_command.map(|(_, points, _)| *points);
        let attachment = 1 + module.id % (Argument::MAX_ATTACHMENT - 1);
        let links = points.is_none().then(|| self.attach_to_points(file, attachment));
        let sources = Sources { module: Arc::downgrade(module), go, ..Sources::default() };
        let sources = self.by_module.entry(module.id).or_insert(sources);
        sources.links = links.transpose()?.unwrap_or_default();
        sources.points =
            points.unwrap_or(if sources.links.is_empty() { Points::None } else { Points::Own });
        ensure!(!file.is_go() || sources.go.is_some(), "we do not know its version of Go");
        Ok(sources.points)
    }

    pub fn close_window(&mut self, processor: &mut SampleProcessor, now: u64) {
        self.go_heaps.read(processor, now);
        if std::mem::take(&mut self.needs_advice) {
            processor.stats().warn(
                "no process of the target reports its allocations. Start it with \
                 LD_PRELOAD=$(rootward preload-path), or use `--events memory`, which needs no restart"
                    .into(),
            );
        }
    }

    /// Returns the probes on files that nothing maps any more.
    pub fn forget_all_but(&mut self, targets: &HashSet<u32>) -> Vec<PerfLink> {
        self.first_seen.retain(|pid, _| targets.contains(pid));
        self.go_heaps.retain(targets);
        let unmapped = self.by_module.extract_if(|_, sources| sources.module.strong_count() == 0);
        unmapped.flat_map(|(_, sources)| sources.links).collect()
    }

    pub fn into_links(self) -> Vec<PerfLink> {
        let of_command = self.of_command.into_iter().flat_map(|(.., links)| links);
        self.by_module.into_values().flat_map(|sources| sources.links).chain(of_command).collect()
    }
}

fn probe_allocator(
    pid: u32,
    file: &Binary,
    probes: &[Uprobe],
    guarded: &mut GuardedProbes,
) -> Result<()> {
    if probes.is_empty() {
        return Ok(());
    }
    // From Linux 6.11 a return probe makes a system call, which seccomp lets pass only from 6.14 on.
    let version = procfs::KernelVersion::current()?;
    let status = || procfs::process::Process::new(pid as i32).ok()?.status().ok();
    let is_filtered =
        || status().is_some_and(|status| status.seccomp.is_some_and(|mode| mode != 0));
    ensure!(
        !(version.major == 6 && (11..14).contains(&version.minor) && is_filtered()),
        "on Linux 6.11 to 6.13, uprobes on the allocator could kill process {pid}, which has a seccomp \
         filter. Start it with LD_PRELOAD=$(rootward preload-path), or use `--events memory`"
    );
    guarded.attach(pid, (key_of(file), None), file, probes)
}
