//! When windows end, and who is watching them.

use std::time::{Duration, Instant};

use super::control::CaptureSender;
use crate::limits::service::CHECKPOINT_PERIOD;

pub struct Schedule {
    interval: Duration,
    next_tick: Instant,
    last_saved: Instant,
    captures: Vec<(Instant, CaptureSender)>,
}

impl Schedule {
    pub fn new(now: Instant, interval: Duration) -> Self {
        Self { interval, next_tick: now + interval, last_saved: now, captures: Vec::new() }
    }

    pub fn window_end(&self) -> Instant {
        self.next_tick
    }

    /// When the open window should end, or a part of it that a capture waits for.
    pub fn deadline(&self) -> Instant {
        self.captures.iter().map(|&(end, _)| end).fold(self.next_tick, Instant::min)
    }

    /// When a checkpoint is due, unless the window ends soon after that anyway.
    pub fn next_checkpoint(&self) -> Option<Instant> {
        let due = self.last_saved + CHECKPOINT_PERIOD;
        (due + CHECKPOINT_PERIOD / 2 < self.deadline()).then_some(due)
    }

    /// A checkpoint or a closed window holds all samples until `now`.
    pub fn note_saved(&mut self, now: Instant) {
        self.last_saved = now;
    }

    pub fn ends_a_capture(&self, now: Instant) -> bool {
        self.captures.iter().any(|(end, capture)| *end <= now && !capture.is_closed())
    }

    /// Notes that the open window, or a part of it, ends now, and says who wants to see it.
    pub fn end_window(&mut self, now: Instant) -> Vec<CaptureSender> {
        if now >= self.next_tick {
            // Ticks keep to their grid, so small delays do not add up. A long one starts a new grid.
            let on_time = now - self.next_tick < self.interval / 2;
            self.next_tick = if on_time { self.next_tick } else { now } + self.interval;
        }
        let captures = self.captures.iter().map(|(_, capture)| capture.clone()).collect();
        self.captures.retain(|(end, capture)| *end > now && !capture.is_closed());
        captures
    }

    /// `capture` sees the windows from the open one to the one that ends at `end`.
    pub fn add_capture(&mut self, end: Instant, capture: CaptureSender) {
        self.captures.push((end, capture));
    }

    /// Applies to the open window too.
    pub fn set_interval(&mut self, interval: Duration) {
        self.next_tick = self.next_tick + interval - self.interval;
        self.interval = interval;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn at_any_interval_samples_are_saved_every_few_seconds() {
        for seconds in [1, 4, 5, 10, 11, 60, 1800] {
            let mut saved = Instant::now();
            let mut schedule = Schedule::new(saved, seconds * SECOND);
            for _ in 0..1000 {
                let now = schedule.next_checkpoint().unwrap_or(schedule.deadline());
                assert!(now - saved < 5 * SECOND && now - saved >= SECOND, "{seconds}");
                schedule.end_window(now);
                schedule.note_saved(now);
                saved = now;
            }
        }
    }

    #[test]
    fn small_delays_do_not_add_up_and_a_long_one_brings_no_burst() {
        let start = Instant::now();
        let mut schedule = Schedule::new(start, 10 * SECOND);
        schedule.end_window(start + 11 * SECOND);
        assert_eq!(schedule.deadline(), start + 20 * SECOND);
        schedule.end_window(start + 79 * SECOND);
        assert_eq!(schedule.deadline(), start + 89 * SECOND);
    }

    #[test]
    fn a_capture_adds_a_cut_and_moves_no_tick() {
        let start = Instant::now();
        let mut schedule = Schedule::new(start, 10 * SECOND);
        let (capture, _windows) = tokio::sync::mpsc::unbounded_channel();
        schedule.add_capture(start + 13 * SECOND, capture);
        let cuts = [(); 3].map(|()| {
            let now = schedule.deadline();
            ((now - start).as_secs(), schedule.ends_a_capture(now), schedule.end_window(now).len())
        });
        assert_eq!(cuts, [(10, false, 1), (13, true, 1), (20, false, 0)]);
    }

    #[test]
    fn a_new_interval_counts_from_the_last_tick() {
        let start = Instant::now();
        let mut schedule = Schedule::new(start, 600 * SECOND);
        schedule.set_interval(SECOND);
        assert_eq!(schedule.deadline(), start + SECOND);
    }
}
