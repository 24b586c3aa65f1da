//! The thread that names checkpoints and appends them to the journal.
//!
//! It is not the writer's, since a kill is likeliest while that one reads a large binary's DWARF.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use std::{io, thread};

use super::config::Config;
use super::journal::Journals;
use crate::budget::thread_time;
use crate::limits::service::{CHECKPOINT_NAMING_BURST, CHECKPOINT_NAMING_DIVISOR};
use crate::pipeline::RawWindow;
use crate::profile::Profile;
use crate::profile::ops::AGENT_WINDOW;
use crate::symbolize::Symbolizer;

struct Checkpoint {
    window: u64,
    samples: RawWindow,
    config: Arc<Config>,
}

pub struct Checkpointer {
    queue: mpsc::Sender<Checkpoint>,
    is_busy: Arc<AtomicBool>,
}

impl Checkpointer {
    /// The thread is never waited for: a window that is stored needs its checkpoints no longer.
    pub fn start(config: Arc<Config>, journals: Arc<Journals>) -> io::Result<Self> {
        let ((queue, checkpoints), is_busy) = (mpsc::channel(), Arc::<AtomicBool>::default());
        let busy = is_busy.clone();
        let run = move || run(Namer::new(config), &journals, &checkpoints, &busy);
        thread::Builder::new().name("checkpointer".into()).spawn(run)?;
        Ok(Self { queue, is_busy })
    }

    /// While it is, samples are better left to the next checkpoint than queued.
    pub fn is_busy(&self) -> bool {
        self.is_busy.load(Ordering::Relaxed)
    }

    pub fn submit(&self, window: u64, samples: RawWindow, config: Arc<Config>) {
        self.is_busy.store(true, Ordering::Relaxed);
        if self.queue.send(Checkpoint { window, samples, config }).is_err() {
            tracing::error!(
                "the checkpointer has crashed, so a kill would cost the whole open window"
            );
        }
    }
}

fn run(
    mut namer: Namer,
    journals: &Journals,
    checkpoints: &mpsc::Receiver<Checkpoint>,
    is_busy: &AtomicBool,
) {
    let mut is_failing = false;
    for Checkpoint { window, samples, config } in checkpoints {
        if !Arc::ptr_eq(&config, &namer.config) {
            namer = Namer::new(config.clone());
        }
        match catch_unwind(AssertUnwindSafe(|| journals.append(window, &namer.name(samples)))) {
            Ok(Ok(())) => is_failing = false,
            Ok(Err(_)) if is_failing => {}
            Ok(Err(cause)) => {
                is_failing = true;
                tracing::warn!("{cause:#}; a kill would now cost the whole open window");
            }
            Err(_) => namer = Namer::new(config),
        }
        is_busy.store(false, Ordering::Relaxed);
    }
}

/// Names frames from symbol tables and perf maps, within a small share of one CPU.
struct Namer {
    config: Arc<Config>,
    symbolizer: Symbolizer,
    /// The CPU time spent, as the wall time that pays for it, is paid off by then.
    paid_until: Instant,
}

impl Namer {
    fn new(config: Arc<Config>) -> Self {
        Self {
            symbolizer: Symbolizer::without_dwarf(config.symbols.clone()),
            config,
            paid_until: Instant::now(),
        }
    }

    fn name(&mut self, samples: RawWindow) -> Profile {
        let (now, before) = (Instant::now(), thread_time());
        let owed: Duration =
            self.paid_until.saturating_duration_since(now) / CHECKPOINT_NAMING_DIVISOR;
        self.symbolizer.limit_time(CHECKPOINT_NAMING_BURST.saturating_sub(owed));
        let mut profile = samples.finish(&mut self.symbolizer, &|_, _| {}).profile;
        // Debt has a ceiling, or a busy hour would cost the names of many quiet ones.
        let owed = (owed + (thread_time() - before)).min(2 * CHECKPOINT_NAMING_BURST);
        self.paid_until = now + owed * CHECKPOINT_NAMING_DIVISOR;
        self.config.labeling.stamp(&mut profile);
        profile.add_comment(AGENT_WINDOW);
        profile
    }
}
