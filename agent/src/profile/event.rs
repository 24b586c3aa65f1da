//! What can be measured. An event is one row here, and the kernel hook that sends its records.
//! One that is only counted needs no hook of its own: see [`super::counted`].
//! Users' scripts and queries rely on every name in the table: none may change.

use std::ops::{AddAssign, Range};

use rootward_ebpf::probe::MAX_COUNTERS;

use super::contract::sample_type::{
    ALLOC_OBJECTS, ALLOC_SPACE, CPU, FAULTED, INUSE_OBJECTS, INUSE_SPACE, OFF_CPU, RESIDENT,
    SAMPLES, SCHED_DELAY, SPACE, WAITS,
};

/// A sample type's name and unit.
pub type SampleType = (&'static str, &'static str);

/// How the values of one process combine over time. Those of different processes always add up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Aggregation {
    /// What happened during the profile.
    Sum,
    /// A level at the profile's end, of which the latest holds.
    Gauge,
}

pub struct EventSpec {
    /// In the order in which a profile has them.
    pub sample_types: &'static [(SampleType, Aggregation)],
    /// The one that is shown first.
    pub main_type: SampleType,
    pub period_type: SampleType,
    /// Whether the period is that of the sampling timer. Otherwise it is 1.
    pub is_periodic: bool,
    /// Whether the scheduler's hooks report it.
    pub is_off_cpu: bool,
    /// Pyroscope and Parca store all of its sample types under this name.
    pub profile_name: &'static str,
    /// Follows the total of the main type, as in "1.2 s waiting".
    pub phrase: &'static str,
}

macro_rules! events {
    ($($(#[$help:meta])* $name:ident => $spec:expr,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, clap::ValueEnum)]
        pub enum Event { $($(#[$help])* $name),* }

        const TABLE: &[(Event, EventSpec)] = &[$((Event::$name, $spec)),*];
    };
}

events! {
    /// Time on a CPU
    Cpu => EventSpec {
        sample_types: &[(SAMPLES, Aggregation::Sum), (CPU, Aggregation::Sum)],
        main_type: CPU,
        period_type: CPU,
        is_periodic: true,
        is_off_cpu: false,
        profile_name: "process_cpu",
        phrase: "on a CPU",
    },
    /// Time blocked: on the network, a lock, the disk, a timer
    Wait => EventSpec {
        sample_types: &[(OFF_CPU, Aggregation::Sum), (WAITS, Aggregation::Sum)],
        main_type: OFF_CPU,
        period_type: OFF_CPU,
        is_periodic: false,
        is_off_cpu: true,
        profile_name: "off_cpu",
        phrase: "waiting",
    },
    /// Time runnable but not running
    Sched => EventSpec {
        sample_types: &[(SCHED_DELAY, Aggregation::Sum)],
        main_type: SCHED_DELAY,
        period_type: SCHED_DELAY,
        is_periodic: false,
        is_off_cpu: true,
        profile_name: "sched_delay",
        phrase: "runnable but not running",
    },
    /// Resident memory, by the stack that first touched it
    Memory => EventSpec {
        sample_types: &[(FAULTED, Aggregation::Sum), (RESIDENT, Aggregation::Gauge)],
        main_type: RESIDENT,
        period_type: SPACE,
        is_periodic: false,
        is_off_cpu: false,
        profile_name: "memory",
        phrase: "resident",
    },
    /// Blocks of the heap: all that were allocated, and those still in use
    Alloc => EventSpec {
        sample_types: &[
            (ALLOC_OBJECTS, Aggregation::Sum),
            (ALLOC_SPACE, Aggregation::Sum),
            (INUSE_OBJECTS, Aggregation::Gauge),
            (INUSE_SPACE, Aggregation::Gauge),
        ],
        main_type: INUSE_SPACE,
        period_type: SPACE,
        is_periodic: false,
        is_off_cpu: false,
        profile_name: "memory",
        phrase: "allocated and not freed",
    },
}

impl Event {
    pub fn all() -> impl Iterator<Item = Self> {
        TABLE.iter().map(|(event, _)| *event)
    }

    pub fn spec(self) -> &'static EventSpec {
        &TABLE[self as usize].1
    }

    pub fn sample_types(self) -> impl Iterator<Item = SampleType> {
        self.spec().sample_types.iter().map(|&(sample_type, _)| sample_type)
    }

    /// As `--events` has it.
    pub fn name(self) -> String {
        let value = clap::ValueEnum::to_possible_value(&self).expect("no event is hidden");
        value.get_name().to_owned()
    }

    fn columns(self) -> Range<usize> {
        columns_before(self as usize)..columns_before(self as usize + 1)
    }
}

const fn columns_before(events: usize) -> usize {
    match events {
        0 => 0,
        _ => columns_before(events - 1) + TABLE[events - 1].1.sample_types.len(),
    }
}

const FIRST_COUNTER: usize = columns_before(TABLE.len());

/// A value for each sample type of each event, and for each counted event.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Values([f64; FIRST_COUNTER + MAX_COUNTERS]);

impl Values {
    /// `values` has one for each of the event's sample types.
    pub fn with(mut self, event: Event, values: &[f64]) -> Self {
        self.0[event.columns()].copy_from_slice(values);
        self
    }

    pub fn of(&self, event: Event) -> &[f64] {
        &self.0[event.columns()]
    }

    /// In the order in which the counted events were chosen.
    pub fn with_counts(mut self, counts: [f64; MAX_COUNTERS]) -> Self {
        self.0[FIRST_COUNTER..].copy_from_slice(&counts);
        self
    }

    pub fn counts(&self) -> &[f64] {
        &self.0[FIRST_COUNTER..]
    }

    pub fn has(&self, event: Event) -> bool {
        self.of(event).iter().any(|&value| value != 0.0)
    }
}

impl AddAssign for Values {
    fn add_assign(&mut self, other: Self) {
        self.0.iter_mut().zip(other.0).for_each(|(sum, value)| *sum += value);
    }
}
