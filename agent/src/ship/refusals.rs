//! The services whose requests a collector has lately refused. No I/O.
//!
//! A collector can refuse one service for good and take all others, as Pyroscope does at its limit on
//! series. Such a service gets requests of its own, which go last and have their own pauses.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use crate::limits::shipping::REFUSAL_AGE;

/// A value of `service_name`.
pub type Service = Arc<str>;

#[derive(Default)]
pub struct Refusals(HashMap<Service, Refusal>);

struct Refusal {
    at: Instant,
    pauses: i32,
    paused_until: Instant,
}

impl Refusals {
    pub fn add(&mut self, service: &Service, now: Instant) {
        let new = Refusal { at: now, pauses: 0, paused_until: now };
        self.0.entry(service.clone()).or_insert(new).at = now;
    }

    pub fn remove(&mut self, service: &Service) {
        self.0.remove(service);
    }

    /// `length` is given the number of pauses that the service has had in a row.
    pub fn pause(&mut self, service: &Service, length: impl FnOnce(i32) -> Duration) {
        if let Some(refusal) = self.0.get_mut(service) {
            refusal.paused_until = refusal.at + length(refusal.pauses);
            refusal.pauses = refusal.pauses.saturating_add(1);
        }
    }

    /// When any of them was last refused.
    pub fn latest(&self, services: &[Service]) -> Option<Instant> {
        services.iter().filter_map(|service| Some(self.0.get(service)?.at)).max()
    }

    pub fn are_paused(&self, services: &[Service], now: Instant) -> bool {
        let is_paused = |service| self.0.get(service).is_some_and(|it| it.paused_until > now);
        !services.is_empty() && services.iter().all(is_paused)
    }

    pub fn next_end_of_pause(&self, now: Instant) -> Option<Instant> {
        self.0.values().map(|refusal| refusal.paused_until).filter(|&end| end > now).min()
    }

    pub fn forget_old(&mut self, now: Instant) {
        self.0.retain(|_, refusal| now < refusal.at + REFUSAL_AGE);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
