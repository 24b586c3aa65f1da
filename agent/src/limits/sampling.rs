//! Limits on sampling. What lies past one is counted.

use std::ops::RangeInclusive;
use std::time::Duration;

/// The kernel's timer goes no faster than this without throttling.
pub const MAX_FREQUENCY: u32 = 20_000;

/// `--max-depth`.
pub const MAX_DEPTH: u32 = 65_536;

/// Executable mappings of one process. The kernel's own default limit is 65,530.
pub const MAX_MAPPINGS: usize = 70_000;

/// Distinct executable files that are open at once.
pub const MAX_OPEN_BINARIES: usize = 16_384;

/// Threads whose waits are timed at once, from a small host to a large one.
pub const MAX_WAITING_THREADS: RangeInclusive<u32> = 32_768..=131_072;

/// Frames of the distinct stacks in one window of the agent. `record` has no such limit. On a large
/// host, where each sample may be of another thread or span, it grows with the samples of 10 s at 19 Hz.
pub fn max_window_frames(cpus: u32) -> usize {
    (cpus as usize * (48 << 10)).clamp(4 << 20, 16 << 20)
}

/// Times in one window of the agent, of which a CPU sample has two and a wait up to three. Each takes
/// 32 bytes. Later ones are joined with their neighbours.
pub const MAX_WINDOW_TIMES: usize = 1 << 18;

/// The same for `record`.
pub const MAX_RECORDING_TIMES: usize = 1 << 22;

/// Of the label `command`. A process may have megabytes of arguments.
pub const MAX_COMMAND_BYTES: u64 = 1024;

/// OpenTelemetry's process context, which is expected to take a few KiB, and the name that it gives.
pub const MAX_OTEL_CONTEXT_BYTES: u32 = 64 << 10;
pub const MAX_SERVICE_NAME_BYTES: usize = 256;

/// The sampling thread's time to find where binaries keep their spans: so much at once, and then one
/// part in so many.
pub const MAX_SPAN_SEARCH_TIME: Duration = Duration::from_secs(5);
pub const SPAN_SEARCH_TIME_SHARE: u32 = 100;
/// A library's relocations of thread-local variables, each of which costs a read of its symbol.
pub const MAX_TLS_RELOCATIONS: usize = 4096;
