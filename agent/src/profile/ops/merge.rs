//! Merging profiles: costs add up, and of a process's snapshots only the latest counts.

use anyhow::{Result, ensure};
use foldhash::HashMap;

use super::snapshots::{Snapshots, SnapshotsOf};
use super::sum::Sum;
use crate::profile::Profile;

#[derive(Default)]
pub struct Merger {
    sum: Sum,
    snapshots: Snapshots,
    /// For each sample type so far.
    is_snapshot: HashMap<String, bool>,
}

impl Merger {
    /// `snapshots_of` overrules what the files say of their processes.
    pub fn new(snapshots_of: Option<SnapshotsOf>) -> Self {
        Self { snapshots: Snapshots::new(snapshots_of), ..Self::default() }
    }

    /// Fails if the profile measures something else than those before it.
    pub fn add(&mut self, source: &Profile) -> Result<()> {
        let source = source.pruned();
        let is_snapshot = source.snapshot_columns();
        for (name, &is_snapshot) in source.type_names().zip(&is_snapshot) {
            let kinds = ["a change over its duration", "a snapshot"];
            ensure!(
                *self.is_snapshot.entry(name.into()).or_insert(is_snapshot) == is_snapshot,
                "its {name:?} is {}, and that of the profiles before it {}",
                kinds[usize::from(is_snapshot)],
                kinds[usize::from(!is_snapshot)]
            );
        }
        if !is_snapshot.contains(&true) {
            return self.sum.add(&source);
        }
        self.sum.add(&source.without_snapshots())?;
        self.snapshots.add(&source)
    }

    pub fn snapshots(&self) -> &Snapshots {
        &self.snapshots
    }

    pub fn finish(mut self) -> Profile {
        let latest = self.snapshots.latest_time();
        self.snapshots.into_labelled().for_each(|snapshot| self.sum.add_samples(&snapshot));
        if let Some(time) = latest {
            self.sum.date_instant(time);
        }
        self.sum.finish()
    }
}
