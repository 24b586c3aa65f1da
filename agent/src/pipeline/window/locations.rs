//! The distinct frames of a window, in terms that outlive their processes.

use std::sync::Arc;

use foldhash::fast::RandomState;
use foldhash::{HashMap, HashSet};
use indexmap::{IndexMap, IndexSet};

use crate::binary::Root;
use crate::process::{AddressSpace, Code, MapVersion, Mapping, PerfMaps};
use crate::profile::FrameKind;
use crate::profile::{Id, LocationId};
use crate::runtime::RuntimeFrame;
use crate::runtime::{ByAddress, Function};
use crate::unwind::Frame;

/// So many addresses are remembered at most. A new process brings new ones for the same locations.
const MAX_REMEMBERED: usize = 56 << 10;

/// One for each [`crate::profile::FrameKind`]. `file` is a position in [`LocationTable::files`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Location {
    Native {
        file: u32,
        offset: u64,
    },
    /// `version` is a position in [`LocationTable::map_versions`].
    Generated {
        file: u32,
        address: u64,
        version: u32,
    },
    /// A function. Its address stays with us, since it would give the kernel's layout away.
    Kernel(Box<str>),
    Note(Box<str>),
    Runtime(RuntimeLocation),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RuntimeLocation {
    pub kind: FrameKind,
    pub frame: RuntimeFrame,
    pub root: ByAddress<Root>,
}

/// A file as it was first seen mapped, widened to hold its other mappings. A process with a perf
/// map has files of its own, and its anonymous code counts as one.
pub struct File {
    pub mapping: Mapping,
    pub perf_maps: Option<(Arc<PerfMaps>, MapVersion)>,
}

#[derive(Default)]
pub struct LocationTable {
    pub all: IndexSet<Location, RandomState>,
    /// By module, and by the address of the perf maps, which the value keeps in use.
    pub files: IndexMap<(u64, usize), File, RandomState>,
    pub map_versions: IndexSet<MapVersion, RandomState>,
    /// The functions that locations keep in memory, and what they take, in frames.
    pub runtime_functions: HashSet<ByAddress<Function>>,
    pub runtime_size: usize,
    by_user_address: HashMap<(u64, bool, u64), LocationId>,
    by_kernel_address: HashMap<u64, LocationId>,
}

impl LocationTable {
    pub fn get(&self, id: LocationId) -> &Location {
        &self.all[id.index()]
    }

    pub(super) fn intern(&mut self, location: Location) -> LocationId {
        LocationId::at(self.all.insert_full(location).0)
    }

    /// This table's id for a location of another.
    pub fn copy_from(&mut self, other: &Self, id: LocationId) -> LocationId {
        let mut location = other.get(id).clone();
        if let Location::Native { file, .. } | Location::Generated { file, .. } = &mut location {
            let File { mapping, perf_maps } = &other.files[*file as usize];
            *file = self.file(mapping, perf_maps.as_ref());
        }
        if let Location::Generated { version, .. } = &mut location {
            *version =
                self.map_versions.insert_full(other.map_versions[*version as usize]).0 as u32;
        }
        self.intern(location)
    }

    pub fn note(&mut self, text: &str) -> LocationId {
        self.intern(Location::Note(text.into()))
    }

    pub fn kernel(&mut self, address: u64, name: impl FnOnce(u64) -> Option<String>) -> LocationId {
        *self.by_kernel_address.entry(address).or_insert_with(|| {
            let name = name(address).map_or("[kernel]".into(), Into::into);
            LocationId::at(self.all.insert_full(Location::Kernel(name)).0)
        })
    }

    pub fn add_user(
        &mut self,
        space: &AddressSpace,
        frames: &[Frame],
        stack: &mut Vec<LocationId>,
    ) {
        if self.by_user_address.len() >= MAX_REMEMBERED {
            self.by_user_address.clear();
        }
        let mut version = None;
        for recursion in frames.chunk_by(|a, b| a.address == b.address) {
            let location = self.user(space, recursion[0].address, &mut version);
            stack.extend(std::iter::repeat_n(location, recursion.len()));
        }
    }

    fn user(
        &mut self,
        space: &AddressSpace,
        address: u64,
        version: &mut Option<u32>,
    ) -> LocationId {
        let with_lines = space.perf_maps.as_ref().filter(|(_, version)| version.has_lines());
        let key = (space.generation, with_lines.is_some(), address);
        if let Some(&known) = self.by_user_address.get(&key) {
            return known;
        }
        let Some(mapping) = space.mappings.find(address) else { return self.note("[unknown]") };
        if let (Code::Generated, Some(maps @ (_, then))) = (&mapping.module.code, &space.perf_maps)
        {
            let version =
                *version.get_or_insert_with(|| self.map_versions.insert_full(*then).0 as u32);
            let file = self.file(mapping, Some(maps));
            return self.intern(Location::Generated { file, address, version });
        }
        let (file, offset) = (self.file(mapping, with_lines), mapping.file_offset(address).0);
        let id = self.intern(Location::Native { file, offset });
        self.by_user_address.insert(key, id);
        id
    }

    fn file(&mut self, mapping: &Mapping, maps: Option<&(Arc<PerfMaps>, MapVersion)>) -> u32 {
        let key = (mapping.module.id, maps.map_or(0, |(maps, _)| Arc::as_ptr(maps).addr()));
        let entry = self.files.entry(key);
        let index = entry.index() as u32;
        let new = || File { mapping: mapping.clone(), perf_maps: maps.cloned() };
        let known = &mut entry.or_insert_with(new).mapping;
        let end_in_file =
            |mapping: &Mapping| mapping.offset.saturating_add(mapping.end - mapping.start);
        let (offset, end) =
            (known.offset.min(mapping.offset), end_in_file(known).max(end_in_file(mapping)));
        known.start = known.start.saturating_sub(known.offset - offset);
        (known.offset, known.end) = (offset, known.start.saturating_add(end - offset));
        index
    }
}
