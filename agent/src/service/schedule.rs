//! When windows end, and who is watching them.

use std::time::{Duration, Instant};

use super::order::Viewer;

pub struct Schedule {
    interval: Duration,
    next_beat: Instant,
    captures: Vec<(Instant, Viewer)>,
}

impl Schedule {
    pub fn new(now: Instant, interval: Duration) -> Self {
        Self { interval, next_beat: now + interval, captures: Vec::new() }
    }

    /// When the open window should end.
    pub fn deadline(&self) -> Instant {
        self.captures.iter().map(|&(end, _)| end).fold(self.next_beat, Instant::min)
    }

    /// Notes that the open window ends now, and says who wants to see it.
    pub fn end_window(&mut self, now: Instant) -> Vec<Viewer> {
        if now >= self.next_beat {
            // Beats keep to their grid, so small delays do not add up. A long one starts a new grid.
            let on_time = now - self.next_beat < self.interval / 2;
            self.next_beat = if on_time { self.next_beat } else { now } + self.interval;
        }
        let viewers = self.captures.iter().map(|(_, viewer)| viewer.clone()).collect();
        self.captures.retain(|(end, viewer)| *end > now && !viewer.is_closed());
        viewers
    }

    /// `viewer` sees the windows from the open one to the one that ends at `end`.
    pub fn add_capture(&mut self, end: Instant, viewer: Viewer) {
        self.captures.push((end, viewer));
    }

    /// Applies to the open window too.
    pub fn set_interval(&mut self, interval: Duration) {
        self.next_beat = self.next_beat + interval - self.interval;
        self.interval = interval;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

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
    fn a_capture_adds_a_cut_and_moves_no_beat() {
        let start = Instant::now();
        let mut schedule = Schedule::new(start, 10 * SECOND);
        let (viewer, _windows) = tokio::sync::mpsc::unbounded_channel();
        schedule.add_capture(start + 13 * SECOND, viewer);
        let cuts = [(); 3].map(|()| {
            let now = schedule.deadline();
            ((now - start).as_secs(), schedule.end_window(now).len())
        });
        assert_eq!(cuts, [(10, 1), (13, 1), (20, 0)]);
    }

    #[test]
    fn a_new_interval_counts_from_the_last_beat() {
        let start = Instant::now();
        let mut schedule = Schedule::new(start, 600 * SECOND);
        schedule.set_interval(SECOND);
        assert_eq!(schedule.deadline(), start + SECOND);
    }
}
