//! What the page's script is given. `script/data.d.ts` has the same types.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use indexmap::{IndexMap, IndexSet};
use serde::Serialize;

use super::numbers::Numbers;
use super::samples::{Samples, most_telling_column};
use super::stacks::Stacks;
use super::{Options, text};
use crate::limits::reports::{PAGE_CODE_BYTES, PAGE_LISTING_BYTES};
use crate::profile::ops::{Frames, Keys, NameId, SourceLines, is_lost_frame, process_labels};
use crate::profile::{FrameKind, Id, LocationId, Profile, label};
use crate::report::listing::{CostKey, Lister, Listing};
use crate::report::loss::{describe_gaps, warnings};
use crate::report::machine_code::MachineCode;
use crate::report::provenance::Provenance;
use crate::report::short_name::short_name;
use crate::report::source::{Audience, Sources};

/// With more processes than this, those of one name share a root in the graph.
const MOST_ROOT_PIDS: usize = 16;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Data {
    title: String,
    start_seconds: f64,
    span_nanos: i64,
    recorded_nanos: Vec<[i64; 2]>,
    duration_nanos: i64,
    is_difference: bool,
    has_base: bool,
    pub has_source: bool,
    first_type: usize,
    names: Vec<String>,
    short_names: Vec<String>,
    lost_names: Vec<NameId>,
    notes: Vec<String>,
    process_labels: Vec<&'static str>,
    root_by: Vec<String>,
    frame_kinds: Vec<String>,
    frames: LocationFrames,
    stacks: Stacks,
    label_sets: Vec<Vec<[String; 2]>>,
    #[serde(flatten)]
    samples: Samples,
}

/// The frames of all locations, end to end and outermost first, with the keys of their costs.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct LocationFrames {
    location_ends: Vec<usize>,
    names: Vec<NameId>,
    kinds: Vec<usize>,
    line_numbers: Vec<i64>,
    lines: Vec<u32>,
    instructions: Vec<u32>,
}

#[derive(Serialize)]
pub struct Keyed {
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<u32>,
}

pub type Listings = BTreeMap<NameId, Listing<Keyed>>;

pub fn of(profile: &Profile, options: &Options, numbers: &mut Numbers) -> Result<(Data, Listings)> {
    let frames = Frames::new(profile);
    let lines = SourceLines::new(profile, &frames);
    let column = options.column.unwrap_or_else(|| most_telling_column(profile));
    let locations = costliest_locations(profile, column);
    let provenance = Provenance::new(profile, &options.roots);
    let (mut code, mut audience) = (MachineCode::default(), Audience::Nobody);
    if !options.no_source {
        code = MachineCode::read(profile, locations.clone(), &[], &provenance, PAGE_CODE_BYTES);
        audience = Audience::Anyone;
    }
    let sources = Sources::new(&provenance, &options.source_maps, audience);
    let lister = Lister { profile, frames: &frames, lines: &lines, code: &code, sources };
    let listings = listings(lister, &locations)?;
    let has_text = |listing: &Listing<_>| {
        let mut rows = listing.files.iter().flat_map(|excerpt| &excerpt.lines);
        !listing.code.is_empty() || rows.any(|row| !row.text.is_empty())
    };
    let (stacks, places) = Stacks::of(profile, &frames, numbers);
    let kinds: IndexSet<_> = locations.iter().map(|&id| profile.frame_kind(id)).collect();
    let gaps = describe_gaps(&profile.gaps());
    let notes = gaps.into_iter().chain(options.notes.clone()).chain(warnings(profile));
    let data = Data {
        title: text(&options.title),
        start_seconds: profile.time_nanos as f64 / 1e9,
        span_nanos: profile.end_nanos().saturating_sub(profile.time_nanos),
        recorded_nanos: (profile.recorded_spans().into_iter())
            .map(|span| [span.start, span.end].map(|time| time.saturating_sub(profile.time_nanos)))
            .collect(),
        duration_nanos: profile.duration_nanos,
        is_difference: profile.is_difference(),
        has_base: profile.has_base(),
        has_source: listings.values().any(has_text),
        first_type: column,
        names: frames.names().map(text).collect(),
        short_names: frames.names().map(|name| text(&short_name(name))).collect(),
        lost_names: (0..)
            .zip(frames.names())
            .filter(|it| is_lost_frame(it.1))
            .map(|it| it.0)
            .collect(),
        notes: notes.map(|note| text(&note)).collect(),
        process_labels: process_labels().collect(),
        root_by: match &options.root_by[..] {
            [] => labels_of_processes(profile),
            asked => asked.iter().map(|key| text(key)).collect(),
        },
        frame_kinds: kinds.iter().map(|kind| format!("{kind:?}").to_lowercase()).collect(),
        frames: location_frames(profile, &kinds, [&frames.keys, &lines.keys, &code.keys(profile)]),
        stacks,
        label_sets: label_sets(profile),
        samples: Samples::of(profile, &places, options, numbers),
    };
    Ok((data, listings))
}

/// Those that tell the profile's processes apart. The sides of a difference, and the runs of a
/// merge, are meant to be seen as one.
fn labels_of_processes(profile: &Profile) -> Vec<String> {
    if profile.is_difference() {
        return Vec::new();
    }
    let used: BTreeSet<_> = profile.samples.iter().map(|sample| sample.labels).collect();
    let [names, pids] = [label::PROCESS, label::PID].map(|key| {
        used.iter()
            .flat_map(|&labels| profile.label_values(labels, key))
            .collect::<BTreeSet<_>>()
            .len()
    });
    let by_pid = (names.max(1) + 1..=MOST_ROOT_PIDS).contains(&pids) && profile.runs() == 1;
    let keys = [(label::PROCESS, names > 1 || by_pid && names > 0), (label::PID, by_pid)];
    keys.into_iter().filter(|&(_, is_used)| is_used).map(|(key, _)| key.into()).collect()
}

fn label_sets(profile: &Profile) -> Vec<Vec<[String; 2]>> {
    let sets = profile.labels.iter().map(|(_, labels)| {
        let pairs =
            labels.iter().map(|label| (&profile.strings[label.key], profile.label_text(label)));
        pairs.map(|(key, value)| [text(key), text(&value)]).collect()
    });
    sets.collect()
}

fn location_frames(
    profile: &Profile,
    kinds: &IndexSet<FrameKind>,
    [names, lines, instructions]: [&Keys; 3],
) -> LocationFrames {
    let mut location_frames = LocationFrames::default();
    for (location, _) in profile.locations.iter() {
        location_frames.names.extend(names.of(location).iter().rev());
        location_frames.lines.extend(lines.of(location).iter().rev());
        let end = location_frames.names.len();
        location_frames
            .line_numbers
            .extend(profile.lines_of(location).iter().rev().map(|it| it.line));
        location_frames.line_numbers.resize(end, 0);
        location_frames
            .kinds
            .resize(end, kinds.get_index_of(&profile.frame_kind(location)).unwrap_or(0));
        location_frames.instructions.resize(end, instructions.of(location)[0]);
        location_frames.location_ends.push(end);
    }
    location_frames
}

/// Those that samples of any type, or their wakers, have. The ones in which most were taken come first.
fn costliest_locations(profile: &Profile, column: usize) -> Vec<LocationId> {
    let (mut weights, mut is_sampled) =
        (vec![0i64; profile.stacks.len()], vec![0; profile.stacks.len()]);
    for (sample, value) in profile.column_rows(column) {
        let weight = &mut weights[sample.stack.index()];
        *weight = weight.saturating_add(value.saturating_abs());
        is_sampled[sample.stack.index()] = 1;
        sample.waker.iter().for_each(|waker| is_sampled[waker.stack.index()] = 1);
    }
    let costs = Keys::new(profile, |location, keys| keys.push(location.0)).costs(profile, &weights);
    let mut locations = profile.used_locations(&is_sampled);
    locations.sort_by_key(|id| Reverse((costs[id.index()].own, costs[id.index()].total)));
    locations
}

/// For the functions of `locations`, in their order, as long as there is room.
fn listings(mut lister: Lister, locations: &[LocationId]) -> Result<Listings> {
    let mut by_function = IndexMap::<_, Vec<_>>::new();
    for &location in locations {
        for &function in lister.frames.keys.of(location) {
            by_function.entry(function).or_default().push(location);
        }
    }
    let keyed = |key: Option<_>| Keyed {
        key: key.map(|(CostKey::Line(key) | CostKey::Instruction(key))| key),
    };
    let (mut listings, mut bytes) = (Listings::new(), 0);
    for (function, locations) in by_function {
        let listing = lister.list(function, &locations, &keyed);
        bytes += serde_json::to_vec(&listing)?.len();
        if bytes > PAGE_LISTING_BYTES {
            break;
        }
        listings.insert(function, listing);
    }
    Ok(listings)
}
