//! The labels that Rootward sets. A label is one row here, and its value in `pipeline/labels.rs`.
//! Users' scripts and dashboards rely on every name in the table: none may change.

/// What a label describes, and so where its value comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// The configuration, or a default that is worked out when a profile is pushed.
    Operator,
    /// The same for all samples of a process.
    Process,
    /// Likewise, but Kubernetes tells it, and a window gets it only when it has closed.
    Pod,
    /// It can differ between the samples of one process.
    Sample,
}

#[derive(Debug, PartialEq, Eq)]
pub struct LabelSpec {
    pub key: &'static str,
    pub source: Source,
    pub is_number: bool,
    /// That of OpenTelemetry's semantic conventions, where they have one.
    pub otlp_name: &'static str,
    /// Each value of a pushed label makes a series, so those with no end of values are not.
    pub is_pushed_by_default: bool,
}

macro_rules! labels {
    (@is_number text) => { false };
    (@is_number number) => { true };
    (@is_pushed pushed) => { true };
    (@is_pushed local) => { false };
    ($($name:ident: $key:literal, $source:ident, $type:ident, $otlp:literal, $push:ident;)*) => {
        $(pub const $name: &str = $key;)*

        pub const ALL: &[LabelSpec] = &[$(LabelSpec {
            key: $name,
            source: Source::$source,
            is_number: labels!(@is_number $type),
            otlp_name: $otlp,
            is_pushed_by_default: labels!(@is_pushed $push),
        }),*];
    };
}

labels! {
    SERVICE_NAME: "service_name", Operator, text,   "service.name",                    pushed;
    HOST:         "host",         Operator, text,   "host.name",                       pushed;
    PROCESS:      "process",      Process,  text,   "process",                         pushed;
    EXE:          "exe",          Process,  text,   "process.executable.name",         pushed;
    BUILD_ID:     "build_id",     Process,  text,   "process.executable.build_id.gnu", pushed;
    SYSTEMD_UNIT: "systemd_unit", Process,  text,   "systemd_unit",                    pushed;
    CONTAINER_ID: "container_id", Process,  text,   "container.id",                    pushed;
    POD_UID:      "pod_uid",      Process,  text,   "k8s.pod.uid",                     pushed;
    NAMESPACE:    "namespace",    Pod,      text,   "k8s.namespace.name",              pushed;
    WORKLOAD:     "workload",     Pod,      text,   "k8s.workload.name",               pushed;
    POD:          "pod",          Pod,      text,   "k8s.pod.name",                    pushed;
    CONTAINER:    "container",    Pod,      text,   "k8s.container.name",              pushed;
    RUNTIME:      "runtime",      Sample,   text,   "process.runtime.name",            pushed;
    STACK:        "stack",        Sample,   text,   "stack",                           pushed;
    WAIT:         "wait",         Sample,   text,   "wait",                            pushed;
    IDLE:         "idle",         Sample,   text,   "idle",                            pushed;
    SYSCALL:      "syscall",      Sample,   text,   "syscall",                         pushed;
    TRACE_ID:     "trace_id",     Sample,   text,   "trace.id",                        pushed;
    SPAN_ID:      "span_id",      Sample,   text,   "span.id",                         pushed;
    PID:          "pid",          Process,  number, "process.pid",                     local;
    PPID:         "ppid",         Process,  number, "process.parent_pid",              local;
    CGROUP:       "cgroup",       Process,  text,   "process.linux.cgroup",            local;
    COMMAND:      "command",      Process,  text,   "process.command_line",            local;
    TID:          "tid",          Sample,   number, "thread.id",                       local;
    THREAD:       "thread",       Sample,   text,   "thread.name",                     local;
}

impl LabelSpec {
    /// Those of version 0.1.0. Operators may have been using any later name for a label of their
    /// own, which then takes the place of ours.
    pub fn is_reserved(&self) -> bool {
        let of_process = [PROCESS, BUILD_ID, SYSTEMD_UNIT, CONTAINER_ID, POD_UID, PID];
        of_process.contains(&self.key)
            || [SERVICE_NAME, HOST, STACK, WAIT, SYSCALL, TID, THREAD].contains(&self.key)
    }

    /// Its values have no end, so it goes only to collectors that make no series of it.
    pub fn is_link(&self) -> bool {
        [TRACE_ID, SPAN_ID].contains(&self.key)
    }

    /// What tells it from an operator's label on the way to a collector, as in the spool.
    pub fn pushed_name(&self) -> &'static str {
        if self.is_reserved() { self.key } else { self.otlp_name }
    }
}

pub fn find(key: &str) -> Option<&'static LabelSpec> {
    ALL.iter().find(|spec| spec.key == key)
}

pub fn find_pushed(name: &str) -> Option<&'static LabelSpec> {
    ALL.iter().find(|spec| spec.pushed_name() == name)
}

pub fn is_pushed_link(name: &str) -> bool {
    find_pushed(name).is_some_and(LabelSpec::is_link)
}

/// All but the operator's.
pub fn sampled() -> impl Iterator<Item = &'static LabelSpec> {
    ALL.iter().filter(|spec| spec.source != Source::Operator)
}
