//! The distinct frames of a window, as places in files: what they mean outlives their processes.

use std::sync::Arc;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::{IndexMap, IndexSet};

use crate::binary::Root;
use crate::process::{Code, Mapping, Mappings, Process, innermost_pid_and_user};
use crate::profile::{Id, LocationId};
use crate::symbolize::Source;
use crate::unwind::Frame;

/// So many addresses are remembered at most. A new process brings new ones for the same places.
const MAX_REMEMBERED: usize = 56 << 10;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    /// At this offset in the file of one of [`Places::files`].
    Code { file: u32, offset: u64 },
    /// A function. Its address stays with us, since it would give the kernel's layout away.
    Kernel(Box<str>),
    /// A frame in brackets that stands for no code.
    Note(Box<str>),
}

/// A process's addresses, as they were at one time.
#[derive(Clone)]
pub struct AddressSpace {
    pub generation: u64,
    pid: u32,
    mappings: Mappings,
    root: Arc<Root>,
}

impl AddressSpace {
    pub fn of(process: &Process) -> Self {
        let Process { generation, pid, mappings, root, .. } = process;
        Self { generation: *generation, pid: *pid, mappings: mappings.clone(), root: root.clone() }
    }
}

/// A file as it was first seen mapped, widened to hold its other mappings.
pub struct File {
    pub mapping: Mapping,
    pub source: Source,
}

#[derive(Default)]
pub struct Places {
    pub all: IndexSet<Place, RandomState>,
    /// By module, and for generated code by process too.
    pub files: IndexMap<(u64, u32), File, RandomState>,
    by_user_address: HashMap<(u64, u64), LocationId>,
    by_kernel_address: HashMap<u64, LocationId>,
}

impl Places {
    pub fn get(&self, id: LocationId) -> &Place {
        &self.all[id.index()]
    }

    pub fn note(&mut self, text: &str) -> LocationId {
        LocationId::at(self.all.insert_full(Place::Note(text.into())).0)
    }

    pub fn kernel(&mut self, address: u64, name: impl FnOnce(u64) -> Option<String>) -> LocationId {
        *self.by_kernel_address.entry(address).or_insert_with(|| {
            let name = name(address).map_or("[kernel]".into(), Into::into);
            LocationId::at(self.all.insert_full(Place::Kernel(name)).0)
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
        for recursion in frames.chunk_by(|a, b| a.address == b.address) {
            let place = self.user(space, recursion[0].address);
            stack.extend(std::iter::repeat_n(place, recursion.len()));
        }
    }

    fn user(&mut self, space: &AddressSpace, address: u64) -> LocationId {
        if let Some(&known) = self.by_user_address.get(&(space.generation, address)) {
            return known;
        }
        let Some(mapping) = space.mappings.find(address) else { return self.note("[unknown]") };
        let place =
            Place::Code { file: self.file(space, mapping), offset: mapping.file_offset(address).0 };
        let id = LocationId::at(self.all.insert_full(place).0);
        self.by_user_address.insert((space.generation, address), id);
        id
    }

    fn file(&mut self, space: &AddressSpace, mapping: &Mapping) -> u32 {
        let code = &mapping.module.code;
        let owner = if matches!(code, Code::Generated) { space.pid } else { 0 };
        let entry = self.files.entry((mapping.module.id, owner));
        let index = entry.index() as u32;
        let source = || match code {
            Code::Elf(binary) => Source::Binary(binary.clone()),
            Code::Generated => {
                let (pid, user) = innermost_pid_and_user(owner).unzip();
                Source::PerfMap { root: space.root.clone(), pid: pid.unwrap_or(owner), user }
            }
            Code::Unreadable => Source::Missing,
        };
        let known = &mut entry
            .or_insert_with(|| File { mapping: mapping.clone(), source: source() })
            .mapping;
        let end_in_file =
            |mapping: &Mapping| mapping.offset.saturating_add(mapping.end - mapping.start);
        let (offset, end) =
            (known.offset.min(mapping.offset), end_in_file(known).max(end_in_file(mapping)));
        known.start = known.start.saturating_sub(known.offset - offset);
        (known.offset, known.end) = (offset, known.start.saturating_add(end - offset));
        index
    }
}
