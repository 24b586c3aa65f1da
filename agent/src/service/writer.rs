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
use crate::profile::ops::AGENT_WINDOW;
use crate::report::describe_kill;
use crate::ship::{Shipper, SpoolFile};
use crate::symbolize::Symbolizer;
use crate::text::printable;

pub enum Job {
    Window { number: u64, raw: Box<RawWindow>, captures: Vec<CaptureSender> },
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
            is_disk_failing: false,
            warned: Vec::new(),
        }
    }

    /// Runs until `jobs` closes. `leftovers` are the previous agent's.
    pub fn run(mut self, leftovers: Vec<Journal>, jobs: mpsc::Receiver<Job>) {
        // Nothing is sent before this: a window that had left its spool would be spooled again.
        for journal in leftovers {
            if let Err(cause) = self.recover(&journal) {
                tracing::warn!("cannot recover a window: {cause:#}");
            }
        }
        self.configure_shipper();
        for job in jobs {
            match job {
                Job::Window { number, raw, captures } => self.take(number, *raw, &captures),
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
            self.symbolizer.improve(&mut profile, &|_, _| {});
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
        self.pending.note_progress();
        // One binary that trips a bug must not end the profiling of all others.
        if let Ok(profile) = catch_unwind(AssertUnwindSafe(|| self.name(raw))) {
            let stored = self.store(number, &profile, false);
            self.note_disk(stored);
            let profile = Arc::new(profile);
            // A capture that has hung up is no failure.
            captures.iter().for_each(|capture| drop(capture.send(profile.clone())));
        } else {
            self.metrics.count_lost_windows(Loss::Bug, 1);
            self.note_disk(self.journals.remove(number));
            self.symbolizer = Symbolizer::new(self.config.symbols.clone());
        }
        self.pending.settle_window(self.shipper.unspooled());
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

    fn name(&mut self, mut raw: RawWindow) -> Profile {
        for (pid, killed) in std::mem::take(&mut raw.out_of_memory) {
            self.keep_out_of_memory(pid, killed);
        }
        let Config { labeling, .. } = &*self.config;
        let mut window = raw.finish(&mut self.symbolizer, &|_, _| self.pending.note_progress());
        self.metrics.count_window(&window.stats);
        for warning in window.stats.warnings.iter().filter(|it| !self.warned.contains(it)) {
            tracing::warn!("{}", printable(warning));
        }
        self.warned = window.stats.warnings;
        labeling.stamp(&mut window.profile);
        window.profile.add_comment(AGENT_WINDOW);
        window.profile
    }

    /// The spool comes first: when space is short, it matters more.
    fn store(&mut self, number: u64, profile: &Profile, is_retry: bool) -> Result<()> {
        let sealed = self.journals.seal(number, profile.time_nanos);
        let bytes = pprof::encode_gzipped(profile);
        let file = (!profile.samples.is_empty())
            .then(|| SpoolFile::new(&bytes, &self.config.labeling.pushed_names()));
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
