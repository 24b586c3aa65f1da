//! Limits on configuration and on the HTTP server.

use std::ops::RangeInclusive;
use std::time::Duration;

/// A configuration with a thousand rules is a tenth of this.
pub const CONFIG_BYTES: u64 = 1 << 20;

/// A token has to fit in a request's header.
pub const TOKEN_BYTES: u64 = 4096;

/// Below this, writing windows costs more than taking them; above it, collectors call them too old.
pub const INTERVAL: RangeInclusive<Duration> =
    Duration::from_millis(100)..=Duration::from_secs(30 * 60);

/// Windows further apart have a gap between them. Nearer ones differ by the reading of two clocks.
pub const SHORTEST_GAP: Duration = Duration::from_millis(100);

/// What a kill costs of the open window. Each checkpoint wakes three threads and writes a block.
pub const CHECKPOINT_PERIOD: Duration = Duration::from_secs(3);

/// Naming checkpoints may take one part in so many of a CPU, and this much at once. Past that, new
/// addresses stay offsets until an agent recovers them.
pub const CHECKPOINT_NAMING_DIVISOR: u32 = 1000;
pub const CHECKPOINT_NAMING_BURST: Duration = Duration::from_secs(2);

/// Checkpoints repeat their stacks and names. Past this size a window's are added up, and again
/// whenever they have doubled.
pub const JOURNAL_BYTES: u64 = 16 << 20;

/// While this many closed windows wait for their names, the open one runs on instead of joining them.
pub const WINDOWS_WAITING: u64 = 4;

/// The largest binaries are symbolized in under a minute. After this long on one window the agent exits.
pub const STALL: Duration = Duration::from_secs(5 * 60);

/// One more closes the oldest that is not taking a profile, so nobody can hold them all.
pub const HTTP_CONNECTIONS: usize = 64;

/// A request's line and headers, with room for the longest token.
pub const HTTP_HEAD_BYTES: usize = 16 << 10;

/// How long a client may take to send its request.
pub const HTTP_HEAD_TIMEOUT: Duration = Duration::from_secs(10);

/// Longer spans are in the history, where they cost no memory.
pub const CAPTURE_SECONDS: RangeInclusive<u64> = 1..=600;

/// The start and the end of each capture cut a part off the open window, which waits in memory.
/// After this many the window ends early.
pub const WINDOW_PARTS: u32 = 256;

/// Each capture holds a merged profile in memory.
pub const CAPTURES: usize = 4;
