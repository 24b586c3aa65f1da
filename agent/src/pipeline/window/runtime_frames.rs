//! A runtime's frames in a window, and from there in its profile.

use std::sync::Arc;

use foldhash::HashMap;

use super::locations::{Location, LocationTable, RuntimeLocation};
use crate::binary::{FileId, Root, version_of};
use crate::process::{AddressSpace, Code};
use crate::profile::{self, FunctionId, Line, LocationId, MappingId, Profile, StringId};
use crate::runtime::{ByAddress, Chain, MergedFrame, RuntimeFrame};
use crate::unwind::{End, Frame, Truncation};

impl LocationTable {
    /// Adds the native frames to `stack`, merged with those of a chain up to `limit` in all, and
    /// returns how they end.
    pub fn add_stack(
        &mut self,
        space: &AddressSpace,
        (native, end): (&[Frame], End),
        chain: Option<&Chain>,
        limit: usize,
        stack: &mut Vec<LocationId>,
    ) -> End {
        let Some(chain) = chain else {
            self.add_user(space, native, stack);
            return end;
        };
        let is_generated = |address| {
            space.mappings.find(address).is_some_and(|it| matches!(it.module.code, Code::Generated))
        };
        let (merged, end) = chain.merge(native, end, is_generated);
        for recursion in merged[..merged.len().min(limit)].chunk_by(|a, b| a == b) {
            match recursion[0] {
                MergedFrame::Native(frame) => self.add_user(space, &[*frame], stack),
                MergedFrame::Runtime(frame) => stack.push(self.runtime(chain, frame)),
            }
            stack.extend(std::iter::repeat_n(stack[stack.len() - 1], recursion.len() - 1));
        }
        if merged.len() > limit { End::Truncated(Truncation::MaxDepth) } else { end }
    }

    fn runtime(&mut self, chain: &Chain, frame: &RuntimeFrame) -> LocationId {
        let (kind, root, before) =
            (chain.runtime().frame_kind(), chain.root().clone(), self.all.len());
        let id =
            self.intern(Location::Runtime(RuntimeLocation { kind, frame: frame.clone(), root }));
        if self.all.len() > before && self.runtime_functions.insert(frame.function.clone()) {
            self.runtime_size += frame.function.bytes() / size_of::<LocationId>();
        }
        id
    }
}

/// Makes one location of all that have the same name, file and line.
#[derive(Default)]
pub struct RuntimeWriter {
    file_ids: HashMap<(ByAddress<Root>, StringId), StringId>,
    functions: HashMap<profile::Function, FunctionId>,
    locations: HashMap<(MappingId, Line), LocationId>,
}

impl RuntimeWriter {
    pub fn location(
        &mut self,
        profile: &mut Profile,
        mapping: MappingId,
        location: &RuntimeLocation,
    ) -> LocationId {
        let RuntimeLocation { frame: RuntimeFrame { function, line }, root, .. } = location;
        let (name, file) =
            (profile.strings.intern(&function.name), profile.strings.intern(&function.file));
        let file_id = || profile.strings.intern(&id_of(root, &function.file).to_string());
        let file_id = *self.file_ids.entry((root.clone(), file)).or_insert_with(file_id);
        let start_line = function.first_line.into();
        let function = profile::Function { name, file, file_id, start_line, ..Default::default() };
        let function =
            *self.functions.entry(function).or_insert_with(|| profile.functions.push(function));
        let line = Line { function, line: (*line).into(), column: 0 };
        *self.locations.entry((mapping, line)).or_insert_with(|| {
            let described = &mut profile.mappings[mapping];
            (described.has_filenames, described.has_line_numbers) = (true, true);
            let lines = profile.lines.intern(&[line]);
            profile.locations.push(profile::Location {
                mapping: Some(mapping),
                lines,
                ..Default::default()
            })
        })
    }

    /// Those in which source files lie, but for the host's.
    pub fn take_roots(&mut self) -> Vec<Arc<Root>> {
        let roots = self.file_ids.drain().map(|((root, _), _)| (Arc::as_ptr(&root.0), root.0));
        let distinct = HashMap::from_iter(roots).into_values();
        distinct.filter(|root| root.location().is_some()).collect()
    }
}

/// As for a source file that DWARF names without a checksum.
fn id_of(root: &Root, file: &str) -> FileId {
    let metadata = root.location().and_then(|_| root.metadata(file.as_ref()).ok());
    FileId { md5: None, version: metadata.as_ref().map(version_of), root: root.location().cloned() }
}
