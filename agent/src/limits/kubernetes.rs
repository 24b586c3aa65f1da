//! Limits on what an API server sends, and on how it is asked.

use std::ops::RangeInclusive;
use std::time::Duration;

/// One pod as JSON. etcd stores at most 1.5 MiB of it.
pub const OBJECT_BYTES: usize = 8 << 20;

/// A node's pods take about 10 KiB each.
pub const LIST_BYTES: usize = 64 << 20;

/// Kubernetes allows a name 253 bytes, and a label's key 317.
pub const NAME_BYTES: usize = 320;

/// With those that were deleted lately, which are the first to go.
pub const PODS: usize = 16_384;

/// Each restart has a new id. The oldest go first.
pub const CONTAINERS_OF_POD: usize = 128;

/// A deleted pod is kept for an interval and this long, for the windows that wait for their names.
pub const DELETED_POD_AGE: Duration = Duration::from_secs(5 * 60);

/// How long a closed window waits to hear of a new pod or container, or half an interval if that is less.
pub const NAMES_WAIT: Duration = Duration::from_secs(2);

pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
pub const LIST_TIMEOUT: Duration = Duration::from_secs(60);

/// The server ends a watch after this long, so one that has gone silent is noticed.
pub const WATCH_SECONDS: RangeInclusive<u64> = 240..=300;

/// Between watches. It doubles while they fail or end early.
pub const PAUSES: RangeInclusive<Duration> = Duration::from_millis(250)..=Duration::from_secs(30);
