//! What to sample, and how.

use std::ffi::OsString;
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Result, bail, ensure};
use rootward_ebpf::probe::MAX_COUNTERS;

use super::filter::Filter;
use crate::limits::sampling::{MAX_WINDOW_TIMES, max_window_frames};
use crate::profile::Event;
use crate::profile::counted::{self, CountedEvent, EventChoice};
use crate::runtime::RuntimeOptions;
use crate::sampler::online_cpus;
use crate::text::printable;

/// Whose threads are sampled. Children are followed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    /// A program and its arguments, started by us and sampled from its first instruction.
    Command(Vec<OsString>),
    Processes(Vec<u32>),
    /// Folders of cgroup v2, with those below them.
    Cgroup(Vec<PathBuf>),
    Host,
}

/// A command's arguments may hold secrets, and are left out.
impl std::fmt::Display for Target {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        let (prefix, items): (_, Vec<_>) = match self {
            Self::Command(words) => ("", vec![words[0].display().to_string()]),
            Self::Processes(pids) => ("pid ", pids.iter().map(u32::to_string).collect()),
            Self::Cgroup(paths) => ("", paths.iter().map(|it| it.display().to_string()).collect()),
            Self::Host => ("the whole host", Vec::new()),
        };
        write!(formatter, "{prefix}{}", printable(&items.join(", ")))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Options {
    pub target: Target,
    /// CPU samples per second of a thread's CPU time.
    pub frequency: u32,
    pub events: Vec<Event>,
    pub counted: Vec<CountedEvent>,
    pub max_overhead: Overhead,
    /// Whether a process that has exited stays in the gauges, with what it held at its end.
    pub keeps_exited: bool,
    pub max_depth: u32,
    pub repair: bool,
    pub runtimes: RuntimeOptions,
    /// Keeps only threads whose name matches one of these, with `*` and `?`. Empty keeps all.
    pub threads: Vec<String>,
    /// Keeps only these threads. Empty keeps all.
    pub tids: Vec<u32>,
    pub filter: Filter,
    /// Gives samples the label `command`.
    pub command_lines: bool,
    /// Searched by build id for unwind information.
    pub debug_dirs: Vec<PathBuf>,
    /// Runs even on a kernel whose version is known to be unsafe.
    pub allow_unsafe_kernel: bool,
    /// The frames that one window's distinct stacks may have. Later ones are counted as lost.
    pub max_window_frames: usize,
    /// The exact times that one window may have. Later ones are coarser. With 0 it has none.
    pub max_window_times: usize,
    /// Notes where each thread was last seen, for [`super::Window::threads`].
    pub tracks_threads: bool,
    /// Puts the sampling thread ahead of others, so that it keeps up on a busy machine.
    pub has_priority: bool,
    pub tuning: Tuning,
}

/// What uprobes may cost, as a percentage of one CPU.
#[derive(Clone, Copy, Debug, PartialEq, serde::Deserialize)]
#[serde(try_from = "f64")]
pub struct Overhead(pub f64);

impl Overhead {
    pub const DEFAULT: Self = Self(5.0);
}

impl TryFrom<f64> for Overhead {
    type Error = &'static str;

    fn try_from(percent: f64) -> Result<Self, Self::Error> {
        let is_valid = percent > 0.0 && percent.is_finite();
        is_valid.then_some(Self(percent)).ok_or("expected a percentage above 0, such as 5")
    }
}

impl FromStr for Overhead {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.trim().trim_end_matches('%').parse().unwrap_or(0.0).try_into()
    }
}

impl std::fmt::Display for Overhead {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.0.fmt(formatter)
    }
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
            counted: Vec::new(),
            max_overhead: Overhead::DEFAULT,
            keeps_exited: false,
            max_depth: Self::DEFAULT_MAX_DEPTH,
            repair: true,
            runtimes: RuntimeOptions::default(),
            threads: Vec::new(),
            tids: Vec::new(),
            filter: Filter::default(),
            command_lines: false,
            debug_dirs: Vec::new(),
            allow_unsafe_kernel: false,
            max_window_frames: max_window_frames(online_cpus()),
            max_window_times: MAX_WINDOW_TIMES,
            tracks_threads: false,
            has_priority: false,
            tuning: Tuning::default(),
        }
    }

    /// No choice at all leaves the events as they are.
    pub fn with_events(mut self, choices: &[EventChoice]) -> Result<Self> {
        self.events.retain(|_| choices.is_empty());
        for choice in choices {
            match choice {
                EventChoice::Event(event) => self.events.push(*event),
                EventChoice::Counted(new) => {
                    match self.counted.iter().find(|old| old.sample_type == new.sample_type) {
                        None => self.counted.push(new.clone()),
                        Some(old) if old.hook == new.hook => {}
                        Some(old) => bail!(
                            "{} and {} would both be called {}",
                            old.word,
                            new.word,
                            new.sample_type
                        ),
                    }
                }
            }
        }
        ensure!(
            self.counted.len() <= MAX_COUNTERS,
            "at most {MAX_COUNTERS} counters, tracepoints, uprobes and USDT points can be recorded at once"
        );
        Ok(self)
    }

    /// In the order in which a window has them.
    pub fn sample_types(&self) -> Vec<(&str, &str)> {
        let events = Event::all().filter(|&event| self.has(event));
        let mut types: Vec<(&str, &str)> = events.flat_map(Event::sample_types).collect();
        types.extend(self.counted.iter().map(|event| (&*event.sample_type, counted::UNIT)));
        types
    }

    /// Whether the user has chosen the very processes. Only those are slowed or written to for `alloc`.
    pub fn names_processes(&self) -> bool {
        matches!(self.target, Target::Command(_) | Target::Processes(_))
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
        let names: Vec<&str> = self.sample_types().into_iter().map(|(name, _)| name).collect();
        match name.filter(|name| !names.iter().any(|known| known.eq_ignore_ascii_case(name))) {
            Some(name) => anyhow::bail!("these --events give {}, and no {name}", names.join(", ")),
            None => Ok(()),
        }
    }

    pub fn period_nanos(&self) -> u64 {
        1_000_000_000 / u64::from(self.frequency.max(1))
    }
}
