//! The samples of a page: their stacks, labels, wakers, values and times.

use foldhash::fast::RandomState;
use indexmap::{IndexMap, IndexSet};
use serde::Serialize;

use super::numbers::{Column, Numbers};
use super::{Options, text};
use crate::profile::contract::idle;
use crate::profile::contract::sample_type::{CPU, OFF_CPU, SCHED_DELAY, WALL};
use crate::profile::{Id, LabelsId, Profile, Timed, label};

/// A program that was on a CPU for less than one part in so many of the time hardly ran.
const HARDLY_RUNNING: i64 = 20;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Samples {
    types: Vec<SampleType>,
    sample_stacks: Column,
    sample_labels: Column,
    sample_wakers: Column,
    wakers: Vec<(u32, u32)>,
    threads: Vec<u32>,
    set_threads: Vec<i32>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct SampleType {
    name: String,
    unit: String,
    is_gauge: bool,
    base_factor: f64,
    parts: Vec<usize>,
    values: Column,
    times: Option<Times>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Times {
    thread_ends: Vec<usize>,
    samples: Column,
    starts: Column,
    lengths: Column,
    amounts: Column,
}

impl Samples {
    /// `places` has each stack's place in the page. The samples are sorted by it.
    pub fn of(profile: &Profile, places: &[u32], options: &Options, numbers: &mut Numbers) -> Self {
        let place = |row: usize| places[profile.samples[row].stack.index()];
        let mut rows: Vec<_> = (0..profile.samples.len()).collect();
        rows.sort_unstable_by_key(|&row| (place(row), profile.samples[row].labels.0));
        let mut positions = vec![0; rows.len()];
        (0..).zip(&rows).for_each(|(position, &row)| positions[row] = position);
        let threads = Threads::of(profile);

        let (width, gauges) = (profile.sample_types.len(), profile.snapshot_columns());
        let sample_type = |column| {
            let (name, unit) = profile.type_of(column);
            let times = profile.times.of(column);
            SampleType {
                name: text(name),
                unit: text(unit),
                is_gauge: gauges[column],
                base_factor: options.base_factors.get(name).copied().unwrap_or(1.0),
                parts: Vec::new(),
                values: numbers.add(rows.iter().map(|row| profile.values[row * width + column])),
                times: times.map(|times| threads.arrange(profile, times, &positions, numbers)),
            }
        };
        let types = (0..width).map(sample_type).collect::<Vec<_>>();

        let samples = rows.iter().map(|&row| profile.samples[row]);
        let wakers: IndexSet<_, RandomState> = samples.clone().flat_map(|it| it.waker).collect();
        let waker_places = samples.clone().map(|sample| {
            sample.waker.and_then(|waker| wakers.get_index_of(&waker)).map_or(-1, |at| at as i64)
        });
        Self {
            types: with_wall(profile, types),
            sample_stacks: numbers.add_as_deltas(rows.iter().map(|&row| place(row).into())),
            sample_labels: numbers.add(samples.map(|sample| sample.labels.0.into())),
            sample_wakers: numbers.add(waker_places),
            wakers: wakers.iter().map(|it| (places[it.stack.index()], it.labels.0)).collect(),
            threads: threads.labels,
            set_threads: threads.by_labels,
        }
    }
}

/// The script adds wall time up from its parts, and so their times are stored once.
fn with_wall(profile: &Profile, mut types: Vec<SampleType>) -> Vec<SampleType> {
    let column =
        |part: (&str, &str)| profile.column(part.0).filter(|&at| profile.type_of(at) == part);
    let parts: Option<Vec<_>> = [CPU, OFF_CPU, SCHED_DELAY].into_iter().map(column).collect();
    if let (Some(parts), None) = (parts, profile.column(WALL.0)) {
        let (name, unit, base_factor) = (WALL.0.into(), WALL.1.into(), types[parts[0]].base_factor);
        types.push(SampleType { name, unit, base_factor, parts, ..SampleType::default() });
    }
    types
}

/// The profile's default, unless that is CPU time and the waits matter more. Idle threads wait
/// longer than any program works, so they count only in one that hardly ran.
pub fn most_telling_column(profile: &Profile) -> usize {
    let default = profile.default_column();
    let waits = profile.column(OFF_CPU.0);
    let Some(waits) = waits.filter(|_| profile.type_of(default) == CPU && !profile.is_difference())
    else {
        return default;
    };
    let cpu = profile.total(default);
    let hardly_ran = cpu < profile.duration_nanos / HARDLY_RUNNING;
    let counts = |(labels, _)| {
        hardly_ran || profile.label_values(labels, label::IDLE).any(|value| value == idle::NO)
    };
    let counts: Vec<_> = profile.labels.iter().map(counts).collect();
    let counted = profile.column_rows(waits).filter(|(sample, _)| counts[sample.labels.index()]);
    if counted.fold(0, |sum, (_, value)| value.saturating_add(sum)) > cpu { waits } else { default }
}

/// The threads that have times.
struct Threads {
    /// For each, the labels of its latest sample: a thread may be renamed.
    labels: Vec<u32>,
    /// For each set of labels, its thread or -1.
    by_labels: Vec<i32>,
}

impl Threads {
    fn of(profile: &Profile) -> Self {
        let mut latest = vec![None; profile.labels.len()];
        for timed in profile.times.columns().flat_map(|(_, times)| times) {
            let latest = &mut latest[profile.samples[timed.row as usize].labels.index()];
            *latest = Some(timed.end()).max(*latest);
        }
        let mut threads = IndexMap::<_, (i64, LabelsId), RandomState>::default();
        let thread = |((labels, _), latest): ((LabelsId, _), Option<i64>)| {
            let Some(latest) = latest else { return -1 };
            let identity = [[label::PID, label::PROCESS], [label::TID, label::THREAD]]
                .map(|keys| keys.iter().find_map(|key| profile.label(labels, key).copied()));
            let entry = threads.entry(identity);
            let thread = entry.index() as i32;
            let known = entry.or_insert((latest, labels));
            if latest > known.0 {
                *known = (latest, labels);
            }
            thread
        };
        let by_labels = profile.labels.iter().zip(latest).map(thread).collect();
        Self { labels: threads.values().map(|(_, labels)| labels.0).collect(), by_labels }
    }

    /// By thread and time, so that a track is one run of them.
    fn arrange(
        &self,
        profile: &Profile,
        times: &[Timed],
        positions: &[i64],
        numbers: &mut Numbers,
    ) -> Times {
        let thread =
            |timed: &Timed| self.by_labels[profile.samples[timed.row as usize].labels.index()];
        let mut sorted: Vec<_> =
            times.iter().map(|timed| (thread(timed), timed.start, timed)).collect();
        sorted.sort_unstable_by_key(|&(thread, start, _)| (thread, start));
        let end_of = |thread| sorted.partition_point(|it| it.0 <= thread);
        let times = sorted.iter().map(|it| it.2);
        let starts = times.clone().map(|timed| timed.start.saturating_sub(profile.time_nanos));
        Times {
            thread_ends: (0..self.labels.len() as i32).map(end_of).collect(),
            samples: numbers.add(times.clone().map(|timed| positions[timed.row as usize])),
            starts: numbers.add_as_deltas(starts),
            lengths: numbers.add(times.clone().map(|timed| timed.length)),
            amounts: numbers.add(times.map(|timed| timed.amount)),
        }
    }
}
