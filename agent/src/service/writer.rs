//! The thread that names closed windows, stores them, and hands them to the senders.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc};

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};

use super::config::Config;
use super::control::CaptureSender;
use super::history::History;
use super::journal::{Journal, Journals};
use super::metrics::{Loss, Metrics};
use super::out_of_memory;
use super::pending::PendingWindows;
use super::window_totals::WindowTotals;
use crate::format::pprof;
use crate::pipeline::RawWindow;
use crate::profile::Profile;
use crate::profile::ops::{AGENT_WINDOW, Merger};
use crate::report::describe_kill;
use crate::ship::{Shipper, SpoolFile};
use crate::symbolize::Symbolizer;
use crate::text::printable;

pub enum Job {
    Window {
        number: u64,
        raw: Box<RawWindow>,
        captures: Vec<CaptureSender>,
    },
    /// The start of the next `Window`, up to where a capture begins or ends.
    Part {
        raw: Box<RawWindow>,
        captures: Vec<CaptureSender>,
    },
    Configure(Arc<Config>),
}

pub struct Writer {
    config: Arc<Config>,
    symbolizer: Symbolizer,
    history: History,
    journals: Arc<Journals>,
    shipper: Shipper,
    pending: Arc<PendingWindows>,
    metrics: Arc<Metrics>,
    /// The start of the open window, and the sum of its parts so far.
    parts: Option<(i64, Merger)>,
    /// A disk that fails is logged once, and again when it works.
    is_disk_failing: bool,
    /// The last window's warnings, which are not logged again.
    warned: Vec<String>,
}

impl Writer {
    pub fn new(
        config: Arc<Config>,
        history: History,
        journals: Arc<Journals>,
        mut shipper: Shipper,
        pending: Arc<PendingWindows>,
        metrics: Arc<Metrics>,
    ) -> Self {
        shipper.open_spools(&config.clients);
        let symbolizer = Symbolizer::new(config.symbols.clone());
        Self {
            config,
            symbolizer,
            history,
            journals,
            shipper,
            pending,
            metrics,
            parts: None,
            is_disk_failing: false,
            warned: Vec::new(),
        }
    }

    /// Runs until `jobs` closes. `leftovers` are the previous agent's.
    pub fn run(mut self, leftovers: Vec<Journal>, jobs: mpsc::Receiver<Job>) {
        // Nothing is sent before this: a window that had left its spool would be spooled again.
        for journal in leftovers {
            self.pending.note_progress();
            if let Err(cause) = self.recover(&journal) {
                tracing::warn!("cannot recover a window: {cause:#}");
            }
        }
        self.pending.note_idle();
        self.configure_shipper();
        for job in jobs {
            match job {
                Job::Window { number, raw, captures } => self.take(number, *raw, &captures),
                Job::Part { raw, captures } => self.take_part(*raw, &captures),
                Job::Configure(config) => self.configure(config),
            }
        }
        let unspooled = self.shipper.stop();
        if unspooled > 0 {
            tracing::warn!(
                "{unspooled} windows are lost: neither the disk nor a collector took them"
            );
        }
        self.pending.abandon(unspooled);
    }

    fn configure(&mut self, config: Arc<Config>) {
        // A reload is also how an operator says that debug files have been installed.
        self.symbolizer = Symbolizer::new(config.symbols.clone());
        self.config = config;
        self.configure_shipper();
    }

    fn configure_shipper(&mut self) {
        self.shipper.configure(&self.config.clients, self.config.spool, self.config.interval);
    }

    /// Stores a dead agent's window in those places that do not have it yet.
    fn recover(&mut self, journal: &Journal) -> Result<()> {
        // A spool has more of it than the checkpoints do.
        let spooled = journal.stored_as.and_then(|start| self.shipper.spooled_window(start));
        let Some(mut profile) = spooled.map_or_else(|| journal.read(), |whole| Ok(Some(whole)))?
        else {
            return self.journals.remove(journal.window);
        };
        // Once only, since reading this DWARF may be what has the agent killed.
        if journal.stored_as.is_none() {
            self.journals.seal(journal.window, profile.time_nanos)?;
            self.symbolizer.improve(&mut profile, &|_, _| self.pending.note_progress());
            profile = profile.select(0..profile.samples.len());
        }
        self.store(journal.window, &profile, journal.stored_as.is_some())?;
        tracing::info!(
            "recovered {:.1} s of a window from its checkpoints",
            profile.duration_nanos as f64 / 1e9
        );
        Ok(())
    }

    fn take(&mut self, number: u64, raw: RawWindow, captures: &[CaptureSender]) {
        let last = self.try_to_name(raw, true);
        let served = last.as_ref().filter(|_| !captures.is_empty()).map(|last| self.served(last));
        let window = match self.parts.take() {
            Some((_, mut sum)) => {
                last.iter().for_each(|last| self.add_part(&mut sum, last));
                Some(sum.finish())
            }
            None => last,
        };
        let stored = match window {
            Some(window) => self.store(number, &window, false),
            None => self.journals.remove(number),
        };
        self.note_disk(stored);
        served.into_iter().for_each(|part| serve(&part, captures));
        self.pending.settle_window(self.shipper.unspooled());
    }

    fn take_part(&mut self, raw: RawWindow, captures: &[CaptureSender]) {
        if let Some(part) = self.try_to_name(raw, false) {
            let (start, mut sum) =
                self.parts.take().unwrap_or((part.time_nanos, Merger::default()));
            self.add_part(&mut sum, &part);
            self.parts = Some((start, sum));
            serve(&self.served(&part), captures);
        }
        self.pending.note_idle();
    }

    /// One sampler has made all parts, so only a bug keeps them from adding up.
    fn add_part(&self, sum: &mut Merger, part: &Profile) {
        self.metrics.count_lost_windows(Loss::Bug, sum.add(part).is_err().into());
    }

    /// A copy for captures, which says what window of the history holds the same samples.
    fn served(&self, part: &Profile) -> Arc<Profile> {
        let mut copy = part.clone();
        copy.note_part_of(self.parts.as_ref().map_or(part.time_nanos, |&(start, _)| start));
        Arc::new(copy)
    }

    /// One binary that trips a bug must not end the profiling of all others.
    fn try_to_name(&mut self, raw: RawWindow, ends_window: bool) -> Option<Profile> {
        self.pending.note_progress();
        let named = catch_unwind(AssertUnwindSafe(|| self.name(raw, ends_window))).ok();
        if named.is_none() {
            self.metrics.count_lost_windows(Loss::Bug, 1);
            self.symbolizer = Symbolizer::new(self.config.symbols.clone());
        }
        named
    }

    fn keep_out_of_memory(&mut self, pid: u32, raw: RawWindow) {
        let mut window = raw.finish(&mut self.symbolizer, &|_, _| self.pending.note_progress());
        self.config.labeling.stamp(&mut window.profile);
        let killed = describe_kill(&printable(&window.stats.out_of_memory.concat()));
        match out_of_memory::store(&self.config.state_dir, pid, &window.profile) {
            Ok(path) => tracing::warn!("{killed}; its last profile is {}", path.display()),
            Err(cause) => tracing::warn!("{killed}, and its last profile is lost: {cause:#}"),
        }
    }

    fn name(&mut self, mut raw: RawWindow, ends_window: bool) -> Profile {
        for (pid, killed) in std::mem::take(&mut raw.out_of_memory) {
            self.keep_out_of_memory(pid, killed);
        }
        let Config { labeling, .. } = &*self.config;
        let mut window = raw.finish(&mut self.symbolizer, &|_, _| self.pending.note_progress());
        self.metrics.count_window(&window.stats, ends_window);
        for warning in window.stats.warnings.iter().filter(|it| !self.warned.contains(it)) {
            tracing::warn!("{}", printable(warning));
        }
        self.warned = window.stats.warnings;
        if self.config.kubernetes.is_some() {
            self.config.pods.prepare_for(&window.profile, self.config.interval);
        }
        labeling.stamp(&mut window.profile);
        window.profile.add_comment(AGENT_WINDOW);
        window.profile
    }

    /// The spool comes first: when space is short, it matters more.
    fn store(&mut self, number: u64, profile: &Profile, is_retry: bool) -> Result<()> {
        let sealed = self.journals.seal(number, profile.time_nanos);
        let bytes = pprof::encode_gzipped(profile);
        let file = (!profile.samples.is_empty())
            .then(|| SpoolFile::new(&bytes, &self.config.labeling.pushed_names(profile)));
        let retried = is_retry.then_some(profile.time_nanos);
        let staged = file.map(|file| self.shipper.stage(&file, retried)).unwrap_or_default();

        let retention = self.config.history;
        let is_wanted =
            retention.keeps_anything() && !(is_retry && self.history.has(profile.time_nanos));
        let start = Timestamp::UNIX_EPOCH + SignedDuration::from_nanos(profile.time_nanos);
        let with_totals = || WindowTotals::of(profile).stored_with(&bytes);
        let kept = if is_wanted { self.history.add(start, &with_totals()) } else { Ok(()) };
        let removed = self.journals.remove(number);
        let spooled = self.shipper.release(staged);
        self.shipper.prune();

        self.metrics.count_lost_windows(Loss::Disk, kept.is_err().into());
        let pruned = self.history.prune(retention);
        self.metrics.history_windows.set(self.history.windows());
        self.metrics.history_bytes.set(self.history.bytes());
        spooled.and(kept).and(pruned).and(sealed).and(removed)
    }

    fn note_disk(&mut self, stored: Result<()>) {
        match (std::mem::replace(&mut self.is_disk_failing, stored.is_err()), stored) {
            (false, Err(cause)) => tracing::warn!("{cause:#}; sampling and pushing go on"),
            (true, Ok(())) => tracing::info!("the state folder can be written again"),
            _ => {}
        }
    }
}

/// A capture that has hung up is no failure.
fn serve(part: &Arc<Profile>, captures: &[CaptureSender]) {
    captures.iter().for_each(|capture| drop(capture.send(part.clone())));
}
