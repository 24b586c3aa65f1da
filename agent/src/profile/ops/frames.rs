//! A profile's frames by name. Functions of one name are one function, as in pprof.

use std::borrow::Cow;

use foldhash::fast::RandomState;
use indexmap::IndexSet;

use super::Keys;
use crate::profile::{Id, Location, Profile, StringId};

/// A position among the names of a [`Frames`].
pub type NameId = u32;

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
