//! What the page's script is given. `script/data.d.ts` has the same types.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;

use super::Options;
use super::stacks::Stacks;
use crate::limits::reports::{PAGE_CODE_BYTES, PAGE_LISTING_BYTES};
use crate::profile::FrameKind;
use crate::profile::ops::{Frames, Keys, NameId, SourceLines};
use crate::profile::{Id, LocationId, Profile};
use crate::report::brief::brief;
use crate::report::listing::{CostKey, Lister, Listing};
use crate::report::machine_code::MachineCode;
use crate::report::printable;
use crate::report::provenance::Provenance;
use crate::report::source::{Audience, Sources};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Samples {
    title: String,
    duration_nanos: i64,
    pub has_source: bool,
    types: Vec<SampleType>,
    first_type: usize,
    names: Vec<String>,
    brief_names: Vec<String>,
    kernel_names: Vec<NameId>,
    sites: Sites,
    stacks: Stacks,
    label_sets: Vec<Vec<[String; 2]>>,
    sample_stacks: Vec<u32>,
    sample_labels: Vec<u32>,
}

#[derive(Serialize)]
struct SampleType {
    name: String,
    unit: String,
    values: Vec<i64>,
}

/// The frames of all locations, end to end and outermost first, with the keys of their costs.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Sites {
    location_ends: Vec<usize>,
    names: Vec<NameId>,
    lines: Vec<u32>,
    instructions: Vec<u32>,
}

#[derive(Serialize)]
pub struct Keyed {
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<u32>,
}

pub type Listings = BTreeMap<NameId, Listing<Keyed>>;

pub fn of(profile: &Profile, options: &Options) -> Result<(Samples, Listings)> {
    let frames = Frames::new(profile);
    let lines = SourceLines::new(profile, &frames);
    let locations = costliest_locations(profile, options.column);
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
    let (stacks, places) = Stacks::of(profile, &frames);
    let samples = Samples {
        title: text(&options.title),
        duration_nanos: profile.duration_nanos,
        has_source: listings.values().any(has_text),
        types: (0..profile.sample_types.len()).map(|column| sample_type(profile, column)).collect(),
        first_type: options.column,
        names: frames.names().map(text).collect(),
        brief_names: frames.names().map(|name| text(&brief(name))).collect(),
        kernel_names: frames.names_of_kind(profile, FrameKind::Kernel).collect(),
        sites: sites(profile, [&frames.keys, &lines.keys, &code.keys(profile)]),
        stacks,
        label_sets: label_sets(profile),
        sample_stacks: profile.samples.iter().map(|sample| places[sample.stack.index()]).collect(),
        sample_labels: profile.samples.iter().map(|sample| sample.labels.0).collect(),
    };
    Ok((samples, listings))
}

fn text(text: &str) -> String {
    printable(text).into_owned()
}

fn sample_type(profile: &Profile, column: usize) -> SampleType {
    let (name, unit) = profile.type_of(column);
    let values = profile.column_rows(column).map(|(_, value)| value).collect();
    SampleType { name: text(name), unit: text(unit), values }
}

fn label_sets(profile: &Profile) -> Vec<Vec<[String; 2]>> {
    let sets = profile.labels.iter().map(|(_, labels)| {
        let pairs =
            labels.iter().map(|label| (&profile.strings[label.key], profile.label_text(label)));
        pairs.map(|(key, value)| [text(key), text(&value)]).collect()
    });
    sets.collect()
}

fn sites(profile: &Profile, [names, lines, instructions]: [&Keys; 3]) -> Sites {
    let mut sites = Sites::default();
    for (location, _) in profile.locations.iter() {
        sites.names.extend(names.of(location).iter().rev());
        sites.lines.extend(lines.of(location).iter().rev());
        sites.instructions.resize(sites.names.len(), instructions.of(location)[0]);
        sites.location_ends.push(sites.names.len());
    }
    sites
}

/// Those that samples of any type have. The ones in which most were taken come first.
fn costliest_locations(profile: &Profile, column: usize) -> Vec<LocationId> {
    let (mut weights, mut is_sampled) =
        (vec![0i64; profile.stacks.len()], vec![0; profile.stacks.len()]);
    for (sample, value) in profile.column_rows(column) {
        let weight = &mut weights[sample.stack.index()];
        *weight = weight.saturating_add(value.saturating_abs());
        is_sampled[sample.stack.index()] = 1;
    }
    let costs = Keys::new(profile, |location, keys| keys.push(location.0)).costs(profile, &weights);
    let mut locations = profile.used_locations(&is_sampled);
    locations.sort_by_key(|id| Reverse((costs[id.index()].own, costs[id.index()].total)));
    locations
}

/// For the functions of `locations`, in their order, as long as there is room.
fn listings(mut lister: Lister, locations: &[LocationId]) -> Result<Listings> {
    let mut by_function = indexmap::IndexMap::<_, Vec<_>>::new();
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
