//! Writing a pprof file whose samples have chosen times and wakers.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use prost::Message as _;
use prost::encoding::{bytes, uint64};

use crate::{Crafted, proto};

/// Rootward's own fields: the times of a profile, and the waker of a sample.
const OWN_FIELD: u32 = 1000;

const TYPES: [(&str, &str); 5] = [
    ("samples", "count"),
    ("cpu", "nanoseconds"),
    ("off_cpu", "nanoseconds"),
    ("sched_delay", "nanoseconds"),
    ("inuse_space", "bytes"),
];

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Thread<'a> {
    pub process: (&'a str, i64),
    pub thread: (&'a str, i64),
}

/// A stack, as [`Crafted::add`] takes it, in a thread.
type Place<'a> = (Thread<'a>, &'a str);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Row<'a> {
    place: Place<'a>,
    labels: &'a [(&'a str, &'a str)],
    waker: Option<Place<'a>>,
}

/// Times are microseconds from the profile's start.
pub struct TimedProfile<'a> {
    crafted: Crafted,
    rows: HashMap<Row<'a>, usize>,
    /// For each type: start, row, length and amount.
    times: [Vec<(i64, usize, i64, i64)>; TYPES.len()],
}

impl<'a> TimedProfile<'a> {
    /// It starts at `start_seconds` after the epoch.
    pub fn create(path: impl AsRef<Path>, start_seconds: i64, length: i64) -> Self {
        let mut crafted = Crafted::create(path, "");
        for (name, unit) in &TYPES[2..] {
            let kind =
                proto::ValueType { r#type: crafted.string(name), unit: crafted.string(unit) };
            crafted.header.sample_type.push(kind);
        }
        crafted.header.default_sample_type = crafted.string("cpu");
        crafted.header.time_nanos = start_seconds * 1_000_000_000;
        crafted.header.duration_nanos = length * 1000;
        Self { crafted, rows: HashMap::new(), times: Default::default() }
    }

    fn add(&mut self, column: usize, row: Row<'a>, start: i64, length: i64, amount: i64) {
        let next = self.rows.len();
        self.times[column].push((start, *self.rows.entry(row).or_insert(next), length, amount));
    }

    /// One sample of [`Crafted::PERIOD`].
    pub fn tick(&mut self, place: Place<'a>, time: i64) {
        let row = Row { place, labels: &[], waker: None };
        self.add(0, row, time, 0, 1);
        self.add(1, row, time, 0, Crafted::PERIOD);
    }

    pub fn wait(
        &mut self,
        place: Place<'a>,
        labels: &'a [(&'a str, &'a str)],
        time: std::ops::Range<i64>,
        waker: Option<Place<'a>>,
    ) {
        let length = time.end - time.start;
        self.add(2, Row { place, labels, waker }, time.start, length, length * 1000);
    }

    pub fn runnable(&mut self, place: Place<'a>, time: std::ops::Range<i64>) {
        let length = time.end - time.start;
        self.add(3, Row { place, labels: &[], waker: None }, time.start, length, length * 1000);
    }

    /// Changes the gauge `inuse_space`.
    pub fn allocate(&mut self, place: Place<'a>, time: i64, bytes: i64) {
        self.add(4, Row { place, labels: &[], waker: None }, time, 0, bytes);
    }

    pub fn finish(mut self) -> PathBuf {
        let mut values = vec![[0; TYPES.len()]; self.rows.len()];
        for (column, times) in self.times.iter_mut().enumerate() {
            times.iter().for_each(|&(_, row, _, amount)| values[row][column] += amount);
            times.sort_unstable();
        }
        let mut rows: Vec<_> = self.rows.drain().collect();
        rows.sort_unstable_by_key(|&(_, row)| row);
        let mut fields = Vec::new();
        for ((Row { place, labels, waker }, _), values) in rows.into_iter().zip(values) {
            let mut sample = self.sample(place, labels, &values);
            if let Some(waker) = waker {
                bytes::encode(OWN_FIELD, &self.sample(waker, &[], &[]), &mut sample);
            }
            bytes::encode(2, &sample, &mut fields);
        }
        for column in (0..TYPES.len()).filter(|&column| !self.times[column].is_empty()) {
            bytes::encode(OWN_FIELD, &self.column(column), &mut fields);
        }
        self.crafted.append(&fields);
        self.crafted.finish()
    }

    fn sample(
        &mut self,
        (thread, stack): Place,
        labels: &[(&str, &str)],
        value: &[i64],
    ) -> Vec<u8> {
        let crafted = &mut self.crafted;
        let location_id = stack.rsplit(';').map(|frames| crafted.location(frames)).collect();
        let names = [("process", thread.process.0), ("thread", thread.thread.0)];
        let texts = labels.iter().chain(&names).map(|&(key, text)| (key, text, 0));
        let ids = [("pid", "", thread.process.1), ("tid", "", thread.thread.1)];
        let label = texts.chain(ids).map(|(key, text, num)| proto::Label {
            key: crafted.string(key),
            str: crafted.string(text),
            num,
            ..Default::default()
        });
        proto::Sample { location_id, value: value.into(), label: label.collect() }.encode_to_vec()
    }

    /// As agent/src/format/pprof/times.rs has it, in the plainest way.
    fn column(&self, column: usize) -> Vec<u8> {
        let times = &self.times[column];
        let first = self.crafted.header.time_nanos + 1000 * times[0].0;
        let gaps = times.windows(2).map(|pair| pair[1].0 - pair[0].0);
        let lists: [Vec<i64>; 8] = [
            vec![column as i64],
            vec![0],
            vec![1000],
            vec![1],
            [first].into_iter().chain(gaps).collect(),
            times.iter().map(|it| (it.1 as i64) << 1 | 1).collect(),
            times.iter().map(|it| if it.2 == 0 { 0 } else { it.2 + 1 }).collect(),
            times.iter().map(|it| it.3 << 1 ^ it.3 >> 63).collect(),
        ];
        let mut message = Vec::new();
        for (field, list) in (1..).zip(lists) {
            let numbers: Vec<_> = list.into_iter().map(|number| number as u64).collect();
            uint64::encode_packed(field, &numbers, &mut message);
        }
        message
    }
}
