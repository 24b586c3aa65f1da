//! The agent's history as `view` serves it: a chart of all windows, and the profile of some.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;

use super::chart::{Chart, ChartIndex, ChartQuery, Span};
use crate::cli::input::{History, InputArgs, report_skipped};
use crate::format;
use crate::limits::reports::{VIEW_READING_TIME, VIEW_TIMES};
use crate::profile::Profile;
use crate::profile::contract::sample_type::WALL;
use crate::profile::ops::{LabelFilter, Merger, timestamp};
use crate::report::page::{Options, Packed};
use crate::service::WindowTotals;
use crate::ship::add_services;

/// Whoever waits for an answer.
pub struct Client(pub tokio::sync::oneshot::Sender<()>);

impl Client {
    fn check_waiting(&self) -> Result<()> {
        ensure!(!self.0.is_closed(), "the browser has hung up");
        Ok(())
    }
}

#[derive(serde::Deserialize)]
pub struct ProfileQuery {
    time: Span,
    /// With it, the answer is the difference.
    base: Option<Span>,
}

type Unstored = (Timestamp, WindowTotals);

pub struct ServedHistory {
    folder: PathBuf,
    selection: InputArgs,
    sample_type: Option<String>,
    options: Options,
    index: Mutex<ChartIndex>,
    /// The start of the last stored window when the journal was last read, and its windows.
    journal: Mutex<Option<(Option<Timestamp>, Vec<Unstored>)>>,
    /// Held while a profile is loaded, so that only one is in memory.
    loading: Mutex<()>,
}

impl ServedHistory {
    pub fn new(
        folder: PathBuf,
        selection: InputArgs,
        sample_type: Option<String>,
        options: Options,
    ) -> Result<Self> {
        // Otherwise it has been turned into dates.
        ensure!(
            selection.range.is_none(),
            "--range counts from the first window, and there is none"
        );
        if let (Some(since), Some(until)) = (selection.since, selection.until) {
            ensure!(since < until, "--since ({since:.0}) is not before --until ({until:.0})");
        }
        let (index, journal, loading) = Default::default();
        Ok(Self { folder, selection, sample_type, options, index, journal, loading })
    }

    /// Reads windows that are new, but not for long: the page asks again until all are read.
    pub fn chart(&self, query: &ChartQuery, client: &Client) -> Result<Chart> {
        let mut index = self.index.lock().unwrap_or_else(PoisonError::into_inner);
        client.check_waiting()?;
        let deadline = Instant::now() + VIEW_READING_TIME;
        let history = History::at(&self.folder).context("the history has gone")?;
        let windows = history.between(self.selection.since, self.selection.until);
        let unstored = self.unstored(&history);
        index.list(windows.iter().map(|it| it.0).chain(unstored.iter().map(|it| it.0)));
        (windows.len()..).zip(unstored).for_each(|(at, (_, totals))| index.add(at, totals));
        for at in index.unread(query.span) {
            let totals = self.totals(&windows[at].1).inspect_err(report_skipped);
            index.add(at, totals.unwrap_or_default());
            if Instant::now() > deadline || client.check_waiting().is_err() {
                break;
            }
        }
        index.chart(
            query,
            self.sample_type.as_deref(),
            (self.selection.since, self.selection.until),
        )
    }

    /// A dead agent's journal does not change, and the next agent starts by storing it.
    fn unstored(&self, history: &History) -> Vec<Unstored> {
        let mut journal = self.journal.lock().unwrap_or_else(PoisonError::into_inner);
        if !history.is_abandoned() {
            *journal = None;
            return Vec::new();
        }
        let last_stored = history.between(None, None).last().map(|it| it.0);
        journal.take_if(|it| it.0 != last_stored);
        let (_, totals) = journal.get_or_insert_with(|| {
            let windows = history.unstored().flat_map(|it| it.inspect_err(report_skipped));
            let totals = windows.map(|it| (timestamp(it.time_nanos), self.selected_totals(it)));
            (last_stored, totals.collect())
        });
        totals.clone()
    }

    fn totals(&self, path: &Path) -> Result<WindowTotals> {
        let conditions = &self.selection.conditions;
        if let Some(stored) = conditions.is_empty().then(|| WindowTotals::stored_in(path)).flatten()
        {
            return Ok(stored);
        }
        Ok(self.selected_totals(format::read_file(path)?))
    }

    fn selected_totals(&self, mut window: Profile) -> WindowTotals {
        LabelFilter::new(&self.selection.conditions).apply(&mut window);
        WindowTotals::of(&window)
    }

    pub fn profile(&self, query: &ProfileQuery, client: &Client) -> Result<Packed> {
        let _loading = self.loading.lock().unwrap_or_else(PoisonError::into_inner);
        let mut options = self.options.clone();
        let mut profile = self.load(query.time, client, &mut options.notes)?;
        if let Some(base) = query.base {
            let base = self.load(base, client, &mut Vec::new())?;
            let factor = profile.duration_nanos as f64 / base.duration_nanos.max(1) as f64;
            let sums = base.type_names().zip(base.snapshot_columns()).filter(|it| !it.1);
            let sums = sums.map(|(name, _)| name).chain([WALL.0]);
            options.base_factors = sums.map(|name| (name.into(), factor)).collect();
            profile = profile.compared_to(base, 1.0)?;
        }
        let asked = self.sample_type.as_deref();
        let profile = profile.for_report(asked)?;
        // As in the chart, and the same from one load to the next.
        options.column = Some(profile.choose_column(asked)?);
        Packed::new(&profile, &options)
    }

    fn load(
        &self,
        Span(from, to): Span,
        client: &Client,
        notes: &mut Vec<String>,
    ) -> Result<Profile> {
        let mut selection = self.selection.clone();
        let [from, to] =
            [from, to].map(|seconds| ((seconds * 1e6).round() as i64).saturating_mul(1000));
        selection.since = selection.since.max(Some(timestamp(from)));
        selection.until = Some(timestamp(to).min(selection.until.unwrap_or(Timestamp::MAX)));
        let mut is_exact = true;
        let (mut merger, mut times) = (Merger::new(selection.snapshots_of), 0);
        selection.each(&[&self.folder], |mut window| {
            client.check_waiting()?;
            is_exact &= window.cut(from..to).is_empty();
            times += window.times.count();
            if times > VIEW_TIMES {
                window.times.clear();
            }
            merger.add(&window)
        })?;
        let mut sum = merger.finish();
        if !is_exact {
            notes.push("windows without times are taken whole".into());
        }
        if times > VIEW_TIMES {
            sum.times.clear();
            notes.push("too many samples for a timeline: select a shorter time".into());
        }
        add_services(&mut sum);
        Ok(sum)
    }
}
