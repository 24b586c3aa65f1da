//! Keeps probes on the targets as they start and load libraries.

mod allocators;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod go_heap;
mod go_heaps;
mod go_program;
mod go_stacks;
mod guarded;
mod points;

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Result, ensure};
use foldhash::HashSet;

use self::allocators::Allocators;
use self::guarded::GuardedProbes;
use super::options::{Options, Overhead};
use super::processor::SampleProcessor;
use crate::binary::Binary;
use crate::clock::{MILLISECOND, SECOND};
use crate::profile::Event;
use crate::sampler::{Kernel, LiveKernel, Uprobe};

/// How often the cost of uprobes is checked, and at most how often Go's heaps are read.
const CHECK_NANOS: u64 = 25 * MILLISECOND;

/// A file's device and inode.
type FileKey = (u64, u64);

fn key_of(binary: &Binary) -> FileKey {
    binary.metadata().map_or((0, 0), |file| (file.dev(), file.ino()))
}

pub struct Probes {
    max_overhead: Overhead,
    names_processes: bool,
    guarded: GuardedProbes,
    /// The file and the uprobes of each counted event that has them, with its slot.
    counted: Vec<(usize, Binary, Vec<Uprobe>)>,
    /// Only for `alloc`.
    allocators: Option<Allocators>,
    examined: HashSet<u32>,
    listed_at: Option<u64>,
}

impl Probes {
    /// None if no event needs them. Fails if an event's place does not exist.
    pub fn start(options: &Options, kernel: &LiveKernel) -> Result<Option<Self>> {
        let mut counted = Vec::new();
        for (slot, event) in options.counted.iter().enumerate() {
            let found = points::of_counted(&event.hook, slot as u64)?;
            counted.extend(found.map(|(file, probes)| (slot, file, probes)));
        }
        let allocators = options.has(Event::Alloc).then(|| Allocators::new(options, kernel));
        Ok((!counted.is_empty() || allocators.is_some()).then(|| Self {
            max_overhead: options.max_overhead,
            names_processes: options.names_processes(),
            guarded: GuardedProbes::new(kernel.uprobes(), options.max_overhead.0, kernel.now()),
            counted,
            allocators,
            examined: HashSet::default(),
            listed_at: None,
        }))
    }

    /// Before a command is started: gives the library that it must preload, if any.
    pub fn expect_command(&mut self, program: Option<&Binary>) -> Result<Option<&Path>> {
        self.allocators.as_mut().map_or(Ok(None), |allocators| allocators.expect_command(program))
    }

    /// Probes a command that is about to call exec, since it would not wait for us afterwards.
    pub fn attach_to_command(&mut self, pid: u32, program: Option<&Binary>) -> Result<()> {
        for (slot, file, probes) in &self.counted {
            self.guarded.attach(pid, (key_of(file), Some(*slot)), file, probes)?;
        }
        let with_program = self.allocators.as_mut().zip(program);
        with_program.map_or(Ok(()), |(it, file)| it.attach_to_command(pid, file, &mut self.guarded))
    }

    /// How soon [`Self::follow`] must be called again, in nanoseconds.
    pub fn timeout(&self) -> u64 {
        let polls = self.allocators.as_ref().is_some_and(|it| it.go_heaps.are_polled());
        if self.guarded.is_attached() || polls { CHECK_NANOS } else { SECOND }
    }

    /// Only the first call fails. Later errors become warnings.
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
                ensure!(!is_first || !self.names_processes, error);
                processor.stats().warn(format!("{error:#}"));
            }
        }
        // The next listing brings them back, if they still live.
        for pid in self.guarded.take_postponed() {
            self.examined.remove(&pid);
            processor.stats().note("a process had to wait for its uprobes", 1);
        }
        if self.guarded.is_attached()
            && let Some(percent) = self.guarded.check(kernel.uprobe_hits().unwrap_or(0), now)
        {
            processor.stop_probed_blocks(now);
            processor.stats().warn(self.advice_on_overhead(percent));
        }
        if let Some(allocators) = self.allocators.as_mut().filter(|it| it.go_heaps.are_due(now)) {
            allocators.go_heaps.read(processor, now);
        }
        Ok(())
    }

    pub fn close_window(&mut self, processor: &mut SampleProcessor, now: u64) {
        self.allocators.iter_mut().for_each(|allocators| allocators.close_window(processor, now));
    }

    fn advice_on_overhead(&self, percent: f64) -> String {
        let cure = match self.allocators {
            Some(_) => {
                "For `alloc` at little cost, link the program dynamically and start it with \
                 LD_PRELOAD=$(rootward preload-path). `--events memory` needs no restart. Or raise"
            }
            None => "Probe a place that is reached less often, or raise",
        };
        format!(
            "uprobes took {percent:.0}% of a CPU, and were detached. The profile has what they saw until \
             then. {cure} --max-overhead from {}",
            self.max_overhead
        )
    }

    fn forget_all_but(&mut self, targets: &HashSet<u32>) {
        self.examined.retain(|pid| targets.contains(pid));
        self.guarded.retain(|pid| targets.contains(&pid));
        let unused = self.allocators.as_mut().map(|it| it.forget_all_but(targets));
        self.guarded.remove(unused.unwrap_or_default());
    }

    fn examine(&mut self, pid: u32, processor: &mut SampleProcessor, is_first: bool) -> Result<()> {
        // Our own probes would trap in the code that serves them.
        if processor.processes().is_awaited(pid) || pid == std::process::id() {
            return Ok(());
        }
        self.examined.insert(pid);
        let process = processor.processes().target_at(pid, u64::MAX, None);
        let mut seen = HashSet::default();
        let mapped = process.mappings.iter().filter(|it| seen.insert(it.module.id));
        let files: Vec<_> = mapped.filter_map(|it| Some((it, it.module.binary()?))).collect();
        for (slot, file, probes) in &self.counted {
            let key = key_of(file);
            if files.iter().any(|(_, mapped)| key_of(mapped) == key) {
                self.guarded.attach(pid, (key, Some(*slot)), file, probes)?;
            }
        }
        let Some(allocators) = &mut self.allocators else { return Ok(()) };
        let findings = allocators.examine(process, &files, &mut self.guarded, is_first)?;
        if findings.may_be_loading {
            self.examined.remove(&pid);
        }
        if findings.has_own_points {
            processor.ignore_preloaded_library(pid);
        }
        Ok(())
    }
}

impl Drop for Probes {
    fn drop(&mut self) {
        self.guarded.remove(self.allocators.take().map(Allocators::into_links).unwrap_or_default());
    }
}
