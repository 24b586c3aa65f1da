//! The sampling thread: waits on the kernel, keeps records and process changes in order of time,
//! and closes windows on request.

use std::collections::VecDeque;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::mpsc::{Receiver, Sender};

use anyhow::{Result, ensure};
use aya::maps::{MapData, RingBuf};
use rootward_ebpf::record::counter;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::handle::Request;
use super::intake::Intake;
use super::supply::Supply;
use super::targets::{self, Started};
use super::{Event, Options, RawWindow, Target};
use crate::limits::sampling::{MAX_DEPTH, MAX_FREQUENCY};
use crate::process::{Change, members_of_cgroup};
use crate::sampler::{self, Loaded, PerfEvents, Plan, Programs, Record, Scope, TargetPids};

const SECOND: u64 = 1_000_000_000;
const MILLISECOND: u64 = 1_000_000;
/// One in so many stacks is walked past `--max-depth`, so that repair learns of every caller.
const CHECK_ONE_IN: u32 = 8;

pub struct Collector {
    options: Options,
    clocks: PerfEvents,
    records: RingBuf<MapData>,
    ring_bytes: u32,
    marks: TargetPids,
    changes: Changes,
    intake: Intake,
    tidied_at: u64,
}

/// Reports that have been read, and wait for the samples before them.
#[derive(Default)]
struct Changes {
    queue: VecDeque<(u64, Change)>,
    complete_until: u64,
}

impl Changes {
    fn apply_until(&mut self, time: u64, clocks: &mut PerfEvents, intake: &mut Intake) {
        if time > self.complete_until {
            self.complete_until = sampler::now();
            let before = self.queue.len();
            clocks.drain(|time, change| self.queue.push_back((time, change)));
            if self.queue.len() > before {
                self.queue.make_contiguous().sort_by_key(|&(time, _)| time);
            }
        }
        while let Some((time, change)) = self.queue.pop_front_if(|&mut (at, _)| at <= time) {
            intake.apply(change, time);
        }
    }
}

impl Collector {
    pub fn start(options: Options) -> Result<(Self, Started)> {
        ensure!(
            (1..=MAX_FREQUENCY).contains(&options.frequency),
            "the frequency must be from 1 to {MAX_FREQUENCY} Hz"
        );
        ensure!(
            (1..=MAX_DEPTH).contains(&options.max_depth),
            "the depth must be from 1 to {MAX_DEPTH} frames"
        );
        let scope = targets::scope_of(&options.target)?;
        sampler::require_supported_host(options.allow_unsafe_kernel)?;
        let file_limit = targets::raise_file_limit();
        let plan = plan(&options, scope);
        let Loaded { programs, records, timer, marks, tables } = Programs::load(&plan)?;
        let supply = tables.map(|(tables, pool)| Supply::new(tables, pool, options.frequency));
        let mut intake = Intake::new(&options, programs, supply)?;
        let clocks = PerfEvents::start(timer.map(|timer| (timer, options.period_nanos())))?;
        let started = targets::start(&options.target, &marks, &mut intake.processes, file_limit)?;
        let (changes, tidied_at, ring_bytes) =
            (Changes::default(), sampler::now(), plan.ring_bytes);
        let mut collector =
            Self { options, clocks, records, ring_bytes, marks, changes, intake, tidied_at };
        // This starts the clock for threads that were blocked before we came.
        if !collector.list_absent()?.is_empty() && started.child.is_none() {
            collector.intake.open_now();
        }
        Ok((collector, started))
    }

    pub fn describe_programs(&self) -> (Vec<(String, u32)>, bool) {
        let counts = self.intake.programs.verified_instructions();
        (
            counts.map(|(name, count)| (name.to_owned(), count)).collect(),
            self.intake.walks_in_kernel(),
        )
    }

    pub fn run(
        mut self,
        bell: &OwnedFd,
        requests: &Receiver<Request>,
        windows: &Sender<Result<RawWindow>>,
    ) {
        return_freed_memory();
        if self.options.has_priority {
            // Only this thread, and only now, lest the command inherit it. It takes CAP_SYS_NICE.
            let _ = rustix::process::nice(-10);
        }
        loop {
            let has_lost_a_cpu = self.wait(bell);
            let now = self.drain();
            if has_lost_a_cpu || now >= self.tidied_at + SECOND {
                self.tidy(now);
            }
            for request in requests.try_iter() {
                let is_last = matches!(request, Request::Stop);
                if is_last {
                    self.clocks.stop_timers();
                }
                if windows.send(self.cut()).is_err() || is_last {
                    return;
                }
            }
        }
    }

    /// Returns whether a CPU's clock has hung up.
    fn wait(&self, bell: &OwnedFd) -> bool {
        let sources =
            [bell.as_fd(), self.records.as_fd()].into_iter().chain(self.clocks.descriptors());
        let mut sources: Vec<_> =
            sources.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        // The kernel wakes us sooner if it needs rules, or room in the ring.
        let nanos = (64 * self.options.period_nanos()).clamp(10 * MILLISECOND, SECOND);
        let timeout = Timespec { tv_sec: (nanos / SECOND) as _, tv_nsec: (nanos % SECOND) as _ };
        let _ = poll(&mut sources, Some(&timeout));
        if !sources[0].revents().is_empty() {
            let _ = rustix::io::read(bell, &mut [0; 8]);
        }
        sources.iter().any(|source| source.revents().contains(PollFlags::HUP))
    }

    /// Takes in everything up to now, and returns that time.
    fn drain(&mut self) -> u64 {
        let now = sampler::now();
        while let Some(item) = self.records.next() {
            let Some(record) = Record::take(&mut &*item) else { continue };
            self.changes.apply_until(record.header.time, &mut self.clocks, &mut self.intake);
            self.intake.take(record);
            if record.header.time > now {
                break;
            }
        }
        self.changes.apply_until(now, &mut self.clocks, &mut self.intake);
        now
    }

    fn tidy(&mut self, now: u64) {
        self.tidied_at = now;
        match self.clocks.follow_hotplug() {
            Ok(false) => {}
            // What ran there before its clock started was not reported.
            Ok(true) => self.intake.apply(Change::Lost, now),
            Err(_) => self.intake.note("a CPU could not be sampled", 1),
        }
        self.intake.sweep(now);
    }

    fn list_absent(&mut self) -> Result<Vec<u64>> {
        if !self.options.has(Event::Wait) && !self.options.has(Event::Sched) {
            return Ok(Vec::new());
        }
        // The iterator cannot ask which cgroup a thread is in.
        let members = match &self.options.target {
            Target::Cgroup(path) => members_of_cgroup(path),
            _ => Vec::new(),
        };
        members.iter().for_each(|&pid| self.marks.set(pid, true));
        let listed = self.intake.programs.list_absent();
        members.iter().for_each(|&pid| self.marks.set(pid, false));
        listed
    }

    fn cut(&mut self) -> Result<RawWindow> {
        self.drain();
        let absent = self.list_absent()?;
        self.intake.watch_absent(bytemuck::cast_slice(&absent));
        // A thread that ran again while we read its stack has sent a record, which replaces ours.
        let end = self.drain();
        let lost = self.intake.programs.take_count(counter::RING_FULL)?;
        self.intake.lose("ring buffer full", lost);
        let untimed = self.intake.programs.take_count(counter::TOO_MANY_THREADS)?;
        self.intake.note("too many waiting threads", untimed);
        let mut window = self.intake.close(end);
        window.stats.usage.ring_bytes = self.ring_bytes.into();
        Ok(window)
    }
}

fn plan(options: &Options, scope: Scope) -> Plan {
    let has_absences = options.has(Event::Wait) || options.has(Event::Sched);
    let cpus = aya::util::online_cpus().map_or(1, |cpus| cpus.len() as u32);
    // Room for a few copies of a large stack at least, and for a second of ordinary samples.
    let ring_bytes =
        options.frequency.saturating_mul(cpus).saturating_mul(2048).clamp(2 << 20, 32 << 20);
    Plan {
        scope,
        samples_cpu: options.has(Event::Cpu),
        long_absence: has_absences.then(|| options.period_nanos().min(10 * MILLISECOND) as u32),
        wants_delays: options.has(Event::Sched),
        walks: !options.tuning.no_kernel_walk,
        max_depth: options.max_depth,
        check_one_in: if options.repair { CHECK_ONE_IN } else { 0 },
        ring_bytes: options.tuning.ring_bytes.unwrap_or(ring_bytes).next_power_of_two(),
        rule_blocks: options.tuning.rule_blocks,
    }
}

/// glibc keeps what one thread has freed for that thread alone.
pub fn return_freed_memory() {
    // SAFETY: the call has no preconditions.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0)
    };
}
