//! Which sample types hold the state of a process at one moment, and so do not add up over time.

use super::columns::BASE_LABEL;
use super::origin::{AGENT_WINDOW, COMMAND_RUN, DIFFERENCE};
use crate::profile::contract::sample_type::SAMPLES;
use crate::profile::event::Aggregation;
use crate::profile::{Event, Profile, label};

/// Go's, and the heap's of gperftools, jemalloc and Node.
const LEVELS: [&str; 6] =
    ["inuse_objects", "inuse_space", "goroutine", "threadcreate", "objects", "space"];

/// What Go counts from the start of the process.
const RUNNING_TOTALS: [&str; 4] = ["alloc_objects", "alloc_space", "contentions", "delay"];

pub fn is_foreign_snapshot_type(name: &str) -> bool {
    LEVELS.contains(&name) || RUNNING_TOTALS.contains(&name)
}

impl Profile {
    /// For each sample type, whether it is a level or a running total.
    pub fn snapshot_columns(&self) -> Vec<bool> {
        let is_snapshot = |column| self.is_level(column) || self.is_running_total(column);
        (0..self.sample_types.len()).map(is_snapshot).collect()
    }

    pub fn running_total_columns(&self) -> impl Iterator<Item = usize> {
        (0..self.sample_types.len()).filter(|&column| self.is_running_total(column))
    }

    /// Go gives a duration only to the change between two snapshots, as `?seconds=` asks for.
    fn is_running_total(&self, column: usize) -> bool {
        RUNNING_TOTALS.contains(&self.type_of(column).0)
            && self.duration_nanos == 0
            && !self.is_difference()
    }

    fn is_level(&self, column: usize) -> bool {
        let sample_type = self.type_of(column);
        let mut ours = Event::all().flat_map(|event| event.spec().sample_types);
        let is_known = LEVELS.contains(&sample_type.0)
            || ours.any(|&known| known == (sample_type, Aggregation::Gauge))
            || self.is_count_profile_of_go();
        is_known && (self.duration_nanos == 0 || self.is_recorded()) && !self.is_difference()
    }

    /// Such as `goroutineleak`, and all that a program makes with `pprof.NewProfile`.
    fn is_count_profile_of_go(&self) -> bool {
        let (name, unit) = self.type_of(0);
        self.period == 1
            && self.sample_types[..] == *self.period_type.as_slice()
            && (name != SAMPLES.0 && unit == SAMPLES.1)
            && self.may_be_of_go()
    }

    pub(super) fn may_be_of_go(&self) -> bool {
        let mut files = self.functions.iter().map(|(_, function)| &self.strings[function.file]);
        self.functions.len() == 0 || files.any(|file| file.ends_with(".go"))
    }

    /// Whether Rootward took it. Its levels are then those at the end of the duration.
    fn is_recorded(&self) -> bool {
        self.has_comment(AGENT_WINDOW)
            || self.has_comment(COMMAND_RUN)
            || self.has_label(label::PID)
    }

    pub fn is_difference(&self) -> bool {
        self.has_comment(DIFFERENCE) || self.has_base()
    }

    /// A difference without one holds only changes, and not what was there before.
    pub fn has_base(&self) -> bool {
        self.has_label(BASE_LABEL)
    }
}
