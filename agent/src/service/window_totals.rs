//! What each process cost in one window. The history keeps it in the gzip header of the window's
//! file, which other readers skip, so that a chart of days need not decode every profile.

use std::collections::BTreeMap;
use std::path::Path;

use prost::Message;

use crate::format::gzip;
use crate::profile::{Id, Profile, label};
use crate::ship::service_of;

/// Stored files have this id of the header's field, and the tags below: none may change.
const FIELD_ID: [u8; 2] = *b"Rw";

#[derive(Clone, Message)]
pub struct WindowTotals {
    #[prost(int64, tag = 1)]
    pub duration_nanos: i64,
    #[prost(message, repeated, tag = 2)]
    pub types: Vec<TotalType>,
    #[prost(message, repeated, tag = 3)]
    pub processes: Vec<ProcessTotals>,
}

#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub struct TotalType {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(string, tag = 2)]
    pub unit: String,
    #[prost(bool, tag = 3)]
    pub is_gauge: bool,
    #[prost(bool, tag = 4)]
    pub is_default: bool,
}

/// Of all processes of one name in one service.
#[derive(Clone, Message)]
pub struct ProcessTotals {
    #[prost(string, tag = 1)]
    pub service: String,
    #[prost(string, tag = 2)]
    pub process: String,
    /// One for each type.
    #[prost(int64, repeated, tag = 3)]
    pub values: Vec<i64>,
}

impl WindowTotals {
    pub fn of(window: &Profile) -> Self {
        let add = |sums: &mut Vec<i64>, values: &[i64]| {
            sums.resize(values.len(), 0);
            sums.iter_mut().zip(values).for_each(|(sum, value)| *sum = value.saturating_add(*sum));
        };
        let mut by_labels = vec![Vec::new(); window.labels.len()];
        window
            .rows()
            .for_each(|(sample, values)| add(&mut by_labels[sample.labels.index()], values));
        let mut by_process = BTreeMap::new();
        for ((labels, _), values) in
            window.labels.iter().zip(by_labels).filter(|it| !it.1.is_empty())
        {
            let process = window.label_values(labels, label::PROCESS).next().unwrap_or_default();
            add(by_process.entry((service_of(window, labels), process)).or_default(), &values);
        }
        let total_type = |(column, is_gauge)| {
            let (name, unit) = window.type_of(column);
            let is_default = column == window.default_column();
            TotalType { name: name.into(), unit: unit.into(), is_gauge, is_default }
        };
        let processes = by_process.into_iter().map(|((service, process), values)| ProcessTotals {
            service,
            process: process.into(),
            values,
        });
        Self {
            duration_nanos: window.duration_nanos,
            types: window.snapshot_columns().into_iter().enumerate().map(total_type).collect(),
            processes: processes.collect(),
        }
    }

    /// The window's file, with these totals if its header has room for them.
    pub fn stored_with(&self, gzipped: &[u8]) -> Vec<u8> {
        gzip::with_field(gzipped, FIELD_ID, &self.encode_to_vec())
    }

    /// None if the file has none, which the format allows.
    pub fn stored_in(path: &Path) -> Option<Self> {
        Self::decode(&gzip::read_field(path, FIELD_ID)?[..]).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::{self, pprof};
    use crate::profile::Sample;

    #[test]
    fn totals_are_stored_where_they_fit_and_the_profile_opens_either_way() {
        for (processes, fits) in [(3, true), (5000, false)] {
            let mut window = Profile { duration_nanos: 7, ..Profile::default() };
            window.sample_types = vec![window.value_type("cpu", "nanoseconds")];
            for number in 0..2 * processes {
                let name = window.text_label(label::PROCESS, &format!("p{}", number / 2));
                let pid = window.number_label(label::PID, number);
                let labels = window.labels.intern(&[name, pid]);
                window.push_sample(Sample { labels, ..Sample::default() }, &[10]);
            }
            let file = tempfile::NamedTempFile::new().unwrap();
            let bytes = WindowTotals::of(&window).stored_with(&pprof::encode_gzipped(&window));
            std::fs::write(&file, bytes).unwrap();
            assert_eq!(format::read_file(file.path()).unwrap().total(0), 20 * processes);
            let stored = WindowTotals::stored_in(file.path());
            let last = stored.as_ref().and_then(|totals| totals.processes.last());
            assert_eq!(
                last.map(|it| (&*it.service, &it.values[..])),
                fits.then_some(("p2", &[20][..]))
            );
        }
    }
}
