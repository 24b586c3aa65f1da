//! Limits on following memory, and on probes.

use std::time::Duration;

/// What the samples of live memory may take, with their stacks. Past it they are thinned out. At
/// one sample for 128 KiB, this follows up to 32 GiB.
pub const MAX_HELD_BYTES: usize = 16 << 20;

/// Changes of one process's gauge in a window. Past it their times get coarser.
pub const MAX_GAUGE_CHANGES: usize = 16_384;

/// The places in one file that one event's uprobes go to.
pub const MAX_PROBE_POINTS: usize = 64;

/// Uprobes on single processes at one time, and apart from them those on USDT points of memory. Each
/// takes two descriptors, and removing one takes the kernel tens of milliseconds.
pub const MAX_UPROBES: usize = 1024;

/// Frames in the heap profiles of all Go processes. That is 32 MiB, and some 60,000 stacks.
pub const MAX_GO_FRAMES: usize = 2 << 20;
/// Of one stack there. Go itself allows no more, whatever `profstackdepth` says.
pub const MAX_GO_STACK_DEPTH: u64 = 1024;
/// Their addresses are looked up on the sampling thread, for this long at once, and beyond that for
/// a tenth of the time. Further stacks wait for a later reading.
pub const MAX_GO_LOOKUP_TIME: Duration = Duration::from_secs(1);
pub const GO_LOOKUP_TIME_SHARE: u32 = 10;

/// Profiles of processes that were killed for lack of memory, which the agent keeps.
pub const MAX_OUT_OF_MEMORY_PROFILES: usize = 32;
