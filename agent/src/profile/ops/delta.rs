//! One profile less another.

use anyhow::{Result, ensure};

use super::Merger;
use super::columns::BASE_LABEL;
use super::origin::{AGENT_WINDOW, COMMAND_RUN};
use crate::profile::{Id, Profile};

impl Profile {
    /// As pprof's `-diff_base` has it: the samples of `base`, times `factor`, stay apart from ours,
    /// negative and labelled. That keeps the size of both sides.
    pub fn compared_to(&self, mut base: Profile, factor: f64) -> Result<Profile> {
        base.negate(factor);
        let mark = base.text_label(BASE_LABEL, "true");
        let marked = base.labels.iter().map(|(_, labels)| [labels, &[mark]].concat());
        let marked: Vec<_> = marked.collect();
        let marked: Vec<_> = marked.iter().map(|labels| base.labels.intern(labels)).collect();
        base.samples.iter_mut().for_each(|sample| sample.labels = marked[sample.labels.index()]);
        self.plus(&base)
    }

    /// What was added since `earlier`, for profiles that count from the start of their process.
    pub fn added_since(&self, mut earlier: Profile) -> Result<Profile> {
        ensure!(
            self.time_nanos == 0 || earlier.time_nanos <= self.time_nanos,
            "BASE was taken after NEW: give the earlier profile first"
        );
        earlier.negate(1.0);
        let mut delta = self.plus(&earlier)?;
        let has_times = earlier.time_nanos > 0 && self.time_nanos > 0;
        delta.duration_nanos = if has_times { self.time_nanos - earlier.time_nanos } else { 0 };
        for column in delta.cumulative_columns() {
            ensure!(
                delta.total(column) >= 0,
                "NEW has less {} than BASE: the process restarted between them, or they are of two",
                delta.type_of(column).0
            );
        }
        Ok(delta)
    }

    /// The sample types that Go counts from the start of the process.
    pub fn cumulative_columns(&self) -> impl Iterator<Item = usize> {
        let names = ["alloc_objects", "alloc_space", "contentions", "delay"];
        names.into_iter().filter_map(|name| self.column(name))
    }

    fn plus(&self, other: &Profile) -> Result<Profile> {
        let mut merger = Merger::new();
        merger.add(self)?;
        merger.add(other)?;
        let mut sum = merger.finish();
        sum.comments.retain(|&text| ![AGENT_WINDOW, COMMAND_RUN].contains(&&sum.strings[text]));
        sum.duration_nanos = self.duration_nanos;
        Ok(sum)
    }

    fn negate(&mut self, factor: f64) {
        // Each rounding error is carried to the next sample, or many counts of one would all vanish.
        let mut errors = vec![0.0; self.sample_types.len()];
        for row in self.values.chunks_mut(errors.len().max(1)) {
            for (value, error) in row.iter_mut().zip(&mut errors) {
                if factor != 1.0 && *value != 0 {
                    let exact = *value as f64 * factor + *error;
                    *value = exact.round_ties_even() as i64;
                    *error = exact - exact.round_ties_even();
                }
                *value = value.saturating_neg();
            }
        }
    }
}
