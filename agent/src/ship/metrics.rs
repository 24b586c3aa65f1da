//! What became of each destination's windows. Dashboards rely on the names, so none may change.

use std::sync::atomic::AtomicU64;
use std::time::SystemTime;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::{Metric, Registry};

use super::protocol::FailureClass;

type Level = Gauge<u64, AtomicU64>;
type ByDestination<M> = Family<Vec<(&'static str, String)>, M>;

/// Why a window never reached a collector, or not all of it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dropped {
    Expired,
    SpoolFull,
    /// The disk did not take it, and there was no room left in memory.
    Disk,
    Damaged,
    Rejected,
}

/// In the order of [`Dropped`].
const REASONS: [&str; 5] = ["expired", "spool_full", "disk", "damaged", "rejected"];

/// In the order of [`FailureClass`].
const FAILURES: [&str; 5] =
    ["unavailable", "throttled", "misconfigured", "server_error", "rejected"];

impl Dropped {
    pub fn reason(self) -> &'static str {
        REASONS[self as usize]
    }
}

pub struct PushMetrics {
    queued: ByDestination<Counter>,
    sent: ByDestination<Counter>,
    dropped: ByDestination<Counter>,
    requests: ByDestination<Counter>,
    bytes: ByDestination<Counter>,
    last_success: ByDestination<Level>,
    spool_windows: ByDestination<Level>,
    spool_bytes: ByDestination<Level>,
}

/// One destination's metrics. `queued` equals `sent` + all of `dropped` + `spool_windows`.
pub struct DestinationMetrics {
    pub queued: Counter,
    pub sent: Counter,
    dropped: [Counter; REASONS.len()],
    accepted: Counter,
    failed: [Counter; FAILURES.len()],
    bytes: Counter,
    last_success: Level,
    pub spool_windows: Level,
    pub spool_bytes: Level,
}

impl PushMetrics {
    pub fn new(registry: &mut Registry) -> Self {
        let ours = registry.sub_registry_with_prefix("rootward");
        Self {
            queued: add(
                ours,
                "push_windows_queued",
                "Windows put in the spool, or found there at start",
            ),
            sent: add(ours, "push_windows_sent", "Windows that the collector took whole"),
            dropped: add(ours, "push_windows_dropped", "Windows given up, in whole or in part"),
            requests: add(ours, "push_requests", "Requests, by how they ended"),
            bytes: add(ours, "push_bytes", "Bytes of the requests that were accepted"),
            last_success: add(
                ours,
                "push_last_success_timestamp_seconds",
                "When a request was last accepted",
            ),
            spool_windows: add(ours, "spool_windows", "Windows that wait to be sent"),
            spool_bytes: add(ours, "spool_bytes", "Space that they take"),
        }
    }

    pub(super) fn of(&self, destination: &str) -> DestinationMetrics {
        let plain = vec![("destination", destination.to_owned())];
        let with = |key, value: &str| [plain.clone(), vec![(key, value.to_owned())]].concat();
        DestinationMetrics {
            queued: self.queued.get_or_create_owned(&plain),
            sent: self.sent.get_or_create_owned(&plain),
            dropped: REASONS
                .map(|reason| self.dropped.get_or_create_owned(&with("reason", reason))),
            accepted: self.requests.get_or_create_owned(&with("result", "accepted")),
            failed: FAILURES
                .map(|result| self.requests.get_or_create_owned(&with("result", result))),
            bytes: self.bytes.get_or_create_owned(&plain),
            last_success: self.last_success.get_or_create_owned(&plain),
            spool_windows: self.spool_windows.get_or_create_owned(&plain),
            spool_bytes: self.spool_bytes.get_or_create_owned(&plain),
        }
    }
}

impl DestinationMetrics {
    pub fn dropped(&self, why: Dropped) -> &Counter {
        &self.dropped[why as usize]
    }

    /// One that was accepted comes with its bytes.
    pub fn count_request(&self, result: Result<usize, FailureClass>) {
        result.map_or_else(|class| &self.failed[class as usize], |_| &self.accepted).inc();
        if let Ok(bytes) = result {
            self.bytes.inc_by(bytes as u64);
            self.last_success.set(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs());
        }
    }
}

/// Registers a new metric, and gives it.
pub fn add<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}
