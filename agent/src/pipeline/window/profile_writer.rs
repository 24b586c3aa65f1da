//! Copies into a profile just the locations, mappings and labels that a window's rows use.

use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexMap;

use super::builder::{Context, Outcome, WindowBuilder};
use super::locations::{File, Location, LocationTable};
use super::runtime_frames::RuntimeWriter;
use crate::pipeline::labels::LabelSources;
use crate::pipeline::stats::SampleStats;
use crate::process::{Code, PerfMaps};
use crate::profile::contract::stack;
use crate::profile::{
    self, FrameKind, Id, LabelsId, LocationId, Mapping, MappingId, Profile, StackId,
};
use crate::symbolize::{Source, Symbolizer};

type Names = Vec<(LocationId, Rc<str>)>;

pub struct ProfileWriter<'a> {
    window: &'a WindowBuilder,
    profile: Profile,
    /// One for each of the profile's mappings.
    sources: Vec<Source>,
    mappings: Vec<Option<MappingId>>,
    /// For the kinds of frame that have no file.
    named_mappings: HashMap<FrameKind, MappingId>,
    pub runtime: RuntimeWriter,
    locations: Vec<Option<LocationId>>,
    labels: HashMap<(u32, &'static str), LabelsId>,
    generated_names: HashMap<LocationId, Rc<str>>,
    /// What perf maps call code in files, which may have no name of its own.
    spare_names: Names,
    generated: HashMap<(u32, u64, Option<Rc<str>>), LocationId>,
}

impl<'a> ProfileWriter<'a> {
    pub fn new(
        window: &'a WindowBuilder,
        profile: Profile,
        symbolizer: &Symbolizer,
        stats: &mut SampleStats,
    ) -> Self {
        let LocationTable { all, files, .. } = &window.locations;
        let mut writer = Self {
            window,
            profile,
            sources: Vec::new(),
            mappings: vec![None; files.len()],
            named_mappings: HashMap::default(),
            runtime: RuntimeWriter::default(),
            locations: vec![None; all.len()],
            labels: HashMap::default(),
            generated_names: name_generated(&window.locations, symbolizer, stats),
            spare_names: Vec::new(),
            generated: HashMap::default(),
        };
        // pprof takes the first mapping for the main program.
        let busiest = window.rows.iter().max_by_key(|(_, weight)| weight.samples);
        let context = busiest.map(|(row, _)| &window.contexts[row.context as usize]);
        let main = context.and_then(|context| context.process.executable.as_ref());
        if let Some(file) =
            main.and_then(|module| files.keys().position(|&(id, _)| id == module.id))
        {
            writer.mapping(file as u32);
        }
        writer
    }

    pub fn finish(self) -> (Profile, Vec<Source>, Names) {
        (self.profile, self.sources, self.spare_names)
    }

    pub fn stack(&mut self, id: StackId) -> StackId {
        let stack: Vec<_> = self.window.stacks[id].iter().map(|&id| self.location(id)).collect();
        self.profile.stacks.intern(&stack)
    }

    fn location(&mut self, id: LocationId) -> LocationId {
        if let Some(known) = self.locations[id.index()] {
            return known;
        }
        let new = match *self.window.locations.get(id) {
            Location::Native { file, offset } => {
                let new = self.code(file, offset, None);
                self.spare_names.extend(self.generated_names.remove(&id).map(|name| (new, name)));
                new
            }
            Location::Generated { file, address, .. } => {
                let key = (file, address, self.generated_names.remove(&id));
                let known = self.generated.get(&key).copied();
                let new = known.unwrap_or_else(|| self.code(file, address, key.2.as_deref()));
                *self.generated.entry(key).or_insert(new)
            }
            Location::Kernel(ref name) => {
                let new = self.profile.named_location(name);
                self.profile.locations[new].mapping = Some(self.named_mapping(FrameKind::Kernel));
                new
            }
            Location::Note(ref text) => self.profile.named_location(text),
            Location::Runtime(ref location) => {
                let mapping = self.named_mapping(location.kind);
                self.runtime.location(&mut self.profile, mapping, location)
            }
        };
        *self.locations[id.index()].insert(new)
    }

    /// Without a `name`, the symbolizer finds one.
    fn code(&mut self, file: u32, offset: u64, name: Option<&str>) -> LocationId {
        let mapping = self.mapping(file);
        let new = match name {
            Some(name) => self.profile.named_location(name),
            None => self.profile.locations.push(profile::Location::default()),
        };
        let Mapping { start, file_offset, has_functions, .. } = &mut self.profile.mappings[mapping];
        *has_functions |= name.is_some();
        let location = &mut self.profile.locations[new];
        location.address = start.wrapping_add(offset.wrapping_sub(*file_offset));
        location.mapping = Some(mapping);
        new
    }

    fn mapping(&mut self, file: u32) -> MappingId {
        *self.mappings[file as usize].get_or_insert_with(|| {
            let mapped = &self.window.locations.files[file as usize].mapping;
            self.sources.push(match &mapped.module.code {
                Code::Elf(binary) => Source::Binary(binary.clone()),
                Code::Generated => Source::Generated,
                Code::Unreadable => Source::Missing,
            });
            let build_id = mapped.module.build_id().map(ToString::to_string).unwrap_or_default();
            self.profile.mappings.push(Mapping {
                start: mapped.start,
                limit: mapped.end,
                file_offset: mapped.offset,
                file: self.profile.strings.intern(&mapped.module.path.to_string_lossy()),
                build_id: self.profile.strings.intern(&build_id),
                ..Mapping::default()
            })
        })
    }

    fn named_mapping(&mut self, kind: FrameKind) -> MappingId {
        *self.named_mappings.entry(kind).or_insert_with(|| {
            let file = self.profile.strings.intern(kind.mapping_name().unwrap_or_default());
            self.sources.push(Source::Missing);
            self.profile.mappings.push(Mapping { file, has_functions: true, ..Mapping::default() })
        })
    }

    pub fn labels(&mut self, context: u32, outcome: Outcome) -> LabelsId {
        let stack = match outcome {
            Outcome::Whole => stack::WHOLE,
            Outcome::Repaired => stack::REPAIRED,
            Outcome::Truncated(_) => stack::TRUNCATED,
            Outcome::Lost(_) => stack::LOST,
        };
        *self.labels.entry((context, stack)).or_insert_with(|| {
            let Context { process, thread } = &self.window.contexts[context as usize];
            LabelSources { process, thread, stack }.add_to(&mut self.profile)
        })
    }
}

/// These are named before they are copied, since one address may have had several names.
fn name_generated(
    table: &LocationTable,
    symbolizer: &Symbolizer,
    stats: &mut SampleStats,
) -> HashMap<LocationId, Rc<str>> {
    let mut by_process = IndexMap::<_, (&PerfMaps, Vec<_>), RandomState>::default();
    for (index, location) in table.all.iter().enumerate() {
        let (Location::Generated { file, .. } | Location::Native { file, .. }) = location else {
            continue;
        };
        let File { mapping, perf_maps: Some((maps, first)) } = &table.files[*file as usize] else {
            continue;
        };
        let (address, version) = match *location {
            Location::Generated { address, version, .. } => {
                (address, table.map_versions[version as usize])
            }
            Location::Native { offset, .. } => (
                mapping.start.wrapping_add(offset.wrapping_sub(mapping.offset)),
                first.at_any_time(),
            ),
            _ => continue,
        };
        let (_, batch) = by_process.entry(Arc::as_ptr(maps)).or_insert((maps, Vec::new()));
        batch.push((LocationId::at(index), address, version));
    }
    symbolizer.name_generated(by_process.into_values(), |incident| stats.note(incident, 1))
}
