//! The agent's windows as an INPUT: those in a span of time, with the gaps between them.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Result, bail, ensure};
use jiff::Timestamp;

use super::folder::is_pprof;
use crate::format;
use crate::limits::service::SHORTEST_GAP;
use crate::profile::Profile;
use crate::service::{Status, unstored_windows};
use crate::text::printable;

pub struct History {
    folder: PathBuf,
    /// Oldest first, each with the start that its name gives.
    files: Vec<(Timestamp, PathBuf)>,
    /// Known if the folder is a whole state folder.
    status: Option<Status>,
}

impl History {
    /// None unless `input` is a state folder, or a folder in which all profiles are named as windows are.
    pub fn at(input: &Path) -> Option<Self> {
        let (status, history) = (Status::of(input), input.join("history"));
        let folder = if status.is_some() || history.is_dir() { &history } else { input };
        let entries = match fs::read_dir(folder) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound && status.is_some() => None,
            entries => Some(entries.ok()?),
        };
        let (mut files, mut has_others) = (Vec::new(), false);
        for entry in entries.into_iter().flatten().flatten() {
            let name = entry.file_name().to_string_lossy().into_owned();
            match window_start(&name) {
                Some(start) => files.push((start, entry.path())),
                None => has_others |= !name.starts_with('.') && is_pprof(name.as_ref()),
            }
        }
        files.sort();
        let is_history =
            status.is_some() || !files.is_empty() && (!has_others || folder.ends_with("history"));
        is_history.then(|| Self { folder: input.to_owned(), files, status })
    }

    /// The stored windows that may lie between these times, oldest first.
    pub fn between(
        &self,
        since: Option<Timestamp>,
        until: Option<Timestamp>,
    ) -> &[(Timestamp, PathBuf)] {
        &self.files[self.places_between(since, until)]
    }

    fn places_between(&self, since: Option<Timestamp>, until: Option<Timestamp>) -> Range<usize> {
        let count_before = |time| self.files.partition_point(|&(start, _)| start < time);
        // A window ends no later than the next one starts.
        let first = since.map_or(0, |since| count_before(since).saturating_sub(1));
        first..until.map_or(self.files.len(), count_before).max(first)
    }

    /// A running agent stores the windows of its journal itself.
    pub fn is_abandoned(&self) -> bool {
        matches!(self.status, Some(Status::Killed | Status::Stopped))
    }

    /// The windows that follow the stored ones.
    pub fn unstored(&self) -> impl Iterator<Item = Result<Profile>> {
        self.is_abandoned().then(|| unstored_windows(&self.folder)).into_iter().flatten()
    }

    /// That of the first window, to the millisecond.
    pub fn start(&self) -> Option<i64> {
        self.files.first().map(|&(start, _)| nanos(start))
    }

    /// Gives `visit` the windows that lie between these times, and a few beside them. Each has the
    /// gap before it, and the last has the one after it too. Returns the starts of the others.
    pub fn each(
        &self,
        (since, until): (Option<Timestamp>, Option<Timestamp>),
        mut visit: impl FnMut(&Path, Profile) -> Result<()>,
    ) -> Result<Vec<Timestamp>> {
        let Range { start: first, end } = self.places_between(since, until);
        let stored =
            self.files[first..end].iter().map(|(_, path)| (&**path, format::read_file(path)));

        let unstored = (end == self.files.len()).then(|| self.unstored()).into_iter().flatten();
        let windows = stored.chain(unstored.map(|window| (&*self.folder, window)));

        let (since, until) = (since.map_or(i64::MIN, nanos), until.map_or(i64::MAX, nanos));
        let add_gap = |window: &mut Profile, from: i64, to: i64| {
            if to.saturating_sub(from) > SHORTEST_GAP.as_nanos() as i64 {
                window.add_gap(from.max(since), to.min(until));
            }
        };
        // Only the next window tells whether one is the last.
        let (mut held, mut covered_until) = (None, None);
        for (path, window) in windows {
            let Ok(mut window) = window.inspect_err(report_skipped) else { continue };
            let from = covered_until.or(self.files.get(first).map(|&(start, _)| nanos(start)));
            let (start, length) = (window.time_nanos, window.duration_nanos);
            add_gap(&mut window, from.unwrap_or(start), start);
            covered_until = covered_until.max(Some(start.saturating_add(length)));
            if let Some((path, earlier)) = held.replace((path, window)) {
                visit(path, earlier)?;
            }
        }
        if let (Some((path, mut last)), Some(from)) = (held, covered_until) {
            if let Some(&(next, _)) = self.files.get(end) {
                add_gap(&mut last, from, nanos(next));
            } else if self.status == Some(Status::Killed) {
                last.add_gap(from.max(since), nanos(Timestamp::now()).min(until));
            }
            visit(path, last)?;
        } else if self.files.is_empty() {
            self.explain_emptiness()?;
        }
        Ok(self.files[..first].iter().chain(&self.files[end..]).map(|&(start, _)| start).collect())
    }

    fn explain_emptiness(&self) -> Result<()> {
        let folder = self.folder.display();
        let Some(Status::Running { window_closes }) = self.status else {
            bail!("{folder} holds no window, and no agent is running there");
        };
        let Some(closes) = window_closes else {
            bail!("{folder} holds no window yet: its agent is starting")
        };
        let seconds = closes.duration_since(Timestamp::now()).as_secs_f64().ceil();
        ensure!(
            seconds > 0.0,
            "{folder} holds no window yet: the first has closed, and is being stored"
        );
        bail!(
            "{folder} holds no window yet: the first closes in {}, at {closes:.0}",
            humantime::format_duration(std::time::Duration::from_secs_f64(seconds))
        )
    }
}

pub(super) fn nanos(time: Timestamp) -> i64 {
    time.as_nanosecond().clamp(i64::MIN.into(), i64::MAX.into()) as i64
}

fn window_start(name: &str) -> Option<Timestamp> {
    let name = name.strip_suffix(".pb.gz")?;
    name.parse().ok().filter(|_| name.len() == "20260304T050607.008Z".len() && !name.contains('-'))
}

/// One damaged window must not hide days of others, and the agent expires windows as we read.
pub fn report_skipped(error: &anyhow::Error) {
    let cause = error.downcast_ref::<io::Error>();
    if cause.is_none_or(|cause| cause.kind() != io::ErrorKind::NotFound) {
        eprintln!("rootward: skipping a window: {}", printable(&format!("{error:#}")));
    }
}
