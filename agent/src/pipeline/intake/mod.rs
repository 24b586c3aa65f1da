//! From one record of the kernel to a row of the window.

mod absent;

use std::ffi::CStr;
use std::time::SystemTime;

use anyhow::Result;
use foldhash::HashMap;
use rootward_ebpf::record::{Header, MAX_WALKED_FRAMES, ending};
use wildmatch::WildMatch;

use self::absent::Absent;
use super::absence::{self, Wait};
use super::places::{AddressSpace, Place};
use super::stats::Usage;
use super::supply::Supply;
use super::tally::{Context, Tally, Weights};
use super::{Event, Options, RawWindow, SampleStats, Target};
use crate::process::{Change, Process, Processes};
use crate::profile::LocationId;
use crate::repair::live::{Donors, ThreadKey};
use crate::sampler::{self, Programs, Record};
use crate::unwind::{self, Copied, End, Frame, Memory, Truncation, UnwindInfoCache};

const WARM_UP_NANOS: u64 = 1_000_000_000;

pub struct Intake {
    pub processes: Processes,
    pub programs: Programs,
    options: Options,
    thread_patterns: Vec<WildMatch>,
    indexes: UnwindInfoCache,
    supply: Option<Supply>,
    donors: Donors,
    tally: Tally,
    stats: SampleStats,
    /// Threads that were off the CPU when the last window closed, and still are.
    absent: HashMap<u32, Absent>,
    opened_at: u64,
    warm_at: u64,
    steps: Vec<Frame>,
    stack: Vec<LocationId>,
}

impl Intake {
    pub fn new(options: &Options, programs: Programs, supply: Option<Supply>) -> Result<Self> {
        let (donors, tally, stats, absent, steps, stack) = Default::default();
        let opened_at = sampler::now();
        Ok(Self {
            processes: Processes::new(matches!(options.target, Target::Cgroup(_) | Target::Host))?,
            programs,
            options: options.clone(),
            thread_patterns: options
                .threads
                .iter()
                .map(|pattern| WildMatch::new(pattern))
                .collect(),
            indexes: UnwindInfoCache::new(&options.debug_dirs)?,
            supply,
            donors,
            tally,
            stats,
            absent,
            opened_at,
            warm_at: opened_at + WARM_UP_NANOS,
            steps,
            stack,
        })
    }

    /// Moves the first window's start, so that it holds no time in which waits went untimed.
    pub fn open_now(&mut self) {
        self.opened_at = sampler::now();
    }

    pub fn walks_in_kernel(&self) -> bool {
        self.supply.is_some()
    }

    pub fn note(&mut self, incident: &'static str, count: u64) {
        if count > 0 {
            *self.stats.incidents.entry(incident).or_default() += count;
        }
    }

    pub fn lose(&mut self, reason: &'static str, count: u64) {
        if count > 0 {
            self.stats.taken += count;
            *self.stats.lost.entry(reason).or_default() += count;
        }
    }

    pub fn apply(&mut self, change: Change, time: u64) {
        let mut mapped = None;
        match (&change, &mut self.supply) {
            (Change::Map { pid, file, .. }, _) => mapped = Some((*pid, file.start..file.end)),
            (Change::Exec { pid, .. } | Change::Fork { child: pid, .. }, Some(supply)) => {
                supply.withdraw(*pid)
            }
            (Change::Lost, Some(supply)) => supply.withdraw_all(),
            _ => {}
        }
        self.processes.apply(change, time);
        if let (Some((pid, mapped)), Some(supply)) = (mapped, &mut self.supply)
            && let Some(process) = self.processes.get(pid)
        {
            supply.withdraw_if_stale(process, mapped, self.processes.last_serial());
        }
    }

    pub fn sweep(&mut self, now: u64) {
        let closed = self.processes.sweep(now);
        closed.iter().for_each(|&module| self.indexes.forget(module));
        self.supply.iter_mut().for_each(|supply| supply.forget(&closed));
    }

    pub fn take(&mut self, record: Record) {
        let header = record.header;
        let weights = if record.is_absence() {
            // The thread may have left again, and been listed, since it sent this.
            let has_ended = |listed: &Absent| listed.header.absence.out_at <= header.time;
            if self.absent.get(&header.tid).is_some_and(has_ended) {
                self.absent.remove(&header.tid);
            }
            absence::weigh(header, self.opened_at, header.time)
        } else {
            Weights { records: 1, samples: 1, ..Weights::default() }
        };
        if !self.admit(header, weights) {
            return;
        }
        let is_warm = u64::from(header.time >= self.warm_at);
        let is_finished = u64::from(header.ending != ending::HANDED_OVER);
        self.stats.taken_warm += is_warm;
        self.stats.finished_in_kernel += is_finished;
        self.stats.finished_in_kernel_warm += is_finished * is_warm;
        let end =
            self.unwind(record, &mut Copied { start: header.copy_start, pages: record.pages });
        self.add(header, record.kernel_frames, end, weights);
    }

    /// Whether a record belongs in the window. One that is wanted and left out is counted.
    fn admit(&mut self, header: &Header, weights: Weights) -> bool {
        let is_wanted = weights.samples > 0
            || self.options.has(Event::Wait) && weights.blocked_nanos > 0.0
            || self.options.has(Event::Sched) && weights.delay_nanos > 0.0;
        // The kernel's own threads wait for work all day.
        let is_idle_worker = weights.samples == 0 && header.ending == ending::KERNEL_THREAD;
        if !is_wanted || is_idle_worker || self.processes.is_awaited(header.pid) {
            return false;
        }
        let matches = |pattern: &WildMatch| pattern.matches(&thread_name(&header.thread_name));
        if !self.thread_patterns.is_empty() && !self.thread_patterns.iter().any(matches) {
            self.stats.taken += 1;
            self.stats.filtered += 1;
            return false;
        }
        if self.tally.size() >= self.options.max_window_frames {
            self.lose("window full", 1);
            return false;
        }
        self.stats.taken += 1;
        true
    }

    /// Leaves the user frames in `self.steps`.
    fn unwind(&mut self, record: Record, memory: &mut impl Memory) -> End {
        let header = record.header;
        self.steps.clear();
        if has_no_user_stack(header) {
            return End::Root;
        }
        self.processes.target(header.pid, Some(header.image));
        let latest = self.processes.last_serial();
        let Some(process) = self.processes.get(header.pid) else {
            return End::Truncated(Truncation::UnknownCode);
        };
        let mut sp = header.leaf_sp;
        self.steps.extend(record.user_frames.iter().map(|frame| {
            sp = frame.sp_above(sp);
            Frame { address: frame.code_address(), sp }
        }));
        let walked = self.steps.len();
        if walked > 0
            && !self
                .supply
                .as_mut()
                .is_some_and(|supply| supply.is_current(header.pid, header.as_of))
            && let Some(first) = first_remapped(process, &self.steps, header.as_of, latest)
        {
            self.steps.truncate(first + 1);
            return End::Truncated(Truncation::Remapped);
        }
        match header.ending {
            ending::ROOT => return End::Root,
            ending::MAX_DEPTH => return End::Truncated(Truncation::MaxDepth),
            ending::NOT_RESIDENT => return End::Truncated(Truncation::NotResident),
            ending::COMPAT_32_BIT => return End::Truncated(Truncation::Compat32Bit),
            _ => {}
        }
        // With the copy at hand, frames past the limit cost little, and serve repair.
        let spare = if self.options.repair { MAX_WALKED_FRAMES } else { 0 };
        let limit = spare.max(self.options.max_depth as usize);
        let end = unwind::unwind(
            header,
            memory,
            &process.mappings,
            &mut self.indexes,
            limit,
            &mut self.steps,
        );
        if let Some(supply) = &mut self.supply {
            supply.learn(process, &self.steps[walked..], &mut self.indexes, latest, header.time);
        }
        end
    }

    /// Adds the stack whose user frames are in `self.steps`.
    fn add(&mut self, header: &Header, kernel_frames: &[u64], mut end: End, weights: Weights) {
        self.stack.clear();
        self.add_kernel_frames(kernel_frames, weights.samples == 0);
        let process = self.processes.target(header.pid, None);
        let is_waiting = self.options.has(Event::Wait) && weights.blocked_nanos > 0.0;
        let (tid, thread_name) = (header.tid, header.thread_name);
        let context = Context { tid, thread_name, wait: is_waiting.then(|| Wait::of(header)) };
        let (context, space) =
            (self.tally.context(process.info(), context), AddressSpace::of(process));
        if self.options.repair && end != End::Truncated(Truncation::Remapped) {
            if self.donors.is_full() {
                self.tally.repair(&self.donors);
                self.donors.age();
            }
            let thread = ThreadKey { generation: space.generation, tid };
            self.donors.add(thread, &self.steps, end == End::Root);
            let past_limit = self.steps.get(self.options.max_depth as usize - 1..);
            self.donors.add_check(thread, past_limit.unwrap_or_default());
        }
        if self.steps.len() > self.options.max_depth as usize {
            self.steps.truncate(self.options.max_depth as usize);
            end = End::Truncated(Truncation::MaxDepth);
        }
        self.tally.places.add_user(&space, &self.steps, &mut self.stack);
        match header.ending {
            ending::EXITING => self.stack.push(self.tally.places.note("[exit]")),
            ending::IN_EXEC => self.stack.push(self.tally.places.note("[exec]")),
            _ => {}
        }
        match (end, self.steps.last()) {
            (End::Truncated(cut), Some(&last)) if self.options.repair && cut.is_repairable() => {
                self.tally.add_for_repair(&self.stack, (cut, last), space, context, weights);
            }
            _ => {
                let row = self.tally.add(&mut self.stack, end, context, weights);
                if self.options.notes_threads {
                    self.tally.latest.insert(tid, (row, *header));
                }
            }
        }
    }

    fn add_kernel_frames(&mut self, frames: &[u64], is_absence: bool) {
        /// Our hook and the scheduler, in which every absence ends alike.
        const SWITCHING: [&str; 7] = [
            "bpf_",
            "__bpf_",
            "__traceiter_",
            "kprobe_",
            "finish_task_switch",
            "__schedule",
            "schedule",
        ];
        let places = &mut self.tally.places;
        for (position, &address) in frames.iter().enumerate() {
            let address = address.wrapping_sub(u64::from(position > 0));
            let id = places.kernel(address, |address| self.programs.kernel_name(address));
            let Place::Kernel(name) = places.get(id) else { continue };
            let is_switching = is_absence
                && self.stack.is_empty()
                && SWITCHING.iter().any(|start| name.starts_with(start));
            let is_more_unnamed = name.starts_with('[') && self.stack.last() == Some(&id);
            if !is_switching && !is_more_unnamed {
                self.stack.push(id);
            }
        }
    }

    pub fn close(&mut self, end: u64) -> RawWindow {
        self.add_absent(end);
        self.tally.repair(&self.donors);
        self.programs.kernel_names.refresh();
        for (incident, count) in self.processes.take_incidents() {
            self.note(incident, count);
        }
        self.stats.usage = Usage {
            processes: self.processes.len() as u64,
            binaries: self.processes.open_binaries() as u64,
            rule_blocks: self.supply.as_ref().map_or(0, Supply::blocks) as u64,
            unmapped_map_bytes: self.programs.unmapped_bytes,
            ring_bytes: 0,
        };
        let nanos =
            |since: u64, until: u64| std::time::Duration::from_nanos(until.saturating_sub(since));
        let start = std::mem::replace(&mut self.opened_at, end);
        RawWindow {
            tally: std::mem::take(&mut self.tally),
            stats: std::mem::take(&mut self.stats),
            start: SystemTime::now() - nanos(start, sampler::now()),
            duration: nanos(start, end),
            events: self.options.events.clone(),
            period_nanos: self.options.period_nanos(),
        }
    }
}

fn has_no_user_stack(header: &Header) -> bool {
    matches!(header.ending, ending::KERNEL_THREAD | ending::EXITING | ending::IN_EXEC)
}

/// The first frame that the kernel left with the rules of code that was no longer there.
fn first_remapped(process: &Process, steps: &[Frame], as_of: u32, latest: u32) -> Option<usize> {
    let mapping = |step: &Frame| process.mappings.find(step.address);
    steps
        .iter()
        .position(|step| mapping(step).is_none_or(|found| found.is_newer_than(as_of, latest)))
}

pub fn thread_name(name: &[u8; 16]) -> std::borrow::Cow<'_, str> {
    CStr::from_bytes_until_nul(name).unwrap_or_default().to_string_lossy()
}
