//! Limits on profiles and logs that users hand us.

/// A pprof or folded file, after inflating. A million samples of 100 frames take a quarter of it.
pub const MAX_PROFILE_BYTES: u64 = 1 << 30;

/// Samples, locations, functions, mappings or strings in one profile. An entry of two bytes in the
/// file takes dozens in memory.
pub const MAX_TABLE_ROWS: usize = 1 << 25;

/// Times in one profile, of which a sample has one for each of its sample types. Each takes 32 bytes
/// of memory. A sum that would have more has none.
pub const MAX_TIMES: usize = 1 << 24;

/// Sample types in one profile. Each is a column of every table that we print.
pub const MAX_SAMPLE_TYPES: usize = 1024;

/// Labels on one sample, which are searched in turn.
pub const MAX_SAMPLE_LABELS: usize = 1024;

/// Locations in one stack. An 8 MiB thread stack holds half as many return addresses.
pub const MAX_STACK_DEPTH: usize = 1 << 20;

/// Inlined frames at one location. Every stack that passes through it repeats them all.
pub const MAX_LOCATION_LINES: usize = 1024;

/// Frames that `repair` adds to one stack. It stays `truncated` past them.
pub const MAX_FRAMES_ADDED_TO_STACK: usize = 4096;

/// Frames that `repair` adds to a profile. A chain of donors can make each stack as long as all.
pub const MAX_FRAMES_ADDED: usize = 1 << 27;

/// Frames in a stack made from an XRay log. Deeper calls are counted as calls from the last of them.
pub const MAX_XRAY_DEPTH: usize = 4096;

/// Frames in all the distinct stacks of an XRay log. The log itself is streamed, and has no limit.
pub const MAX_XRAY_FRAMES: usize = 1 << 27;

/// A table in the header of a `perf.data`. The records are streamed, and their size has no limit.
pub const MAX_PERF_HEADER_BYTES: u64 = 64 << 20;

/// Its counters: one for each event on each CPU, and with `-p` in each thread too.
pub const MAX_PERF_IDS: usize = 1 << 23;

/// Its events that have samples. Each is unwound and named by itself.
pub const MAX_PERF_EVENTS: usize = 64;

/// Records that wait to be put in order of time: two rounds of perf's buffers on 256 CPUs.
pub const MAX_PERF_UNSORTED_BYTES: usize = 256 << 20;

/// What one sample stands for, which is a minute of cycles. So no sum of them overflows.
pub const MAX_PERF_PERIOD: u64 = 1 << 37;

/// Frames in the distinct stacks of one event, or of the text of `perf script`.
pub const MAX_PERF_FRAMES: usize = 1 << 28;

/// A line of that text. C++ names reach tens of kilobytes.
pub const MAX_PERF_LINE_BYTES: u64 = 1 << 20;
