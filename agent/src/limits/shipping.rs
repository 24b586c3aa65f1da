//! Limits on what is pushed. Each lies within the defaults of every receiver.

use std::time::Duration;

/// Before compression. nginx refuses a body over 1 MiB, and Pyroscope more than 2 MiB at once.
pub const REQUEST_BYTES: usize = 1_000_000;

/// Without TLS, each needs a connection of its own.
pub const REQUESTS_AT_ONCE: usize = 32;

/// A service that was refused, and has not been tried for this long, is forgotten.
pub const REFUSAL_AGE: Duration = Duration::from_secs(3600);

/// Half of what Pyroscope takes.
pub const REQUEST_SAMPLES: usize = 8_000;

/// Pyroscope would cut a longer stack at its leaf end.
pub const STACK_LOCATIONS: usize = 1_000;

/// With our own they stay within the 30 that Pyroscope allows a series.
pub const USER_LABELS: usize = 14;

/// Those and the sampler's together, for the same reason.
pub const PUSHED_LABELS: usize = 27;

/// Of a label's name or value.
pub const LABEL_BYTES: usize = 1_024;

/// Each has a spool, a connection and metrics of its own.
pub const DESTINATIONS: usize = 16;

/// A token or a password has to fit in a request's header.
pub const SECRET_BYTES: u64 = 16 << 10;

/// A system's whole bundle of certificates is a twentieth of this.
pub const PEM_BYTES: u64 = 4 << 20;

/// Of a collector's answer. The rest is not read.
pub const RESPONSE_BYTES: usize = 64 << 10;

/// A collector that asks for a longer pause gets this one.
pub const RETRY_AFTER: Duration = Duration::from_secs(10 * 60);

/// A spool file that is larger is damaged: no window comes near it.
pub const SPOOL_FILE_BYTES: u64 = 256 << 20;

/// Windows that the disk would not take wait in this much memory, for each destination.
pub const UNSPOOLED_BYTES: u64 = 4 << 20;

/// By default a spool keeps what the history does, and at least this. It keeps no more bytes than
/// this while less than one part in so many of the disk is free.
pub const SPOOL_LEAST_AGE: Duration = Duration::from_secs(3600);
pub const SPOOL_LEAST_BYTES: u64 = 256 << 20;
pub const FREE_DISK_DIVISOR: u64 = 10;

/// By default Pyroscope refuses what is an hour old. The minute is for clocks that differ.
pub const RECENT_WINDOW_AGE: Duration = Duration::from_secs(59 * 60);
