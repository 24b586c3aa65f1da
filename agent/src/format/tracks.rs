//! A profile as each thread's samples in the order of time, which is how timeline viewers take it.

use std::collections::BTreeMap;

use anyhow::Result;

use crate::profile::contract::sample_type::{CPU, OFF_CPU, SAMPLES, SCHED_DELAY, WALL};
use crate::profile::{Id, Profile, Timed, label};

/// One thread, or all samples that name none.
pub struct Track {
    pub pid: u32,
    pub tid: u32,
    pub process: String,
    pub thread: String,
    /// Each with its column. They start in nanoseconds from the profile's start.
    pub samples: Vec<(usize, Timed)>,
}

pub struct Tracks {
    /// The costliest first.
    pub tracks: Vec<Track>,
    pub sample_type: String,
    pub unit: String,
    /// Without times, all samples start at 0.
    pub has_times: bool,
}

impl Tracks {
    /// Unless a sample type is `asked` for, a recording with waits shows all of each thread's time.
    pub fn new(profile: &Profile, asked: Option<&str>) -> Result<Self> {
        let chosen = profile.choose_column(asked)?;
        let parts = [CPU, OFF_CPU, SCHED_DELAY].map(|(name, _)| profile.column(name));
        let parts = Vec::from_iter(parts.into_iter().flatten());
        let is_wall = parts.len() > 1
            && (profile.type_of(chosen) == WALL || asked.is_none() && parts.contains(&chosen));
        let (columns, (name, unit)) =
            if is_wall { (parts, WALL) } else { (vec![chosen], profile.type_of(chosen)) };
        let is_level = profile.snapshot_columns();
        let has_times = columns.iter().all(|&it| profile.times.of(it).is_some() && !is_level[it]);

        let mut tracks = BTreeMap::new();
        let mut track_of_labels = vec![None; profile.labels.len()];
        let mut by_track = Vec::<Track>::new();
        for (row, (sample, values)) in profile.rows().enumerate() {
            let track = *track_of_labels[sample.labels.index()].get_or_insert_with(|| {
                let [pid, tid, process, thread] =
                    [label::PID, label::TID, label::PROCESS, label::THREAD].map(|key| {
                        profile
                            .label_values(sample.labels, key)
                            .next()
                            .unwrap_or_default()
                            .into_owned()
                    });
                let [pid, tid] = [pid, tid].map(|number| number.parse().unwrap_or(0));
                // A thread that renames itself stays one thread.
                let key = (
                    pid,
                    tid,
                    process.clone(),
                    if tid == 0 { thread.clone() } else { String::new() },
                );
                let index = *tracks.entry(key).or_insert_with(|| {
                    by_track.push(Track {
                        pid,
                        tid,
                        process,
                        thread: String::new(),
                        samples: Vec::new(),
                    });
                    by_track.len() - 1
                });
                by_track[index].thread = thread;
                index
            });
            for &column in &columns {
                let whole = [Timed {
                    row: row as u32,
                    start: profile.time_nanos,
                    length: 0,
                    amount: values[column],
                }];
                let times = if has_times { profile.times.of_row(column, row) } else { &whole };
                let moved = |it: &Timed| {
                    (
                        column,
                        Timed { start: it.start.saturating_sub(profile.time_nanos).max(0), ..*it },
                    )
                };
                by_track[track].samples.extend(times.iter().filter(|it| it.amount != 0).map(moved));
            }
        }
        by_track.retain(|track| !track.samples.is_empty());
        for track in &mut by_track {
            track.samples.sort_by_key(|(_, timed)| timed.start);
        }
        let is_idle = profile.idle_labels();
        by_track.sort_by_cached_key(|track| {
            let is_work =
                |(_, it): &&(_, Timed)| !is_idle[profile.samples[it.row as usize].labels.index()];
            -track.samples.iter().filter(is_work).map(|(_, it)| i128::from(it.amount)).sum::<i128>()
        });
        Ok(Self { tracks: by_track, sample_type: name.into(), unit: unit.into(), has_times })
    }

    pub fn is_time(&self) -> bool {
        self.unit == CPU.1
    }
}

/// Whether the column's amounts are time on a CPU, or samples of it.
pub fn is_on_cpu(profile: &Profile, column: usize) -> bool {
    [CPU, SAMPLES].contains(&profile.type_of(column))
}
