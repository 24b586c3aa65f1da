//! Cutting a window into the profiles that collectors take: by what they measure, by labels, by size.

use std::hash::Hash;

use bytes::Bytes;
use foldhash::HashMap;
use indexmap::{IndexMap, IndexSet};

use super::labels::relabel;
use super::refusals::Service;
use crate::format::pprof;
use crate::limits::shipping::{REQUEST_BYTES, REQUEST_SAMPLES};
use crate::profile::event::Aggregation::{Gauge, Sum};
use crate::profile::label::{self, LabelSpec, SERVICE_NAME};
use crate::profile::{Event, Label, LabelsId, Profile, Sample, counted};

/// Stands for the middle of a stack that is too long for its receiver.
const OMITTED_FRAME: &str = "[frames omitted]";

/// The window by what it measures, each part with the name that Pyroscope and Parca store it under.
/// A part may have no samples.
pub fn parts(window: &Profile) -> impl Iterator<Item = (String, Profile)> {
    let of_table = Event::all().flat_map(|event| [Sum, Gauge].map(|it| (event.spec(), it)));
    let of_table = of_table.map(|(spec, aggregation)| {
        let mut types: Vec<_> = spec.sample_types.iter().filter(|it| it.1 == aggregation).collect();
        // Receivers show a profile's last type first.
        types.sort_by_key(|(sample_type, _)| *sample_type == spec.main_type);
        let columns: Vec<_> =
            types.iter().filter_map(|((name, _), _)| window.column(name)).collect();
        let period = if spec.is_periodic { window.period } else { 1 };
        let mut part = extract(window, &columns, spec.period_type, period);
        // A profile with a duration is taken for a change, which adds up over time.
        if aggregation == Gauge {
            (part.time_nanos, part.duration_nanos) = (window.end_nanos(), 0);
        }
        (spec.profile_name.to_owned(), part)
    });
    let is_counted = |&column: &usize| {
        let mut of_table = Event::all().flat_map(Event::sample_types);
        window.type_of(column).1 == counted::UNIT
            && !of_table.any(|it| it == window.type_of(column))
    };
    of_table.chain((0..window.sample_types.len()).filter(is_counted).map(|column| {
        let sample_type = window.type_of(column);
        (sample_type.0.to_owned(), extract(window, &[column], sample_type, 1))
    }))
}

/// These columns, with equal samples added up.
fn extract(window: &Profile, columns: &[usize], period_type: (&str, &str), period: i64) -> Profile {
    let (mut samples, mut sums) = (IndexSet::new(), Vec::<i64>::new());
    let mut new_rows = vec![None; window.samples.len()];
    for ((sample, values), new_row) in window.rows().zip(&mut new_rows) {
        if columns.iter().any(|&column| values[column] != 0) {
            // No collector knows of wakers.
            let row = samples.insert_full(Sample { waker: None, ..sample }).0;
            *new_row = Some(row as u32);
            let first = row * columns.len();
            sums.resize(samples.len() * columns.len(), 0);
            for (sum, &column) in sums[first..].iter_mut().zip(columns) {
                *sum = sum.saturating_add(values[column]);
            }
        }
    }
    if sums.is_empty() {
        return Profile::default();
    }
    let mut part = window.clone();
    part.sample_types = columns.iter().map(|&column| window.sample_types[column]).collect();
    part.default_sample_type = Default::default();
    part.period_type = Some(part.value_type(period_type.0, period_type.1));
    part.period = period;
    part.comments.clear();
    let mut times = std::mem::take(&mut part.times);
    for (to, &from) in columns.iter().enumerate() {
        times.take(from).into_iter().for_each(|times| part.times.set(to, times));
    }
    part.times.move_rows(|row| new_rows[row]);
    (part.samples, part.values) = (samples.into_iter().collect(), sums);
    part
}

/// A profile for each distinct `key` of the samples' labels, in the order of their first samples.
pub fn group<K: Hash + Eq>(
    profile: &Profile,
    key: impl Fn(LabelsId) -> K,
) -> impl Iterator<Item = Profile> {
    let mut groups: IndexMap<K, Vec<usize>> = IndexMap::new();
    for (row, sample) in profile.samples.iter().enumerate() {
        groups.entry(key(sample.labels)).or_default().push(row);
    }
    groups.into_values().map(|rows| profile.select(rows))
}

pub fn by_service(profile: &Profile) -> impl Iterator<Item = Profile> {
    group(profile, |labels| profile.label(labels, SERVICE_NAME).copied())
}

pub fn services(profile: &Profile) -> Vec<Service> {
    let labels = profile.samples.iter().filter_map(|it| profile.label(it.labels, SERVICE_NAME));
    let names: IndexSet<_> = labels.map(|label| label.text).collect();
    names.into_iter().map(|name| profile.strings[name].into()).collect()
}

/// Takes the labels that all samples share off them.
pub fn take_shared_labels(profile: &mut Profile) -> Vec<(String, String)> {
    let mut sets = profile.samples.iter().map(|sample| &profile.labels[sample.labels]);
    let mut shared = sets.next().unwrap_or_default().to_vec();
    // However few spans a window has, none becomes a series.
    shared.retain(|it| !label::find(&profile.strings[it.key]).is_some_and(LabelSpec::is_link));
    sets.for_each(|set| shared.retain(|label| set.contains(label)));
    relabel(profile, |profile, labels| {
        profile.labels[labels].iter().filter(|label| !shared.contains(label)).copied().collect()
    });
    let text = |id| profile.strings[id].to_owned();
    shared.iter().map(|&Label { key, text: value, .. }| (text(key), text(value))).collect()
}

/// What is sent at once, or a profile on its way to that.
pub struct Request {
    pub body: Bytes,
    /// The bytes that it counts for at the receiver, which unpacks and converts it.
    pub weight: usize,
    pub services: Vec<Service>,
    /// Where there are several: the same samples, in a request for each.
    pub by_service: Option<Box<dyn FnOnce() -> Vec<Request> + Send>>,
}

impl Request {
    pub fn plain(body: Vec<u8>) -> Self {
        Self { weight: body.len(), body: body.into(), services: Vec::new(), by_service: None }
    }

    pub fn pprof(profile: &Profile) -> Self {
        Self::plain(pprof::encode(profile))
    }

    pub fn wrap(self, wrap: impl FnOnce(&[u8]) -> Vec<u8>) -> Self {
        Self { body: wrap(&self.body).into(), ..self }
    }
}

/// Encodes a profile in as many pieces as it takes for each to fit in a request.
pub fn encode_in_pieces(profile: Profile, encode: impl Fn(&Profile) -> Request) -> Vec<Request> {
    let (start, mut encoded, mut waiting) = (profile.time_nanos, Vec::new(), vec![profile]);
    while let Some(mut piece) = waiting.pop() {
        // Of the profiles with one series and one millisecond, Pyroscope may keep only the first.
        piece.time_nanos = start.saturating_add(encoded.len() as i64 * 1_000_000);
        let samples = piece.samples.len();
        let mut parts = samples.div_ceil(REQUEST_SAMPLES);
        if parts == 1 {
            let whole = encode(&piece);
            let depth = piece.stacks[piece.samples[0].stack].len();
            if whole.weight <= REQUEST_BYTES || (samples == 1 && depth < 4) {
                encoded.push(whole);
                continue;
            } else if samples == 1 {
                shorten_stacks(&mut piece, depth / 2);
            }
            parts = whole.weight.div_ceil(REQUEST_BYTES);
        }
        let length = samples.div_ceil(parts.max(1)).max(1);
        let part = |first: usize| piece.select(first..samples.min(first + length));
        waiting.extend((0..samples).step_by(length).map(part));
    }
    encoded
}

/// Takes the middle out of stacks longer than `limit`: the two ends say most.
pub fn shorten_stacks(profile: &mut Profile, limit: usize) {
    let (mut omitted, mut shortened) = (None, HashMap::default());
    for row in 0..profile.samples.len() {
        let old = profile.samples[row].stack;
        let depth = profile.stacks[old].len();
        if depth > limit {
            let omitted = *omitted.get_or_insert_with(|| profile.named_location(OMITTED_FRAME));
            profile.samples[row].stack = *shortened.entry(old).or_insert_with(|| {
                let mut stack = profile.stacks[old].to_vec();
                stack.splice(limit / 2..=limit / 2 + depth - limit, [omitted]);
                profile.stacks.intern(&stack)
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::contract::sample_type::SAMPLES;

    fn profile_of(stacks: impl IntoIterator<Item = Vec<String>>) -> Profile {
        let mut profile = Profile::default();
        profile.sample_types = vec![profile.value_type(SAMPLES.0, SAMPLES.1)];
        for names in stacks {
            let stack: Vec<_> = names.iter().map(|name| profile.named_location(name)).collect();
            let stack = profile.stacks.intern(&stack);
            profile.push_sample(Sample { stack, ..Sample::default() }, &[3]);
        }
        profile
    }

    fn names(profile: &Profile) -> Vec<&str> {
        let name = |&id| &profile.strings[profile.functions[profile.lines_of(id)[0].function].name];
        profile.stacks[profile.samples[0].stack].iter().map(name).collect()
    }

    #[test]
    fn a_long_stack_keeps_both_ends() {
        let mut profile = profile_of([(0..9).map(|depth| depth.to_string()).collect()]);
        shorten_stacks(&mut profile, 9);
        assert_eq!(names(&profile).len(), 9);
        shorten_stacks(&mut profile, 5);
        assert_eq!(names(&profile), ["0", "1", OMITTED_FRAME, "7", "8"]);
    }

    #[test]
    fn every_piece_fits_and_the_pieces_add_up() {
        for (stacks, depth, name_bytes) in [(20_000, 1, 8), (3_000, 2, 900), (2, 900, 4_000)] {
            let stack =
                |row| (0..depth).map(|at| format!("{:name_bytes$}", row * depth + at)).collect();
            let pieces = encode_in_pieces(profile_of((0..stacks).map(stack)), Request::pprof);
            let mut total = 0;
            for Request { body: bytes, .. } in &pieces {
                let piece = pprof::decode(bytes).unwrap();
                assert!(bytes.len() <= REQUEST_BYTES && piece.samples.len() <= REQUEST_SAMPLES);
                total += piece.values.iter().sum::<i64>();
            }
            assert_eq!(total, 3 * stacks as i64);
            assert!((2..=12).contains(&pieces.len()), "{} pieces", pieces.len());
        }
    }
}
