//! Keeping the latest snapshot of each process.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use foldhash::HashMap;

use super::frames::Frames;
use super::snapshot_origin::{Origin, SNAPSHOT_COMMENT, SNAPSHOT_LABEL};
use super::sum::Sum;
use crate::profile::{Id, LabelsId, Profile};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum SnapshotsOf {
    /// Only the latest snapshot of each program counts
    SameProcess,
    /// All snapshots add up
    SeparateProcesses,
}

struct Snapshot {
    origin: Origin,
    profile: Profile,
    /// Each function's own part of a running total, if there is one.
    running_totals: HashMap<String, i64>,
}

#[derive(Default)]
pub struct Snapshots {
    stated: Option<SnapshotsOf>,
    /// By kind and program.
    latest: BTreeMap<(String, String), Vec<Snapshot>>,
    /// How many gave way to a later one.
    pub superseded: u64,
}

impl Snapshots {
    pub(super) fn new(stated: Option<SnapshotsOf>) -> Self {
        Self { stated, ..Self::default() }
    }

    pub(super) fn add(&mut self, profile: &Profile) -> Result<()> {
        // An empty mutex profile looks like an empty block profile, and must not replace a full one.
        if profile.samples.is_empty() && profile.running_total_columns().next().is_some() {
            return Ok(());
        }
        let mut parts = by_process(profile).into_iter();
        parts.try_for_each(|(origin, rows)| self.offer(Snapshot::new(profile, origin, rows)))
    }

    fn offer(&mut self, new: Snapshot) -> Result<()> {
        let key = (new.origin.kind.clone(), new.origin.program.clone());
        let others = self.latest.entry(key).or_default();
        for other in others.iter_mut() {
            let is_later = new.origin.time >= other.origin.time;
            let (earlier, later) = if is_later { (&*other, &new) } else { (&new, &*other) };
            let is_same = match self.stated {
                Some(stated) => stated == SnapshotsOf::SameProcess,
                None => earlier.is_followed_by(later)?,
            };
            if is_same {
                self.superseded += 1;
                if is_later {
                    *other = new;
                }
                return Ok(());
            }
        }
        others.push(new);
        Ok(())
    }

    fn iter(&self) -> impl Iterator<Item = &Snapshot> {
        self.latest.values().flatten()
    }

    pub fn count(&self) -> u64 {
        self.iter().count() as u64
    }

    pub(super) fn latest_time(&self) -> Option<i64> {
        self.iter().map(|snapshot| snapshot.origin.time).max()
    }

    /// The runs of a comparison: one for each process, but one for all those of a recording.
    pub(super) fn each_run(&self, mut visit: impl FnMut(&Profile) -> Result<()>) -> Result<()> {
        let mut recorded = None::<Sum>;
        for Snapshot { origin, profile, .. } in self.iter() {
            match origin.has_pid {
                true => recorded.get_or_insert_default().add(profile)?,
                false => visit(profile)?,
            }
        }
        recorded.map_or(Ok(()), |sum| visit(&sum.finish()))
    }

    /// Each says which it is, so that a merge of them can be taken apart when it is merged again.
    pub(super) fn into_labelled(self) -> impl Iterator<Item = Profile> {
        self.latest.into_values().flatten().map(|Snapshot { origin, mut profile, .. }| {
            origin.store_in(&mut profile);
            profile
        })
    }
}

impl Snapshot {
    fn new(source: &Profile, origin: Origin, rows: Vec<usize>) -> Self {
        let mut profile = source.select(rows);
        let is_sum: Vec<_> =
            source.snapshot_columns().iter().map(|is_snapshot| !is_snapshot).collect();
        profile.clear_columns(&is_sum);
        profile.comments.clear();
        profile.duration_nanos = 0;
        let mut running_totals = HashMap::default();
        if let Some(column) = source.running_total_columns().next() {
            let frames = Frames::new(&profile);
            let costs = frames.keys.costs(&profile, &profile.stack_weights(column));
            let leaves = frames.names().zip(costs).filter(|(_, cost)| cost.own != 0);
            running_totals.extend(leaves.map(|(name, cost)| (name.into(), cost.own)));
        }
        Self { origin, profile, running_totals }
    }

    /// Whether `later` is of the same process.
    fn is_followed_by(&self, later: &Self) -> Result<bool> {
        const ADVICE: &str =
            "say which with --snapshots same-process or --snapshots separate-processes";
        let falls = || {
            let later = |name| later.running_totals.get(name).copied().unwrap_or(0);
            self.running_totals.iter().any(|(name, &total)| later(name) < total)
        };
        match self.origin.is_same_process(&later.origin) {
            Some(true) => {
                ensure!(
                    !falls(),
                    "it and a snapshot before it seem to be of one process, \
                     but their running totals fall, as if of two: {ADVICE}"
                );
                Ok(true)
            }
            Some(false) => Ok(false),
            None if falls() => Ok(false),
            None => bail!(
                "it is a snapshot ({}), and those of one process must not be added up over time. \
                 It has no pid or random address to tell whether the one before it is of the same \
                 process or of another: {ADVICE}",
                self.origin.kind.escape_debug()
            ),
        }
    }
}

/// The rows of each process.
fn by_process(profile: &Profile) -> Vec<(Origin, Vec<usize>)> {
    let stored = Origin::stored_in(profile);
    let key_of = |labels: LabelsId| match stored.is_empty() {
        true => Origin::process_of(profile, labels),
        false => profile.label_values(labels, SNAPSHOT_LABEL).next().map(String::from),
    };
    let keys: Vec<_> = profile.labels.iter().map(|(labels, _)| key_of(labels)).collect();
    let mut rows = BTreeMap::<_, Vec<_>>::new();
    for (row, sample) in profile.samples.iter().enumerate() {
        rows.entry(keys[sample.labels.index()].as_deref()).or_default().push(row);
    }
    let mut parts = Vec::new();
    for origin in &stored {
        parts.push((origin.clone(), rows.remove(&Some(&*origin.name)).unwrap_or_default()));
    }
    if !stored.is_empty() {
        // The other rows of a merge hold only what adds up.
        return parts;
    }
    if rows.is_empty() && profile.duration_nanos == 0 {
        rows.insert(None, Vec::new());
    }
    let origin = |process: Option<&str>| match process {
        Some(process) => Origin::of_process(profile, process.into()),
        None if profile.duration_nanos > 0 => Origin::of_process(profile, String::new()),
        None => Origin::of_file(profile),
    };
    rows.into_iter().map(|(process, rows)| (origin(process), rows)).collect()
}

impl Profile {
    /// Its header, and the values that add up over time.
    pub(super) fn without_snapshots(&self) -> Profile {
        let mut rest = self.clone();
        rest.clear_columns(&self.snapshot_columns());
        rest.remove_comments(SNAPSHOT_COMMENT);
        rest
    }

    fn clear_columns(&mut self, is_cleared: &[bool]) {
        let cells = self.values.iter_mut().zip(is_cleared.iter().cycle());
        cells.filter(|(_, is_cleared)| **is_cleared).for_each(|(value, _)| *value = 0);
        for column in (0..is_cleared.len()).filter(|&column| is_cleared[column]) {
            self.times.take(column);
        }
        self.drop_empty_samples();
    }
}
