//! The thread that names closed windows, stores them, and hands them to the senders.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc};

use anyhow::Result;
use jiff::Timestamp;

use super::config::Config;
use super::control::CaptureSender;
use super::history::History;
use super::metrics::{Loss, Metrics};
use super::pending::PendingWindows;
use crate::format::pprof;
use crate::pipeline::RawWindow;
use crate::profile::Profile;
use crate::profile::ops::AGENT_WINDOW;
use crate::ship::{Shipper, SpoolFile};
use crate::symbolize::Symbolizer;

pub enum Job {
    Window(Box<RawWindow>, Vec<CaptureSender>),
    Configure(Arc<Config>),
}

pub struct Writer {
    config: Arc<Config>,
    symbolizer: Symbolizer,
    history: History,
    shipper: Shipper,
    pending: Arc<PendingWindows>,
    metrics: Arc<Metrics>,
    /// A disk that fails is logged once, and again when it works.
    is_disk_failing: bool,
}

impl Writer {
    pub fn new(
        config: Arc<Config>,
        history: History,
        mut shipper: Shipper,
        pending: Arc<PendingWindows>,
        metrics: Arc<Metrics>,
    ) -> Self {
        shipper.configure(&config.clients, config.spool, config.interval);
        let symbolizer = Symbolizer::new(config.symbols.clone());
        Self { config, symbolizer, history, shipper, pending, metrics, is_disk_failing: false }
    }

    /// Runs until `jobs` closes.
    pub fn run(mut self, jobs: mpsc::Receiver<Job>) {
        for job in jobs {
            match job {
                Job::Window(raw, captures) => self.take(*raw, &captures),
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
        self.shipper.configure(&config.clients, config.spool, config.interval);
        // A reload is also how an operator says that debug files have been installed.
        self.symbolizer = Symbolizer::new(config.symbols.clone());
        self.config = config;
    }

    fn take(&mut self, raw: RawWindow, captures: &[CaptureSender]) {
        self.pending.note_progress();
        // One binary that trips a bug must not end the profiling of all others.
        if let Ok(profile) = catch_unwind(AssertUnwindSafe(|| self.name(raw))) {
            let stored = self.store(&profile);
            self.note_disk(stored);
            let profile = Arc::new(profile);
            // A capture that has hung up is no failure.
            captures.iter().for_each(|capture| drop(capture.send(profile.clone())));
        } else {
            self.metrics.count_lost_windows(Loss::Bug, 1);
            self.symbolizer = Symbolizer::new(self.config.symbols.clone());
        }
        self.pending.settle_window(self.shipper.unspooled());
    }

    fn name(&mut self, raw: RawWindow) -> Profile {
        let Config { labeling, .. } = &*self.config;
        let mut window = raw.finish(&mut self.symbolizer, &|_, _| self.pending.note_progress());
        self.metrics.count_window(&window.stats);
        labeling.stamp(&mut window.profile);
        window.profile.add_comment(AGENT_WINDOW);
        window.profile
    }

    /// The spool comes first: when space is short, it matters more.
    fn store(&mut self, profile: &Profile) -> Result<()> {
        let bytes = pprof::encode_gzipped(profile);
        let spooled = match profile.samples.len() {
            0 => Ok(()),
            _ => self.shipper.submit(&SpoolFile::new(&bytes, &self.config.labeling.pushed_names())),
        };
        self.shipper.prune();

        let start = Timestamp::from_nanosecond(profile.time_nanos.into())?;
        let retention = self.config.history;
        let kept =
            if retention.keeps_anything() { self.history.add(start, &bytes) } else { Ok(()) };
        self.metrics.count_lost_windows(Loss::Disk, kept.is_err().into());
        let pruned = self.history.prune(retention);
        self.metrics.history_windows.set(self.history.windows());
        self.metrics.history_bytes.set(self.history.bytes());
        spooled.and(kept).and(pruned)
    }

    fn note_disk(&mut self, stored: Result<()>) {
        match (std::mem::replace(&mut self.is_disk_failing, stored.is_err()), stored) {
            (false, Err(cause)) => tracing::warn!("{cause:#}; sampling and pushing go on"),
            (true, Ok(())) => tracing::info!("the state folder can be written again"),
            _ => {}
        }
    }
}
