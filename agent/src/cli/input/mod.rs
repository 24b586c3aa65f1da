//! The INPUT of the commands that read profiles: a file, a folder of them, or the agent's state
//! folder, narrowed by time and by label.

mod file;
mod folder;
mod history;
mod range;
mod time;
mod url;

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;

pub use self::file::{name_of, open, read_file};
use self::folder::Listing;
use self::history::nanos;
pub use self::history::{History, report_skipped};
use self::range::Cutter;
pub use self::range::TimeRange;
pub use self::time::parse_time;
use crate::limits::profiles::MAX_TIMES;
use crate::profile::Profile;
use crate::profile::ops::{Condition, CountedWindows, LabelFilter, Merger, SnapshotsOf, timestamp};
use crate::report::describe_loss;
use crate::symbolize;
use crate::text::{printable, quantity};

#[derive(clap::Args, Clone, Debug, Default)]
pub struct InputArgs {
    /// Only what happened after this time: 10m (ago), 14:30, "2026-03-04 14:30" or RFC 3339
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub since: Option<Timestamp>,
    /// Only what happened before this time
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub until: Option<Timestamp>,
    /// Only what happened in this time from the profile's start, such as 1.5s..3s or 2m..
    #[arg(long, value_name = "FROM..TO", conflicts_with_all = ["since", "until"])]
    pub range: Option<TimeRange>,
    /// Only samples with this label, such as process=nginx, thread='io-*' or stack!=whole (repeatable)
    #[arg(long = "where", value_name = "KEY=VALUE")]
    pub conditions: Vec<Condition>,
    /// Whose several snapshots are, such as Go's heap profiles [default: as the files show]
    #[arg(long = "snapshots", value_name = "OF", ignore_case = true)]
    pub snapshots_of: Option<SnapshotsOf>,
    /// For a command that has no use for the times of a sum, which can take much memory.
    #[arg(skip)]
    pub sums_without_times: bool,
    /// For a `perf.data`, if the command has flags for debug files.
    #[arg(skip)]
    pub symbols: Option<symbolize::Options>,
    /// A folder's earlier result of the same command holds the folder's other profiles again.
    #[arg(skip)]
    pub outputs: Vec<PathBuf>,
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
        // The tables must not give away what was left out.
        let is_whole = self.conditions.is_empty() && !self.selects_time();
        Ok(if is_whole { only } else { only.select(0..only.samples.len()) })
    }

    pub fn merge(
        &self,
        inputs: &[impl AsRef<Path>],
        mut inspect: impl FnMut(&Profile),
    ) -> Result<Profile> {
        let mut merger = Merger::new(self.snapshots_of);
        let (mut parts, mut by_type) = (0, BTreeMap::<String, usize>::new());
        let mut times = 0;
        self.each(inputs, |mut profile| {
            inspect(&profile);
            if self.sums_without_times {
                profile.times.clear();
            }
            times += profile.times.count();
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
        let sum = merger.finish();
        if times > MAX_TIMES {
            eprintln!(
                "rootward: the sum keeps no times, since the limit is {MAX_TIMES}; select less time"
            );
        } else if times > 0 && sum.times.is_empty() {
            eprintln!("rootward: the sum keeps no times, since some of its parts have none");
        }
        Ok(sum)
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
        let (mut cutter, mut longest) = (Cutter::new(self.range.is_some()), 0);
        // Histories come first, since they hold all that their agents have served.
        let mut inputs = Vec::from_iter(inputs.iter().map(|it| (it, History::at(it.as_ref()))));
        inputs.sort_by_key(|(_, history)| history.is_none());
        for (input, history) in inputs {
            let history_start = history.as_ref().and_then(History::start);
            let mut take = |path: &Path, mut profile: Profile| {
                let context = || format!("cannot use {}", file::name_of(path));
                let start = history_start.unwrap_or(profile.time_nanos);
                let span = self.span(start);
                if self.selects_time() && !self.is_in_time(&profile, &span).with_context(context)? {
                    longest = profile.end_nanos().saturating_sub(start).max(longest);
                    starts.push(timestamp(profile.time_nanos));
                } else if counted.admit(&profile).with_context(context)? {
                    if let Err(error) = profile.frames_to_drop() {
                        eprintln!(
                            "rootward: dropping no frames of {}: {error}",
                            file::name_of(path)
                        );
                    }
                    if self.selects_time() {
                        cutter.cut(path, &mut profile, span);
                    }
                    filter.apply(&mut profile);
                    visit(profile).with_context(context)?;
                    visited += 1;
                }
                Ok(())
            };
            if let Some(history) = history {
                let Self { since, until, .. } = self.by_dates_of(&history);
                let others = history.each((since, until), take)?;
                starts.extend(others);
                continue;
            }
            for path in Listing::of(input.as_ref())?.files {
                let is_same =
                    |output: &PathBuf| output.canonicalize().ok() == path.canonicalize().ok();
                if Path::new(input.as_ref()).is_dir() && self.outputs.iter().any(is_same) {
                    continue;
                }
                take(&path, read_file(&path, self.symbols.as_ref())?)?;
            }
        }
        cutter.report();
        match (visited, starts.iter().min().zip(starts.iter().max())) {
            (1.., _) => filter.finish(),
            (_, None) => bail!("none of the history's windows can be read"),
            _ if self.range.is_some() => {
                bail!(
                    "--range starts after the end, at {}",
                    quantity(longest as f64, "nanoseconds")
                )
            }
            (_, Some((first, last))) => bail!(
                "no profile lies in that time: the first starts at {first:.0}, the last at {last:.0}"
            ),
        }
    }

    /// The same selection from that history, with `since` and `until` in place of `range`.
    pub fn by_dates_of(&self, history: &History) -> Self {
        let Some((range, start)) = self.range.zip(history.start()) else { return self.clone() };
        let Range { start: since, end: until } = range.after(start);
        let (since, until) = (Some(timestamp(since)), range.to.map(|_| timestamp(until)));
        Self { since, until, range: None, ..self.clone() }
    }

    pub fn selects_time(&self) -> bool {
        self.since.is_some() || self.until.is_some() || self.range.is_some()
    }

    /// The time that is asked for, of an input that has this `start`.
    fn span(&self, start: i64) -> Range<i64> {
        let dated = self.since.map_or(i64::MIN, nanos)..self.until.map_or(i64::MAX, nanos);
        self.range.map_or(dated, |range| range.after(start))
    }

    fn is_in_time(&self, profile: &Profile, span: &Range<i64>) -> Result<bool> {
        ensure!(
            profile.time_nanos != 0 || self.since.or(self.until).is_none(),
            "it does not say when it was taken, which --since and --until need"
        );
        let (start, end) = (profile.time_nanos, profile.end_nanos());
        let has_no_length = self.range.is_some() && end <= start;
        Ok(has_no_length || end.max(start.saturating_add(1)) > span.start && start < span.end)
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
