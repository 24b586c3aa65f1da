//! A profile's frames by name. Functions of one name are one function, as in pprof.

use std::borrow::Cow;

use foldhash::fast::RandomState;
use indexmap::IndexSet;

use super::costs::{Cost, Keys};
use crate::profile::{FrameKind, Id, Location, Profile, StringId};

/// A position among the names of a [`Frames`].
pub type NameId = u32;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Neighbour {
    Caller,
    Callee,
}

pub struct Frames<'a> {
    names: IndexSet<Cow<'a, str>, RandomState>,
    /// Each location's names.
    pub keys: Keys,
}

impl<'a> Frames<'a> {
    pub fn new(profile: &'a Profile) -> Self {
        let mut names = IndexSet::default();
        let mut by_function = vec![None; profile.functions.len()];
        let keys = Keys::new(profile, |id, keys| {
            let mut intern = |name| names.insert_full(name).0 as NameId;
            let location = &profile.locations[id];
            let lines = profile.lines_of(id);
            if lines.is_empty() {
                keys.push(intern(stand_in(profile, location)));
            }
            for line in lines {
                let function = &profile.functions[line.function];
                let name = [function.name, function.system_name]
                    .into_iter()
                    .find(|&name| name != StringId::default());
                keys.push(match name {
                    Some(name) => *by_function[line.function.index()]
                        .get_or_insert_with(|| intern(Cow::Borrowed(&profile.strings[name]))),
                    None => intern(stand_in(profile, location)),
                });
            }
        });
        Self { names, keys }
    }

    pub fn name(&self, id: NameId) -> &str {
        &self.names[id as usize]
    }

    pub fn id(&self, name: &str) -> Option<NameId> {
        self.names.get_index_of(name).map(|index| index as NameId)
    }

    /// For each name, the cost of the stacks in which it calls `function` directly, or is called by it.
    pub fn neighbours(
        &self,
        profile: &Profile,
        weights: &[i64],
        function: NameId,
        side: Neighbour,
    ) -> Vec<Cost> {
        let mut accumulator = self.keys.accumulator();
        for (stack, weight) in profile.weighted_stacks(weights) {
            let calls = self.keys.along(stack).zip(self.keys.along(stack).skip(1));
            let neighbours = calls.filter_map(|(callee, caller)| {
                let (near, far) =
                    if side == Neighbour::Caller { (callee, caller) } else { (caller, callee) };
                (near == function && far != function).then_some(far)
            });
            accumulator.add(neighbours, weight);
        }
        accumulator.into_costs()
    }

    /// For each stack, whether one of its frames has such a name.
    pub fn stacks_with(&self, profile: &Profile, matches: impl Fn(&str) -> bool) -> Vec<bool> {
        let matching: Vec<_> = self.names().map(matches).collect();
        let has_match = |(_, stack)| self.keys.along(stack).any(|name| matching[name as usize]);
        profile.stacks.iter().map(has_match).collect()
    }

    /// The names of the frames of one kind, some more than once.
    pub fn names_of_kind(
        &self,
        profile: &Profile,
        kind: FrameKind,
    ) -> impl Iterator<Item = NameId> {
        let inside =
            profile.locations.iter().filter(move |&(id, _)| profile.frame_kind(id) == kind);
        inside.flat_map(|(id, _)| self.keys.of(id)).copied()
    }

    /// Every name, in the order of their ids.
    pub fn names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.names.iter().map(|name| &**name)
    }
}

/// The name of a frame that has none: its binary, else its address.
fn stand_in(profile: &Profile, location: &Location) -> Cow<'static, str> {
    let path =
        location.mapping.map_or("", |mapping| &profile.strings[profile.mappings[mapping].file]);
    Cow::Owned(match path.rsplit('/').next().unwrap_or(path) {
        "" => format!("{:#x}", location.address),
        file if file.starts_with('[') => file.to_owned(),
        file => format!("[{file}]"),
    })
}
