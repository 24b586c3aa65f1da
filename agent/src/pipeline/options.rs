//! What to sample, and how.

use std::ffi::OsString;
use std::path::PathBuf;

use super::filter::Filter;
use crate::limits::sampling::{MAX_WINDOW_FRAMES, MAX_WINDOW_TIMES};
use crate::profile::Event;

/// Whose threads are sampled. Children are followed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    /// A program and its arguments, started by us and sampled from its first instruction.
    Command(Vec<OsString>),
    Processes(Vec<u32>),
    /// A cgroup v2 folder, with those below it.
    Cgroup(PathBuf),
    Host,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Options {
    pub target: Target,
    /// CPU samples per second of a thread's CPU time.
    pub frequency: u32,
    pub events: Vec<Event>,
    pub max_depth: u32,
    pub repair: bool,
    /// Keeps only threads whose name matches one of these, with `*` and `?`. Empty keeps all.
    pub threads: Vec<String>,
    /// Keeps only these threads. Empty keeps all.
    pub tids: Vec<u32>,
    pub filter: Filter,
    /// Searched by build id for unwind information.
    pub debug_dirs: Vec<PathBuf>,
    /// Runs even on a kernel whose version is known to be unsafe.
    pub allow_unsafe_kernel: bool,
    /// The frames that one window's distinct stacks may have. Later ones are counted as lost.
    pub max_window_frames: usize,
    /// The exact times that one window may have. Later ones are coarser.
    pub max_window_times: usize,
    /// Notes where each thread was last seen, for [`super::Window::threads`].
    pub tracks_threads: bool,
    /// Puts the sampling thread ahead of others, so that it keeps up on a busy machine.
    pub has_priority: bool,
    pub tuning: Tuning,
}

/// Sizes that only tests and benchmarks change.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tuning {
    pub rule_blocks: Option<u32>,
    pub ring_bytes: Option<u32>,
    pub no_kernel_walk: bool,
}

impl Options {
    pub const DEFAULT_MAX_DEPTH: u32 = 4096;

    pub fn new(target: Target, frequency: u32) -> Self {
        Self {
            target,
            frequency,
            events: vec![Event::Cpu],
            max_depth: Self::DEFAULT_MAX_DEPTH,
            repair: true,
            threads: Vec::new(),
            tids: Vec::new(),
            filter: Filter::default(),
            debug_dirs: Vec::new(),
            allow_unsafe_kernel: false,
            max_window_frames: MAX_WINDOW_FRAMES,
            max_window_times: MAX_WINDOW_TIMES,
            tracks_threads: false,
            has_priority: false,
            tuning: Tuning::default(),
        }
    }

    pub fn has(&self, event: Event) -> bool {
        self.events.contains(&event)
    }

    pub fn has_off_cpu(&self) -> bool {
        self.events.iter().any(|event| event.spec().is_off_cpu)
    }

    /// Whether a running pipeline can go on under `other`.
    pub fn samples_like(&self, other: &Self) -> bool {
        *self == Self { filter: self.filter.clone(), ..other.clone() }
    }

    /// Fails if the windows will have no sample type of this name.
    pub fn require_sample_type(&self, name: Option<&str>) -> anyhow::Result<()> {
        let events = Event::all().filter(|&event| self.has(event));
        let names: Vec<&str> = events.flat_map(Event::sample_types).map(|(name, _)| name).collect();
        match name.filter(|name| !names.iter().any(|known| known.eq_ignore_ascii_case(name))) {
            Some(name) => anyhow::bail!("these --events give {}, and no {name}", names.join(", ")),
            None => Ok(()),
        }
    }

    pub fn period_nanos(&self) -> u64 {
        1_000_000_000 / u64::from(self.frequency.max(1))
    }
}
