//! Adding profiles together, value by value.

use std::ops::Range;

use anyhow::{Result, ensure};
use foldhash::{HashMap, HashSet};

use super::copy::{Copier, Target};
use super::origin::{COMMAND_RUN, END, MERGED_RUNS};
use crate::limits::profiles::MAX_TIMES;
use crate::profile::{Id, Profile, Sample, Timed};

/// Sums profiles, one at a time. Samples with equal stacks and labels become one.
///
/// The sum has every sample type of its parts, so that a history stays readable across a change of
/// the agent's events. Its time is the earliest, its duration the sum, its period the longest.
/// A column has times if all of its cost has them, and the sum has no more than [`MAX_TIMES`].
#[derive(Default)]
pub(super) struct Sum {
    target: Target,
    rows: Rows,
    times: HashMap<usize, Vec<Timed>>,
    untimed_columns: HashSet<usize>,
    times_added: usize,
    runs: u32,
    end_nanos: i64,
    /// Of the parts that have a date.
    spans: Vec<Range<i64>>,
}

/// Finds a sample in the sum. Most stacks have only one, which takes no hashing.
#[derive(Default)]
struct Rows {
    /// By stack.
    first: Vec<Option<u32>>,
    others: HashMap<Sample, u32>,
}

impl Rows {
    /// The length of `samples` if it is new.
    fn position(&mut self, sample: Sample, samples: &[Sample]) -> u32 {
        let next = samples.len() as u32;
        let first = *self.first[sample.stack.index()].get_or_insert(next);
        if first == next || samples[first as usize] == sample {
            return first;
        }
        *self.others.entry(sample).or_insert(next)
    }
}

/// How far the end may lie from the start plus the duration before a comment has to give it.
const END_TOLERANCE_NANOS: u64 = 1_000_000_000;

impl Sum {
    /// Fails, and changes nothing, if the profile measures something else than those before it.
    pub fn add(&mut self, source: &Profile) -> Result<()> {
        if self.runs > 0 {
            check_compatible(&self.target.profile, source)?;
        }
        self.add_samples(source);
        self.runs = self.runs.saturating_add(source.runs());
        self.end_nanos = self.end_nanos.max(source.end_nanos());
        if source.time_nanos != 0 {
            self.spans.extend(source.recorded_spans());
        }
        Ok(())
    }

    /// For a part of a profile that has been added already, and so is no run of its own.
    pub fn add_samples(&mut self, source: &Profile) {
        let is_first = self.runs == 0;
        self.target.joins_mappings = true;

        let mut copier = Copier::new(source, &mut self.target);
        let columns = if is_first {
            copier.header();
            (0..source.sample_types.len()).collect()
        } else {
            extend_header(&mut copier, source)
        };
        copier.prepare_all_samples();
        self.rows.first.resize(copier.target.profile.stacks.len(), None);
        let width = copier.target.profile.sample_types.len();
        let mut rows = Vec::with_capacity(source.samples.len());
        for (sample, values) in source.rows() {
            let sample = copier.sample(sample);
            let sum = &mut copier.target.profile;
            let row = self.rows.position(sample, &sum.samples);
            if row as usize == sum.samples.len() {
                sum.samples.push(sample);
                sum.values.resize(sum.values.len() + width, 0);
            }
            for (&column, &value) in columns.iter().zip(values) {
                let cell = &mut sum.values[row as usize * width + column];
                *cell = cell.saturating_add(value);
            }
            rows.push(row);
        }
        self.add_times(source, &columns, &rows);
    }

    /// `columns` and `rows` give the places in the sum of those of `source`.
    fn add_times(&mut self, source: &Profile, columns: &[usize], rows: &[u32]) {
        self.times_added += source.times.count();
        if self.times_added > MAX_TIMES {
            return self.times.clear();
        }
        for (from, &to) in columns.iter().enumerate() {
            match source.times.of(from) {
                _ if self.untimed_columns.contains(&to) => {}
                Some(times) => {
                    let moved = |&timed: &Timed| Timed { row: rows[timed.row as usize], ..timed };
                    self.times.entry(to).or_default().extend(times.iter().map(moved));
                }
                None if source.column_rows(from).all(|(_, value)| value == 0) => {}
                None => {
                    self.untimed_columns.insert(to);
                    self.times.remove(&to);
                }
            }
        }
    }

    /// Sets the time of a sum that has no duration.
    pub fn date_instant(&mut self, time_nanos: i64) {
        if self.target.profile.duration_nanos == 0 {
            self.target.profile.time_nanos = time_nanos;
        }
    }

    pub fn finish(self) -> Profile {
        let mut sum = self.target.profile;
        self.times.into_iter().for_each(|(column, times)| sum.times.set(column, times));
        sum.drop_empty_samples();
        let mut seen = HashSet::default();
        sum.comments.retain(|&text| seen.insert(text));
        sum.remove_comments(MERGED_RUNS);
        sum.remove_comments(END);
        let is_elsewhere = sum.end_nanos().abs_diff(self.end_nanos) > END_TOLERANCE_NANOS;
        if sum.set_pauses(self.spans) || sum.time_nanos != 0 && is_elsewhere {
            sum.add_comment(&format!("{END}{}", self.end_nanos));
        }
        if self.runs > 1 && sum.has_comment(COMMAND_RUN) {
            sum.add_comment(&format!("{MERGED_RUNS}{}", self.runs));
        }
        sum
    }
}

fn check_compatible(sum: &Profile, source: &Profile) -> Result<()> {
    let mut in_common = sum.sample_types.is_empty() || source.sample_types.is_empty();
    for column in 0..source.sample_types.len() {
        let (name, unit) = source.type_of(column);
        if let Some(known) = sum.column(name) {
            let known = sum.type_of(known).1;
            ensure!(
                unit == known,
                "sample type {name:?} is in {unit:?}, and in {known:?} before it"
            );
            in_common = true;
        }
    }
    ensure!(
        in_common,
        "it measures {}, and the profiles before it {}",
        source.type_list(),
        sum.type_list()
    );
    Ok(())
}

/// Returns, for each of the source's columns, its place in the sum.
fn extend_header(copier: &mut Copier, source: &Profile) -> Vec<usize> {
    let kinds: Vec<_> = source.sample_types.iter().map(|&kind| copier.value_type(kind)).collect();
    let comments: Vec<_> = source.comments.iter().map(|&text| copier.string(text)).collect();
    let period_type = source.period_type.map(|kind| copier.value_type(kind));
    let sum = &mut copier.target.profile;
    sum.comments.extend(comments);
    sum.duration_nanos = sum.duration_nanos.saturating_add(source.duration_nanos);
    if sum.time_nanos == 0 || (source.time_nanos != 0 && source.time_nanos < sum.time_nanos) {
        sum.time_nanos = source.time_nanos;
    }
    sum.period_type = sum.period_type.or(period_type);
    if sum.period_type == period_type {
        sum.period = sum.period.max(source.period);
    }
    if kinds == sum.sample_types {
        return (0..kinds.len()).collect();
    }

    let old_width = sum.sample_types.len();
    // A new last column must not become the default by accident.
    if let Some(kind) = sum.sample_types.get(sum.default_column()) {
        sum.default_sample_type = kind.name;
    }
    let place = |kind| {
        sum.sample_types.iter().position(|&known| known == kind).unwrap_or_else(|| {
            sum.sample_types.push(kind);
            sum.sample_types.len() - 1
        })
    };
    let columns = kinds.into_iter().map(place).collect();
    let width = sum.sample_types.len();
    if width > old_width {
        let old = std::mem::replace(&mut sum.values, vec![0; sum.samples.len() * width]);
        for (new, old) in sum.values.chunks_mut(width).zip(old.chunks(old_width.max(1))) {
            new[..old_width].copy_from_slice(old);
        }
    }
    columns
}

impl Profile {
    /// Drops samples in place. The tables keep their rows.
    pub fn retain_samples(&mut self, mut keep: impl FnMut(Sample, &[i64]) -> bool) {
        let is_kept: Vec<_> = self.rows().map(|(sample, values)| keep(sample, values)).collect();
        self.retain_rows(&is_kept);
    }

    /// Those with no value and no times. A gauge that rose and fell again has times.
    pub fn drop_empty_samples(&mut self) {
        let has_value = |(_, values): (_, &[i64])| values.iter().any(|&value| value != 0);
        let mut is_kept: Vec<_> = self.rows().map(has_value).collect();
        for timed in self.times.columns().flat_map(|(_, times)| times) {
            is_kept[timed.row as usize] = true;
        }
        self.retain_rows(&is_kept);
    }

    fn retain_rows(&mut self, is_kept: &[bool]) {
        let width = self.sample_types.len();
        let (mut kept, mut new_rows) = (0, vec![None; is_kept.len()]);
        for row in (0..is_kept.len()).filter(|&row| is_kept[row]) {
            self.samples[kept] = self.samples[row];
            self.values.copy_within(row * width..(row + 1) * width, kept * width);
            new_rows[row] = Some(kept as u32);
            kept += 1;
        }
        self.times.move_rows(|row| new_rows[row]);
        self.samples.truncate(kept);
        self.values.truncate(kept * width);
    }
}
