//! When a destination is sent which window. All times scale with the interval. No I/O.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::limits::shipping::RETRY_AFTER;

/// The longest pause after failures, in intervals.
const LONGEST_PAUSE: f64 = 6.0;

/// Between spooled windows that are read only to find that they must wait, in intervals.
const SKIP_PAUSE: f64 = 0.05;

/// When more new windows than this are waiting, the oldest is left to the replay.
const LIVE_WINDOWS: usize = 4;

/// A new window goes out after this host's own delay, and beside those one spooled window in a little
/// less than each interval. A fleet that returns from an outage thus sends about twice its usual load.
pub struct SendSchedule {
    interval: Duration,
    random: fastrand::Rng,
    /// This host's delay, in intervals.
    jitter: f64,
    live: VecDeque<(u64, Instant)>,
    next_replay: Instant,
    replayed_last: bool,
    failures: i32,
    paused_until: Instant,
}

impl SendSchedule {
    pub fn new(now: Instant, interval: Duration, mut random: fastrand::Rng) -> Self {
        Self {
            interval,
            jitter: random.f64() * 0.9,
            next_replay: now + interval.mul_f64(random.f64() * 0.9),
            random,
            live: VecDeque::new(),
            replayed_last: false,
            failures: 0,
            paused_until: now,
        }
    }

    pub fn interval(&self) -> Duration {
        self.interval
    }

    /// Long enough for a slow link, and short enough for a hung connection to be noticed.
    pub fn timeout(&self) -> Duration {
        (3 * self.interval).clamp(Duration::from_secs(3), Duration::from_secs(30))
    }

    pub fn add_live(&mut self, window: u64, now: Instant) {
        let room = if self.failures > 0 { 0 } else { LIVE_WINDOWS - 1 };
        self.live.drain(..self.live.len().saturating_sub(room));
        self.live.push_back((window, now + self.interval.mul_f64(self.jitter)));
    }

    /// The next new window, for an agent that is stopping and cannot wait.
    pub fn next_without_delay(&self) -> Option<u64> {
        self.live.front().filter(|_| self.failures == 0).map(|&(window, _)| window)
    }

    /// The window to send next, and when. `spooled` are those to replay, the most urgent first.
    pub fn next(
        &self,
        spooled: impl IntoIterator<Item = u64>,
        now: Instant,
    ) -> Option<(u64, Instant)> {
        let replay =
            spooled.into_iter().find(|&window| self.live.iter().all(|&(live, _)| live != window));
        let mut choices =
            [replay.map(|window| (window, self.next_replay)), self.live.front().copied()];
        // When both are due they take turns, so that neither can starve the other.
        choices.rotate_left(self.replayed_last.into());
        let choices = choices.into_iter().flatten();
        let choices = choices.map(|(window, due)| (window, due.max(self.paused_until).max(now)));
        choices.min_by_key(|&(_, due)| due)
    }

    pub fn begin(&mut self, window: u64, now: Instant) {
        self.replayed_last = self.live.pop_front_if(|(live, _)| *live == window).is_none();
        if self.replayed_last {
            self.next_replay = now + self.interval.mul_f64(0.8 + 0.15 * self.random.f64());
        }
    }

    /// The window that was begun took no request, so the next need not wait its turn.
    pub fn skip(&mut self, now: Instant) {
        if self.replayed_last {
            self.next_replay = now + self.interval.mul_f64(SKIP_PAUSE);
        }
    }

    pub fn succeed(&mut self) {
        self.failures = 0;
    }

    pub fn is_failing(&self) -> bool {
        self.failures > 0
    }

    /// How long to pause after a failure that followed so many others.
    pub fn pause(&mut self, failures: i32, retry_after: Option<Duration>) -> Duration {
        let longest = (0.5 * 2f64.powi(failures)).min(LONGEST_PAUSE);
        let pause = self.interval.mul_f64(longest * (0.25 + 0.75 * self.random.f64()));
        // The pause comes on top, or all hosts that were told the same time would return together.
        retry_after.unwrap_or_default().min(RETRY_AFTER) + pause
    }

    pub fn fail(&mut self, now: Instant, retry_after: Option<Duration>) {
        self.paused_until = now + self.pause(self.failures, retry_after);
        self.failures = self.failures.saturating_add(1);
        self.live.drain(..self.live.len().saturating_sub(1));
    }

    /// The configuration is new, and may have been mended.
    pub fn restart(&mut self, now: Instant, interval: Duration) {
        *self = Self {
            live: std::mem::take(&mut self.live),
            ..Self::new(now, interval, self.random.fork())
        };
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::ops::Range;

    use super::*;

    const INTERVAL: Duration = Duration::from_secs(10);

    /// The second of each request of an agent that starts with `spooled` windows, and how many
    /// windows are left at `end`.
    fn simulate(seed: u64, spooled: u64, outage: Range<u64>, end: u64) -> (Vec<u64>, usize) {
        let start = Instant::now();
        let mut schedule = SendSchedule::new(start, INTERVAL, fastrand::Rng::with_seed(seed));
        let (mut spool, mut requests) = (BTreeSet::from_iter(0..spooled), Vec::new());
        let (mut now, mut tick, mut newest) = (start, start + INTERVAL, spooled);
        while (now - start).as_secs() < end {
            if let Some((window, due)) =
                schedule.next(spool.first().copied(), now).filter(|next| next.1 < tick)
            {
                now = due;
                schedule.begin(window, now);
                requests.push((now - start).as_secs());
                if outage.contains(&(now - start).as_secs()) {
                    schedule.fail(now, None);
                } else {
                    assert!(spool.remove(&window));
                    schedule.succeed();
                }
            } else {
                (now, tick, newest) = (tick, tick + INTERVAL, newest + 1);
                spool.insert(newest);
                schedule.add_live(newest, now);
            }
        }
        (requests, spool.len())
    }

    /// The benchmark of the agent quotes the line that this prints.
    #[test]
    fn a_fleet_returns_from_an_outage_at_under_three_times_its_steady_rate() {
        const AGENTS: u64 = 500;
        let (outage, end) = (600..2400, 4400);
        // They all start in the same instant, which is the worst case.
        let mut load = vec![0; end as usize + 10];
        for seed in 0..AGENTS {
            let (requests, left) = simulate(seed, 0, outage.clone(), end);
            assert!(left <= 1, "{left} windows are left");
            requests.into_iter().for_each(|second| load[second as usize] += 1);
        }
        let steady = (AGENTS / INTERVAL.as_secs()) as f64;
        let peak = f64::from(*load.iter().max().unwrap()) / steady;
        println!("busiest second: {peak:.2}");
        assert!((2.0..3.0).contains(&peak), "{peak}");
    }

    #[test]
    fn replay_starts_within_an_interval_and_keeps_up_one_window_in_each() {
        for seed in 0..50 {
            let (requests, left) = simulate(seed, 100, 0..0, 500);
            assert!(requests[0] < INTERVAL.as_secs());
            assert!((38..=51).contains(&left), "{left} windows are left");
        }
    }

    #[test]
    fn a_collector_that_is_down_is_asked_less_often_than_one_that_is_up() {
        let (requests, _) = simulate(1, 0, 0..3600, 3600);
        assert!((60..120).contains(&requests.len()), "{}", requests.len());
    }

    #[test]
    fn a_requested_pause_is_kept_up_to_the_limit() {
        let now = Instant::now();
        for (asked, least) in [(4 * INTERVAL, 4 * INTERVAL), (Duration::MAX, RETRY_AFTER)] {
            let mut schedule = SendSchedule::new(now, INTERVAL, fastrand::Rng::with_seed(1));
            schedule.fail(now, Some(asked));
            let pause = schedule.next(Some(0), now).unwrap().1 - now;
            assert!((least..least + INTERVAL).contains(&pause), "{pause:?}");
        }
    }
}
