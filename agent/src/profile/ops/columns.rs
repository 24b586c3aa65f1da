//! Choosing one sample type, and adding it up.

use anyhow::{Context, Result, ensure};

use crate::profile::{Id, LocationId, Profile, Sample};

/// pprof's mark on the samples of a difference that come from its base, and are negative.
pub const BASE_LABEL: &str = "pprof::base";

impl Profile {
    /// The sample type that the profile asks to be shown first, else the last, as in pprof.
    pub fn default_column(&self) -> usize {
        let named = self.sample_types.iter().position(|kind| kind.name == self.default_sample_type);
        named.unwrap_or(self.sample_types.len().saturating_sub(1))
    }

    /// The sample type that the user named, or the default one.
    pub fn choose_column(&self, name: Option<&str>) -> Result<usize> {
        ensure!(!self.sample_types.is_empty(), "the profile has no sample types");
        let Some(name) = name else { return Ok(self.default_column()) };
        let alike = || self.type_names().position(|other| other.eq_ignore_ascii_case(name));
        self.column(name).or_else(alike).with_context(|| {
            format!("no sample type {name:?}: the profile has {}", self.type_list())
        })
    }

    pub fn type_names(&self) -> impl Iterator<Item = &str> {
        self.sample_types.iter().map(|kind| &self.strings[kind.name])
    }

    /// The sample types, for a message.
    pub(super) fn type_list(&self) -> String {
        let names: Vec<_> = self.type_names().map(|name| name.escape_debug().to_string()).collect();
        names.join(", ")
    }

    /// A column's name and unit.
    pub fn type_of(&self, column: usize) -> (&str, &str) {
        let kind = self.sample_types.get(column).copied().unwrap_or_default();
        (&self.strings[kind.name], &self.strings[kind.unit])
    }

    /// Each sample with its value in one column.
    pub fn column_rows(&self, column: usize) -> impl Iterator<Item = (Sample, i64)> {
        self.rows().map(move |(sample, values)| (sample, values[column]))
    }

    /// A column added up by stack, indexed by `StackId`.
    pub fn stack_weights(&self, column: usize) -> Vec<i64> {
        let mut weights = vec![0i64; self.stacks.len()];
        for (sample, value) in self.column_rows(column) {
            let weight = &mut weights[sample.stack.index()];
            *weight = weight.saturating_add(value);
        }
        weights
    }

    /// Each stack whose weight is not zero, with that weight.
    pub fn weighted_stacks(&self, weights: &[i64]) -> impl Iterator<Item = (&[LocationId], i64)> {
        let stacks = self.stacks.iter().map(|(_, stack)| stack);
        stacks.zip(weights.iter().copied()).filter(|&(_, weight)| weight != 0)
    }

    /// The locations of the stacks whose weight is not zero.
    pub fn used_locations(&self, weights: &[i64]) -> Vec<LocationId> {
        let mut is_used = vec![false; self.locations.len()];
        for (stack, _) in self.weighted_stacks(weights) {
            stack.iter().for_each(|location| is_used[location.index()] = true);
        }
        self.locations.iter().map(|(id, _)| id).filter(|id| is_used[id.index()]).collect()
    }

    pub fn total(&self, column: usize) -> i64 {
        self.column_rows(column).fold(0, |sum, (_, value)| sum.saturating_add(value))
    }

    /// What shares are shares of. As in pprof, that of a difference is its base.
    pub fn whole(&self, column: usize) -> i64 {
        let is_base = |(id, _)| self.label(id, BASE_LABEL).is_some();
        let is_base: Vec<_> = self.labels.iter().map(is_base).collect();
        let mut sizes = [0i64; 2];
        for (sample, value) in self.column_rows(column) {
            let size = &mut sizes[usize::from(is_base[sample.labels.index()])];
            *size = size.saturating_add(value.saturating_abs());
        }
        if sizes[1] > 0 { sizes[1] } else { sizes[0] }
    }
}
