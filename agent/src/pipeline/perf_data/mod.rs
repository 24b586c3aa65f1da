//! A `perf.data` through the pipeline. Each of its events has a processor of its own, and their
//! profiles are joined at the end.

mod files;
mod join;
mod kallsyms;
mod stacks;
mod threads;

use std::collections::BTreeMap;
use std::time::SystemTime;

use anyhow::{Result, ensure};
use foldhash::HashMap;

use self::files::Files;
pub use self::join::Replayed;
use self::kallsyms::KernelSymbols;
use self::threads::Threads;
use super::processor::SampleProcessor;
use super::targets::raise_file_limit;
use super::weight::{Weight, When};
use super::{Options, Target};
use crate::clock::MICROSECOND;
use crate::format::perf::{Entry, Header, Reader, Sample};
use crate::limits::profiles::{MAX_PERF_EVENTS, MAX_PERF_FRAMES, MAX_PERF_PERIOD, MAX_TABLE_ROWS};
use crate::limits::sampling::MAX_RECORDING_TIMES;
use crate::process::{Change, ProcessTable};
use crate::profile::Event;
use crate::profile::event::Values;
use crate::symbolize;

/// A later time is none: `perf record --off-cpu` puts its sums at the end of time.
const MAX_DURATION: u64 = 1 << 55;

/// `written` is when the file was, which is about when the recording ended.
pub fn read_perf_data(
    mut reader: Reader,
    written: Option<SystemTime>,
    symbols: symbolize::Options,
) -> Result<Replayed> {
    raise_file_limit();
    let mut replay = Replay {
        files: Files::new(written, &symbols.folders())?,
        symbols,
        kernel: KernelSymbols::default(),
        threads: Threads::default(),
        changes: Vec::new(),
        events: BTreeMap::new(),
        totals: HashMap::default(),
        start: None,
        latest: 0,
        samples: 0,
    };
    reader.each(|header, entry| replay.take(header, entry))?;
    join::finish(replay, &reader, written)
}

struct Replay {
    symbols: symbolize::Options,
    files: Files,
    kernel: KernelSymbols,
    threads: Threads,
    /// All so far, since an event's first sample may come at any time.
    changes: Vec<Change>,
    /// Those that have samples, by their position in the header.
    events: BTreeMap<usize, EventState>,
    /// Each counter's last reading.
    totals: HashMap<u64, u64>,
    /// The time of the first sample, and how much later the latest was.
    start: Option<u64>,
    latest: u64,
    samples: usize,
}

struct EventState {
    processor: SampleProcessor,
    /// How many of the changes it has had.
    applied: usize,
    last_period: u64,
}

impl Replay {
    fn take(&mut self, header: &Header, entry: Entry) -> Result<()> {
        match entry {
            Entry::Sample(sample) if sample.counters.is_empty() => {
                self.add(header, &sample, sample.event, sample.period)?;
            }
            Entry::Sample(sample) => {
                for &(event, id, total) in &sample.counters {
                    let before = self.totals.insert(id, total).unwrap_or(0);
                    if total > before {
                        self.add(header, &sample, event, total - before)?;
                    }
                }
            }
            Entry::Name { pid, tid, name, is_exec } => {
                self.threads.rename((pid, tid), name, is_exec, &mut self.changes);
            }
            Entry::Fork { pid, tid, parent, parent_tid, was_there } => {
                self.threads.fork((parent, parent_tid), (pid, tid), was_there, &mut self.changes);
            }
            Entry::Map(map) => match map.pid {
                Some(pid) if map.start < map.end => {
                    self.threads.meet(pid, &mut self.changes);
                    let file = self.files.open(&map, header);
                    self.changes.push(Change::Map { pid, tid: pid, file });
                }
                Some(_) => {}
                None => self.kernel.note(&map),
            },
            Entry::Lost { event, count } => {
                // A buffer is shared by all events, and its id may be of one that has no samples.
                let event = self.events.keys().copied().min_by_key(|&known| known != event);
                if let Some(state) = event.and_then(|event| self.events.get_mut(&event)) {
                    let count = count.min(u32::MAX.into());
                    let periods = count.saturating_mul(state.last_period);
                    state.processor.add_recorded_loss(weight(count, periods, Some(self.latest)));
                }
            }
            Entry::Other => {}
        }
        ensure!(
            self.changes.len().max(self.samples) < MAX_TABLE_ROWS,
            "it has more samples or mappings than the limit of {MAX_TABLE_ROWS}"
        );
        Ok(())
    }

    fn add(&mut self, header: &Header, sample: &Sample, event: usize, period: u64) -> Result<()> {
        let sampled = &header.events[sample.event];
        if !self.events.contains_key(&event) {
            ensure!(
                self.events.len() < MAX_PERF_EVENTS,
                "more than the limit of {MAX_PERF_EVENTS} events have samples"
            );
            let processor = self.new_processor(sampled.has_stack_copies())?;
            self.events.insert(event, EventState { processor, applied: 0, last_period: 0 });
        }
        self.threads.meet(sample.pid, &mut self.changes);
        let state = self.events.get_mut(&event).expect("it was just made");
        for change in &self.changes[state.applied..] {
            state.processor.apply_recorded(change.clone());
        }
        (state.applied, state.last_period) = (self.changes.len(), period);
        self.samples += 1;

        let time = sampled.has_times().then(|| {
            let since_start = sample.time.saturating_sub(*self.start.get_or_insert(sample.time));
            if since_start < MAX_DURATION { since_start } else { self.latest }
        });
        self.latest = self.latest.max(time.unwrap_or(0));
        let name = self.threads.name(sample.tid);
        let frames =
            stacks::add(&mut state.processor, sample, name, weight(1, period, time), |address| {
                self.kernel.name(address, header)
            });
        ensure!(
            frames < MAX_PERF_FRAMES,
            "its distinct stacks have more than the limit of {MAX_PERF_FRAMES} frames"
        );
        Ok(())
    }

    fn new_processor(&self, has_stack_copies: bool) -> Result<SampleProcessor> {
        let options = Options {
            // Repair needs each frame's stack pointer.
            repair: has_stack_copies,
            debug_dirs: self.symbols.folders(),
            max_window_times: MAX_RECORDING_TIMES,
            ..Options::new(Target::Host, 1)
        };
        let processes = ProcessTable::new(self.files.system(), true)?;
        Ok(SampleProcessor::new(&options, processes, None, 0)?)
    }

    fn duration(&self) -> u64 {
        if self.start.is_some() { self.latest + MICROSECOND } else { 0 }
    }
}

/// Every event goes through as `cpu`, and gets its own name at the end.
fn weight(samples: u64, periods: u64, time: Option<u64>) -> Weight {
    let values = [samples as f64, periods.min(MAX_PERF_PERIOD) as f64];
    let weight = Weight {
        samples,
        values: Values::default().with(Event::Cpu, &values),
        ..Weight::default()
    };
    time.map_or(weight, |time| weight.at(When::Between(time, time)))
}
