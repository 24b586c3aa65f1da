//! Keeping the latest snapshot of each process.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail, ensure};
use foldhash::HashMap;

use super::frames::Frames;
use super::origin::AGENT_WINDOW;
use super::past_levels::PastLevels;
use super::snapshot_origin::{Origin, SNAPSHOT_COMMENT, SNAPSHOT_LABEL};
use super::sum::Sum;
use crate::profile::{Id, LabelsId, Profile, label};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum SnapshotsOf {
    /// Only the latest snapshot of each program counts
    SameProcess,
    /// All snapshots add up
    SeparateProcesses,
}

/// One window follows another if it starts this close to the other's end.
const SEAM_NANOS: i64 = 2_000_000;

struct Snapshot {
    origin: Origin,
    /// Only if it is of one of the agent's windows.
    host: Option<String>,
    profile: Profile,
    /// Each function's own part of a running total, if there is one.
    running_totals: HashMap<String, i64>,
}

#[derive(Default)]
pub struct Snapshots {
    stated: Option<SnapshotsOf>,
    /// By kind and program.
    latest: BTreeMap<(String, String), Vec<Snapshot>>,
    /// The hosts and starts of the agent's windows that have snapshots.
    windows: BTreeSet<(String, i64)>,
    /// Each run of windows without snapshots, as a selection leaves them: its start, by its end.
    empty_runs: BTreeMap<i64, i64>,
    past: PastLevels,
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
        let parts = by_process(profile).into_iter();
        let parts: Vec<_> =
            parts.map(|(origin, rows)| Snapshot::new(profile, origin, rows)).collect();
        self.note_window(profile, &parts);
        parts.into_iter().try_for_each(|part| self.offer(part))?;
        self.drop_outlived();
        Ok(())
    }

    /// One with snapshots also stands for the empty ones just before it.
    fn note_window(&mut self, profile: &Profile, parts: &[Snapshot]) {
        let start = profile.time_nanos;
        let seam = start.saturating_sub(SEAM_NANOS)..=start.saturating_add(SEAM_NANOS);
        let run_start = self.empty_runs.range(seam).next().map_or(start, |(_, &start)| start);
        let mut with_levels = parts.iter().filter(|it| !it.profile.samples.is_empty()).peekable();
        if with_levels.peek().is_none() && profile.has_comment(AGENT_WINDOW) {
            self.empty_runs.insert(profile.end_nanos(), run_start);
        }
        for host in with_levels.filter_map(|part| part.host.as_ref()) {
            self.windows.extend([start, run_start].map(|start| (host.clone(), start)));
        }
    }

    /// A window has all that its agent's processes hold. So one that the next window lacks has exited,
    /// and must not add to those that came after it.
    fn drop_outlived(&mut self) {
        if self.windows.is_empty() || self.stated == Some(SnapshotsOf::SeparateProcesses) {
            return;
        }
        self.latest.retain(|key, snapshots| {
            snapshots.retain(|snapshot| {
                let next = snapshot.next_window(&self.windows);
                next.inspect(|&start| self.past.add(key.clone(), &snapshot.profile, start));
                self.superseded += u64::from(next.is_some());
                next.is_none()
            });
            !snapshots.is_empty()
        });
    }

    fn offer(&mut self, new: Snapshot) -> Result<()> {
        let key = (new.origin.kind.clone(), new.origin.program.clone());
        let others = self.latest.entry(key.clone()).or_default();
        for other in others.iter_mut() {
            let is_later = new.origin.time >= other.origin.time;
            let (earlier, later) = if is_later { (&*other, &new) } else { (&new, &*other) };
            let is_same = match self.stated {
                Some(stated) => stated == SnapshotsOf::SameProcess,
                None => earlier.is_followed_by(later)?,
            };
            if is_same {
                self.superseded += 1;
                let end = earlier.next_window(&self.windows).unwrap_or(earlier.origin.time);
                if end <= later.profile.time_nanos {
                    self.past.add(key, &earlier.profile, end);
                }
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
        let latest =
            self.latest.into_values().flatten().map(|Snapshot { origin, mut profile, .. }| {
                origin.store_in(&mut profile);
                profile
            });
        latest.chain(self.past.into_profiles())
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
        let is_window = source.has_comment(AGENT_WINDOW) && origin.time == source.end_nanos();
        let labels = source.samples.first().map(|sample| sample.labels).filter(|_| is_window);
        let host = labels.map(|labels| source.label_values(labels, label::HOST).collect());
        Self { origin, host, profile, running_totals }
    }

    /// Its start.
    fn next_window(&self, windows: &BTreeSet<(String, i64)>) -> Option<i64> {
        let (host, end) = (self.host.as_ref()?, self.origin.time);
        let [from, to] = [-SEAM_NANOS, SEAM_NANOS].map(|it| (host.clone(), end.saturating_add(it)));
        windows
            .range(from..=to)
            .map(|(_, start)| *start)
            .find(|&start| start > self.profile.time_nanos)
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
