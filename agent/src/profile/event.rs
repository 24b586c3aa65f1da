//! What can be measured. An event is one row here, and the kernel hook that sends its records.
//! Users' scripts and queries rely on every name in the table: none may change.

use std::ops::{AddAssign, Range};

use super::contract::sample_type::{CPU, OFF_CPU, SAMPLES, SCHED_DELAY, WAITS};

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
    /// The one that is shown first, and is the period's type.
    pub main_type: SampleType,
    /// Whether the period is that of the sampling timer. Otherwise it is 1.
    pub is_periodic: bool,
    /// Whether the scheduler's hooks report it.
    pub is_off_cpu: bool,
    /// Pyroscope and Parca store all of its sample types under this name.
    pub profile_name: &'static str,
    /// Completes "Threads spent 1.2 s …".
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
        is_periodic: true,
        is_off_cpu: false,
        profile_name: "process_cpu",
        phrase: "on a CPU",
    },
    /// Time blocked: on the network, a lock, the disk, a timer
    Wait => EventSpec {
        sample_types: &[(OFF_CPU, Aggregation::Sum), (WAITS, Aggregation::Sum)],
        main_type: OFF_CPU,
        is_periodic: false,
        is_off_cpu: true,
        profile_name: "off_cpu",
        phrase: "waiting",
    },
    /// Time runnable but not running
    Sched => EventSpec {
        sample_types: &[(SCHED_DELAY, Aggregation::Sum)],
        main_type: SCHED_DELAY,
        is_periodic: false,
        is_off_cpu: true,
        profile_name: "sched_delay",
        phrase: "runnable but not running",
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

impl<'de> serde::Deserialize<'de> for Event {
    fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let name = String::deserialize(input)?;
        clap::ValueEnum::from_str(name.trim(), true).map_err(|_| {
            let known: Vec<_> = Self::all().map(Self::name).collect();
            serde::de::Error::custom(format!(
                "unknown event `{name}`, expected one of {}",
                known.join(", ")
            ))
        })
    }
}

const fn columns_before(events: usize) -> usize {
    match events {
        0 => 0,
        _ => columns_before(events - 1) + TABLE[events - 1].1.sample_types.len(),
    }
}

/// A value for each sample type of each event.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Values([f64; columns_before(TABLE.len())]);

impl Values {
    /// `values` has one for each of the event's sample types.
    pub fn with(mut self, event: Event, values: &[f64]) -> Self {
        self.0[event.columns()].copy_from_slice(values);
        self
    }

    pub fn of(&self, event: Event) -> &[f64] {
        &self.0[event.columns()]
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
