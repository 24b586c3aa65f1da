//! The windows that have begun and are not yet on disk.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::state::StateFolder;

/// Its count is mirrored in the state folder, so that after a `kill -9` the next agent can report it.
pub struct PendingWindows {
    state: StateFolder,
    counts: Mutex<Counts>,
}

#[derive(Default)]
struct Counts {
    windows: u64,
    /// Closed ones that the disk did not take, and that wait in memory to be pushed.
    unspooled: u64,
    /// The writer's last sign of life, while it has work.
    progress: Option<Instant>,
}

impl PendingWindows {
    pub fn new(state: StateFolder) -> Self {
        state.note_windows_at_risk(0);
        Self { state, counts: Mutex::default() }
    }

    pub fn begin_window(&self) {
        let mut counts = self.counts();
        counts.windows += 1;
        self.state.note_windows_at_risk(counts.windows + counts.unspooled);
    }

    pub fn note_deadline(&self, deadline: Instant) {
        self.state.note_window_closes_in(deadline.saturating_duration_since(Instant::now()));
    }

    pub fn note_progress(&self) {
        self.counts().progress = Some(Instant::now());
    }

    pub fn note_idle(&self) {
        self.counts().progress = None;
    }

    /// The oldest window is now stored, or counted as lost.
    pub fn settle_window(&self, unspooled: u64) {
        let mut counts = self.counts();
        *counts = Counts { windows: counts.windows - 1, unspooled, progress: None };
        self.state.note_windows_at_risk(counts.windows + counts.unspooled);
    }

    /// The agent is stopping, and these windows never left its memory.
    pub fn abandon(&self, unspooled: u64) {
        self.state.note_windows_at_risk(self.counts().windows + unspooled);
    }

    /// All but the open one.
    pub fn closed_windows(&self) -> u64 {
        self.counts().windows.saturating_sub(1)
    }

    pub fn stuck_for(&self) -> Duration {
        self.counts().progress.map_or(Duration::ZERO, |progress| progress.elapsed())
    }

    fn counts(&self) -> MutexGuard<'_, Counts> {
        self.counts.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
