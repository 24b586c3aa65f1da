//! The clock that the kernel stamps records with: nanoseconds of `CLOCK_MONOTONIC`.

use std::time::{Duration, SystemTime};

use rustix::time::{ClockId, clock_getres, clock_gettime};

pub const MICROSECOND: u64 = 1_000;
pub const MILLISECOND: u64 = 1_000_000;
pub const SECOND: u64 = 1_000_000_000;

pub fn now() -> u64 {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as u64 * SECOND + time.tv_nsec as u64
}

/// For a recent time: the two clocks drift apart when the machine sleeps, or its date is set.
pub fn to_date(time: u64) -> SystemTime {
    SystemTime::now() - Duration::from_nanos(now().saturating_sub(time))
}

/// The reverse of [`to_date`]. A date in the future is now.
pub fn from_date(date: SystemTime) -> u64 {
    let age = date.elapsed().unwrap_or_default();
    now().saturating_sub(age.as_nanos().try_into().unwrap_or(u64::MAX))
}

/// How much earlier than a write its file's time may be. That clock is up to two ticks behind, and
/// five more while a hypervisor holds back the CPU that advances it.
pub fn file_time_lag() -> u64 {
    7 * clock_getres(ClockId::RealtimeCoarse).tv_nsec as u64 + MILLISECOND
}
