//! The INPUT of the commands that read profiles: a file, a folder of them, or the agent's state
//! folder, narrowed by time and by label.

mod folder;
mod history;
mod time;

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use jiff::{SignedDuration, Timestamp};

use self::folder::Listing;
pub use self::history::{History, report_skipped};
pub use self::time::parse_time;
use crate::format;
use crate::profile::Profile;
use crate::profile::ops::{Condition, CountedWindows, LabelFilter, Merger, SnapshotsOf, timestamp};
use crate::report::describe_loss;
use crate::text::printable;

#[derive(clap::Args, Clone, Debug, Default)]
pub struct InputArgs {
    /// Only profiles that end after this time: 10m (ago), 14:30, "2026-03-04 14:30" or RFC 3339
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub since: Option<Timestamp>,
    /// Only profiles that start before this time
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub until: Option<Timestamp>,
    /// Only samples with this label, such as process=nginx, thread='io-*' or stack!=whole (repeatable)
    #[arg(long = "where", value_name = "KEY=VALUE")]
    pub conditions: Vec<Condition>,
    /// Whose several snapshots are, such as Go's heap profiles [default: as the files show]
    #[arg(long = "snapshots", value_name = "OF", ignore_case = true)]
    pub snapshots_of: Option<SnapshotsOf>,
}

impl InputArgs {
    /// A file as it is, or the sum of a folder.
    pub fn read(&self, input: &Path) -> Result<Profile> {
        self.read_inspecting(input, |_| ())
    }

    /// Also shows each file's profile to `inspect`.
    pub fn read_inspecting(
        &self,
        input: &Path,
        mut inspect: impl FnMut(&Profile),
    ) -> Result<Profile> {
        if input.is_dir() {
            return self.merge(&[input], inspect);
        }
        let mut only = Profile::default();
        self.each(&[input], |profile| {
            inspect(&profile);
            only = profile;
            Ok(())
        })?;
        // The tables must not give away what `--where` left out.
        Ok(if self.conditions.is_empty() { only } else { only.select(0..only.samples.len()) })
    }

    pub fn merge(
        &self,
        inputs: &[impl AsRef<Path>],
        mut inspect: impl FnMut(&Profile),
    ) -> Result<Profile> {
        let mut merger = Merger::new(self.snapshots_of);
        let (mut parts, mut by_type) = (0, BTreeMap::<String, usize>::new());
        self.each(inputs, |profile| {
            inspect(&profile);
            parts += 1;
            profile.type_names().for_each(|name| *by_type.entry(name.into()).or_default() += 1);
            merger.add(&profile)
        })?;
        for (name, count) in by_type.into_iter().filter(|&(_, count)| count < parts) {
            eprintln!("rootward: only {count} of {parts} profiles have the sample type {name:?}");
        }
        let (kept, superseded) = (merger.snapshots().count(), merger.snapshots().superseded);
        if superseded > 0 {
            let (all, processes) =
                (kept + superseded, if kept == 1 { "process" } else { "processes" });
            eprintln!(
                "rootward: {all} snapshots of {kept} {processes}; only a process's latest counts"
            );
        }
        Ok(merger.finish())
    }

    /// Gives each profile to `visit`, one in memory at a time. Fails if nothing is selected.
    pub fn each(
        &self,
        inputs: &[impl AsRef<Path>],
        mut visit: impl FnMut(Profile) -> Result<()>,
    ) -> Result<()> {
        if let (Some(since), Some(until)) = (self.since, self.until) {
            ensure!(since < until, "--since ({since:.0}) is not before --until ({until:.0})");
        }
        let mut filter = LabelFilter::new(&self.conditions);
        let (mut visited, mut starts) = (0, Vec::new());
        let mut counted = CountedWindows::default();
        for input in inputs {
            let mut take = |path: &Path, mut profile: Profile| {
                let context = || format!("cannot use {}", path.display());
                if !self.is_in_time(&profile).with_context(context)? {
                    starts.push(timestamp(profile.time_nanos));
                } else if counted.admit(&profile).with_context(context)? {
                    if let Err(error) = profile.frames_to_drop() {
                        eprintln!("rootward: dropping no frames of {}: {error}", path.display());
                    }
                    self.clip_gaps(&mut profile);
                    filter.apply(&mut profile);
                    visit(profile).with_context(context)?;
                    visited += 1;
                }
                Ok(())
            };
            if let Some(history) = History::at(input.as_ref()) {
                let others = history.each((self.since, self.until), take)?;
                starts.extend(others);
                continue;
            }
            for path in Listing::of(input.as_ref())?.files {
                take(&path, format::read_file(&path)?)?;
            }
        }
        match (visited, starts.iter().min().zip(starts.iter().max())) {
            (1.., _) => filter.finish(),
            (_, None) => bail!("none of the history's windows can be read"),
            (_, Some((first, last))) => bail!(
                "no profile lies in that time: the first starts at {first:.0}, the last at {last:.0}"
            ),
        }
    }

    fn is_in_time(&self, profile: &Profile) -> Result<bool> {
        if self.since.is_none() && self.until.is_none() {
            return Ok(true);
        }
        ensure!(
            profile.time_nanos != 0,
            "it does not say when it was taken, which --since and --until need"
        );
        let start = timestamp(profile.time_nanos);
        let end = timestamp(profile.end_nanos()).max(start + SignedDuration::from_nanos(1));
        Ok(self.since.is_none_or(|since| end > since)
            && self.until.is_none_or(|until| start < until))
    }

    fn clip_gaps(&self, profile: &mut Profile) {
        let nanos = |time: Option<Timestamp>| time?.as_nanosecond().try_into().ok();
        if self.since.is_some() || self.until.is_some() {
            profile.clip_gaps(
                nanos(self.since).unwrap_or(i64::MIN),
                nanos(self.until).unwrap_or(i64::MAX),
            );
        }
    }
}

/// For a command that only writes files: says what they lack.
pub fn report_loss(profile: &Profile, asked_type: Option<&str>) {
    let Ok(column) = profile.choose_column(asked_type).or_else(|_| profile.choose_column(None))
    else {
        return;
    };
    let (name, unit) = profile.type_of(column);
    let phrases = describe_loss(&profile.loss(column), profile.whole(column), unit);
    if !phrases.is_empty() {
        eprintln!("rootward: {}: {}", printable(name), phrases.join("; "));
    }
}
