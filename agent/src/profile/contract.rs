//! The names that users' scripts and dashboards rely on. None of them may change.

/// Sample types, as name and unit.
pub mod sample_type {
    pub const SAMPLES: (&str, &str) = ("samples", "count");
    pub const CPU: (&str, &str) = ("cpu", "nanoseconds");
    pub const OFF_CPU: (&str, &str) = ("off_cpu", "nanoseconds");
    pub const WAITS: (&str, &str) = ("waits", "count");
    pub const SCHED_DELAY: (&str, &str) = ("sched_delay", "nanoseconds");
    pub const FAULTED: (&str, &str) = ("faulted", "bytes");
    pub const RESIDENT: (&str, &str) = ("resident", "bytes");
    pub const ALLOC_OBJECTS: (&str, &str) = ("alloc_objects", "count");
    pub const ALLOC_SPACE: (&str, &str) = ("alloc_space", "bytes");
    pub const INUSE_OBJECTS: (&str, &str) = ("inuse_objects", "count");
    pub const INUSE_SPACE: (&str, &str) = ("inuse_space", "bytes");
    /// The period's type under which collectors expect memory.
    pub const SPACE: (&str, &str) = ("space", "bytes");
    /// These two come from XRay logs.
    pub const CALLS: (&str, &str) = ("calls", "count");
    pub const WALL: (&str, &str) = ("wall", "nanoseconds");
}

/// The unit of counts that had fractions, since a profile's values are whole numbers.
pub const THOUSANDTHS: &str = "thousandths";

/// Values of the label `stack`.
pub mod stack {
    pub const WHOLE: &str = "whole";
    pub const REPAIRED: &str = "repaired";
    pub const TRUNCATED: &str = "truncated";
    pub const LOST: &str = "lost";
}

/// Values of the label `wait`.
pub mod wait {
    pub const LOCK: &str = "lock";
    /// A futex in which the thread waits for work.
    pub const PARK: &str = "park";
    pub const NET: &str = "net";
    pub const DISK: &str = "disk";
    pub const POLL: &str = "poll";
    pub const SLEEP: &str = "sleep";
    pub const OTHER: &str = "other";
}

/// Values of the label `idle`, which waits have. Those of older profiles lack it.
pub mod idle {
    /// The thread waits for work.
    pub const YES: &str = "yes";
    /// The wait holds work up.
    pub const NO: &str = "no";
}

/// Starts the name of a truncated stack's root frame, `[truncated: REASON]`.
pub const TRUNCATED_FRAME_PREFIX: &str = "[truncated: ";

/// Stands for the frames that `repair` could not tell, between a cut stack and its root. Such a
/// stack has the label `stack=truncated`.
pub const TRUNCATED_MIDDLE_FRAME: &str = "[truncated: middle]";

/// Starts the name of the one frame, `[lost: REASON]`, that holds the cost of samples whose stacks
/// were lost. They have the label `stack=lost`, and of the other labels those that are known.
pub const LOST_FRAME_PREFIX: &str = "[lost: ";

/// The one frame of memory that has no stack.
pub mod memory_frame {
    pub const BEFORE_PROFILING: &str = "[resident before profiling]";
    pub const UNATTRIBUTED: &str = "[unattributed]";
    /// Many small stacks that hold nothing at the end, in the times of a gauge.
    pub const FREED: &str = "[freed]";
    /// In a merge, the times of snapshots that gave way to later ones.
    pub const EARLIER: &str = "[earlier windows]";
}

/// Starts the comment that names a process which the kernel killed for lack of memory.
pub const OUT_OF_MEMORY_COMMENT: &str = "rootward: out of memory: ";
/// Starts a comment that says what the profile lacks, and what to do about it.
pub const WARNING_COMMENT: &str = "rootward: warning: ";
