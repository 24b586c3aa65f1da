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

/// Label keys. `PID` and `TID` hold numbers, the others text.
pub mod label {
    pub const STACK: &str = "stack";
    pub const PID: &str = "pid";
    pub const TID: &str = "tid";
    pub const PROCESS: &str = "process";
    pub const THREAD: &str = "thread";
    pub const BUILD_ID: &str = "build_id";
    pub const CONTAINER_ID: &str = "container_id";
    pub const POD_UID: &str = "pod_uid";
    pub const SYSTEMD_UNIT: &str = "systemd_unit";
    pub const WAIT: &str = "wait";
    pub const SYSCALL: &str = "syscall";
    pub const HOST: &str = "host";
    pub const SERVICE_NAME: &str = "service_name";
}

/// Values of the label `stack`.
pub mod stack {
    pub const WHOLE: &str = "whole";
    pub const REPAIRED: &str = "repaired";
    pub const TRUNCATED: &str = "truncated";
}

/// Starts the name of a truncated stack's root frame, `[truncated: REASON]`.
pub const TRUNCATED_FRAME_PREFIX: &str = "[truncated: ";

/// The file name of the kernel's mapping.
pub const KERNEL_MAPPING: &str = "[kernel.kallsyms]";
