//! The windows that have begun and are not yet on disk.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::state::StateFolder;

/// Its count is mirrored in the state folder, so that after a `kill -9` the next agent can report it.
pub struct Backlog {
    state: StateFolder,
    tally: Mutex<Tally>,
}

#[derive(Default)]
struct Tally {
    windows: u64,
    /// Closed ones that the disk did not take, and that wait in memory to be pushed.
    unspooled: u64,
    /// The writer's last sign of life, while it has work.
    progress: Option<Instant>,
}

impl Backlog {
    pub fn new(state: StateFolder) -> Self {
        state.note_windows_at_risk(0);
        Self { state, tally: Mutex::default() }
    }

    pub fn begin_window(&self) {
        let mut tally = self.tally();
        tally.windows += 1;
        self.state.note_windows_at_risk(tally.windows + tally.unspooled);
    }

    pub fn note_progress(&self) {
        self.tally().progress = Some(Instant::now());
    }

    /// The oldest window is now stored, or counted as lost.
    pub fn settle_window(&self, unspooled: u64) {
        let mut tally = self.tally();
        *tally = Tally { windows: tally.windows - 1, unspooled, progress: None };
        self.state.note_windows_at_risk(tally.windows + tally.unspooled);
    }

    /// The agent is stopping, and these windows never left its memory.
    pub fn abandon(&self, unspooled: u64) {
        self.state.note_windows_at_risk(self.tally().windows + unspooled);
    }

    /// All but the open one.
    pub fn closed_windows(&self) -> u64 {
        self.tally().windows.saturating_sub(1)
    }

    pub fn stuck_for(&self) -> Duration {
        self.tally().progress.map_or(Duration::ZERO, |progress| progress.elapsed())
    }

    fn tally(&self) -> MutexGuard<'_, Tally> {
        self.tally.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
