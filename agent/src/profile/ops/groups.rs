//! Costs by the values of labels.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::costs::Cost;
use super::frames::{Frames, NameId};
use crate::profile::{Id, LabelsId, LocationId, Profile, Sample, StackId};

/// The samples that have the same values of some labels.
pub struct Group {
    /// One for each label, and empty where the samples lack it.
    pub values: Vec<String>,
    pub total: i64,
    rows: Vec<(StackId, i64)>,
}

impl Profile {
    /// Of the stacks that `is_kept` has, in the order of their values.
    pub fn groups(&self, keys: &[impl AsRef<str>], column: usize, is_kept: &[bool]) -> Vec<Group> {
        let mut by_labels = vec![Vec::new(); self.labels.len()];
        for (sample, value) in self.column_rows(column) {
            if value != 0 && is_kept[sample.stack.index()] {
                by_labels[sample.labels.index()].push((sample.stack, value));
            }
        }
        let mut by_values = BTreeMap::<_, Vec<_>>::new();
        for ((id, _), rows) in
            self.labels.iter().zip(by_labels).filter(|(_, rows)| !rows.is_empty())
        {
            let values = keys.iter().map(|key| self.joined_values(id, key.as_ref()));
            by_values.entry(values.collect::<Vec<_>>()).or_default().extend(rows);
        }
        let group = |(values, rows): (_, Vec<(_, i64)>)| {
            let total = rows.iter().fold(0, |sum, row| row.1.saturating_add(sum));
            Group { values, total, rows }
        };
        by_values.into_iter().map(group).collect()
    }

    fn joined_values(&self, labels: LabelsId, key: &str) -> String {
        self.label_values(labels, key).collect::<Vec<_>>().join(",")
    }

    /// With a frame `KEY=VALUE` above the root of each stack for each of these labels, outermost
    /// first.
    pub fn rooted_by(&self, keys: &[String]) -> Cow<'_, Profile> {
        if keys.is_empty() {
            return Cow::Borrowed(self);
        }
        let mut rooted = Profile { stacks: Default::default(), ..self.clone() };
        let mut locations = foldhash::HashMap::<String, LocationId>::default();
        let mut roots = vec![None; self.labels.len()];
        let mut frames = Vec::new();
        for (row, &Sample { stack, labels, .. }) in self.samples.iter().enumerate() {
            let mut root = |key: &String| {
                let name = label_title(key, &self.joined_values(labels, key));
                *locations.entry(name).or_insert_with_key(|name| rooted.named_location(name))
            };
            let roots: &Vec<_> = roots[labels.index()]
                .get_or_insert_with(|| keys.iter().rev().map(&mut root).collect());
            frames.clear();
            frames.extend(self.stacks[stack].iter().chain(roots));
            rooted.samples[row].stack = rooted.stacks.intern(&frames);
            if let Some(waker) = &mut rooted.samples[row].waker {
                waker.stack = rooted.stacks.intern(&self.stacks[waker.stack]);
            }
        }
        Cow::Owned(rooted)
    }
}

/// How a report names the samples that have this value, or lack the label.
pub fn label_title(key: &str, value: &str) -> String {
    if value.is_empty() { format!("no {key}") } else { format!("{key}={value}") }
}

/// For each group, the functions that have a cost in it.
pub fn costs_by_group<'a>(
    profile: &'a Profile,
    frames: &'a Frames,
    groups: &'a [Group],
) -> impl Iterator<Item = (&'a Group, Vec<(NameId, Cost)>)> {
    let mut accumulator = frames.keys.accumulator();
    groups.iter().map(move |group| {
        let names = |stack| frames.keys.along(&profile.stacks[stack]);
        group.rows.iter().for_each(|&(stack, weight)| accumulator.add(names(stack), weight));
        let met = group.rows.iter().flat_map(|&(stack, _)| names(stack));
        let costs = met.map(|name| (name, accumulator.take(name)));
        (group, costs.filter(|&(_, cost)| cost != Cost::default()).collect())
    })
}
