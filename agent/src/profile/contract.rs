//! The names that users' scripts and dashboards rely on. None of them may change.

/// Sample types, as name and unit.
pub mod sample_type {
    pub const SAMPLES: (&str, &str) = ("samples", "count");
    pub const CPU: (&str, &str) = ("cpu", "nanoseconds");
    pub const OFF_CPU: (&str, &str) = ("off_cpu", "nanoseconds");
    pub const WAITS: (&str, &str) = ("waits", "count");
    pub const SCHED_DELAY: (&str, &str) = ("sched_delay", "nanoseconds");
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

/// Starts the name of the one frame, `[lost: REASON]`, that holds the cost of samples whose stacks
/// were lost. They have the label `stack=lost`, and of the other labels those that are known.
pub const LOST_FRAME_PREFIX: &str = "[lost: ";
