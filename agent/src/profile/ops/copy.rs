//! Copying samples from one profile to another, with just the table rows that they use.

use foldhash::HashMap;
use smallvec::SmallVec;

use crate::profile::{
    Function, FunctionId, Id, Label, LabelsId, Line, Location, LocationId, Mapping, MappingId,
    Profile, Sample, StackId, StringId, ValueType, Waker,
};

pub(super) const VDSO: &str = "[vdso]";

/// A profile that is being filled, and the indexes that keep its rows distinct.
#[derive(Default)]
pub(super) struct Target {
    pub profile: Profile,
    /// Whether one file, loaded at two addresses, becomes one mapping.
    pub joins_mappings: bool,
    mappings: HashMap<Mapping, MappingId>,
    functions: HashMap<Function, FunctionId>,
    locations: HashMap<Location, LocationId>,
}

impl Target {
    fn mapping(&mut self, mapping: Mapping) -> MappingId {
        let key = if self.joins_mappings { wherever_loaded(&mapping) } else { mapping };
        let id = *self.mappings.entry(key).or_insert_with(|| self.profile.mappings.push(mapping));
        let joined = &mut self.profile.mappings[id];
        joined.has_functions &= mapping.has_functions;
        joined.has_filenames &= mapping.has_filenames;
        joined.has_line_numbers &= mapping.has_line_numbers;
        joined.has_inline_frames &= mapping.has_inline_frames;
        id
    }
}

/// What stays the same about a mapping from one process to the next.
fn wherever_loaded(mapping: &Mapping) -> Mapping {
    let has_build_id = mapping.build_id != StringId::default();
    Mapping {
        limit: mapping.limit.wrapping_sub(mapping.start).div_ceil(4096),
        file_offset: mapping.file_offset,
        file: if has_build_id { StringId::default() } else { mapping.file },
        file_id: if has_build_id { StringId::default() } else { mapping.file_id },
        build_id: mapping.build_id,
        ..Mapping::default()
    }
}

/// Translates the ids of one source into those of a target, each the first time that it is met.
pub(super) struct Copier<'a> {
    source: &'a Profile,
    pub target: &'a mut Target,
    mappings: Vec<Option<MappingId>>,
    functions: Vec<Option<FunctionId>>,
    locations: Vec<Option<LocationId>>,
    stacks: Vec<Option<StackId>>,
    labels: Vec<Option<LabelsId>>,
    frames: Vec<LocationId>,
}

/// Answers from `$table` where it can, else evaluates `$copy` and remembers the result.
macro_rules! once {
    ($table:expr, $id:expr, $copy:expr) => {
        match $table[$id.index()] {
            Some(known) => known,
            None => {
                let copied = $copy;
                $table[$id.index()] = Some(copied);
                copied
            }
        }
    };
}

impl<'a> Copier<'a> {
    pub fn new(source: &'a Profile, target: &'a mut Target) -> Self {
        let mut copier = Self {
            source,
            target,
            mappings: vec![None; source.mappings.len()],
            functions: vec![None; source.functions.len()],
            locations: vec![None; source.locations.len()],
            stacks: vec![None; source.stacks.len()],
            labels: vec![None; source.labels.len()],
            frames: Vec::new(),
        };
        // The first mapping names the main executable, whether or not a sample lies in it.
        if copier.target.profile.mappings.len() == 0 && source.mappings.len() > 0 {
            copier.mapping(MappingId::at(0));
        }
        copier
    }

    /// Copies all that describes the profile as a whole.
    pub fn header(&mut self) {
        let source = self.source;
        let sample_types = source.sample_types.iter().map(|&kind| self.value_type(kind)).collect();
        let comments = source.comments.iter().map(|&comment| self.string(comment)).collect();
        let period_type = source.period_type.map(|kind| self.value_type(kind));
        let texts =
            [source.default_sample_type, source.drop_frames, source.keep_frames, source.doc_url];
        let texts = texts.map(|text| self.string(text));
        let to = &mut self.target.profile;
        [to.default_sample_type, to.drop_frames, to.keep_frames, to.doc_url] = texts;
        (to.sample_types, to.comments) = (sample_types, comments);
        (to.period_type, to.period) = (period_type, source.period);
        (to.time_nanos, to.duration_nanos) = (source.time_nanos, source.duration_nanos);
    }

    /// Makes [`Self::sample`] quicker for a caller that is about to copy all of them.
    pub fn prepare_all_samples(&mut self) {
        let (source, mut table) = (self.source, std::mem::take(&mut self.target.profile.stacks));
        if table.item_count() == 0 {
            table.reserve(source.stacks.len(), source.stacks.item_count());
        }
        let mut provisional = vec![None; source.stacks.len()];
        let ((), ids) = table.intern_all(source.samples.len(), |interner| {
            for sample in &source.samples {
                let waker = sample.waker.map(|waker| (waker.stack, waker.labels));
                for (stack, labels) in waker.into_iter().chain([(sample.stack, sample.labels)]) {
                    provisional[stack.index()].get_or_insert_with(|| {
                        self.copy_frames(stack);
                        interner.intern(&self.frames)
                    });
                    // Labels' strings are in every sample, and early ones have shorter numbers.
                    self.labels(labels);
                }
            }
        });
        provisional.iter_mut().flatten().for_each(|id| *id = ids.of(*id));
        (self.stacks, self.target.profile.stacks) = (provisional, table);
    }

    pub fn sample(&mut self, sample: Sample) -> Sample {
        let copy =
            |it: Waker| Waker { stack: self.stack(it.stack), labels: self.labels(it.labels) };
        let waker = sample.waker.map(copy);
        Sample { stack: self.stack(sample.stack), labels: self.labels(sample.labels), waker }
    }

    pub fn string(&mut self, id: StringId) -> StringId {
        self.target.profile.strings.intern(&self.source.strings[id])
    }

    pub fn value_type(&mut self, kind: ValueType) -> ValueType {
        ValueType { name: self.string(kind.name), unit: self.string(kind.unit) }
    }

    fn stack(&mut self, id: StackId) -> StackId {
        once!(self.stacks, id, {
            self.copy_frames(id);
            self.target.profile.stacks.intern(&self.frames)
        })
    }

    fn copy_frames(&mut self, id: StackId) {
        let mut frames = std::mem::take(&mut self.frames);
        self.source.stacks[id].clone_into(&mut frames);
        for frame in &mut frames {
            *frame = once!(self.locations, frame, self.new_location(*frame));
        }
        self.frames = frames;
    }

    fn labels(&mut self, id: LabelsId) -> LabelsId {
        once!(self.labels, id, {
            let source = self.source;
            let copy = |label: &Label| Label {
                key: self.string(label.key),
                text: self.string(label.text),
                number: label.number,
                unit: self.string(label.unit),
            };
            let mut labels: SmallVec<[Label; 16]> = source.labels[id].iter().map(copy).collect();
            // Writers list a sample's labels in any order.
            let strings = &self.target.profile.strings;
            labels.sort_by_key(|label| strings.bytes(label.key));
            self.target.profile.labels.intern(&labels)
        })
    }

    #[cold]
    fn new_location(&mut self, id: LocationId) -> LocationId {
        let source = self.source;
        let mut location = source.locations[id];
        let copy = |line: &Line| Line { function: self.function(line.function), ..*line };
        let lines: SmallVec<[Line; 8]> = source.lines_of(id).iter().map(copy).collect();
        location.lines = self.target.profile.lines.intern(&lines);
        if let Some(old) = location.mapping {
            let new = self.mapping(old);
            location.mapping = Some(new);
            if location.address != 0 {
                let within = location.address.wrapping_sub(source.mappings[old].start);
                location.address = within.wrapping_add(self.target.profile.mappings[new].start);
            }
        }
        let Target { profile, locations, .. } = &mut *self.target;
        *locations.entry(location).or_insert_with(|| profile.locations.push(location))
    }

    fn function(&mut self, id: FunctionId) -> FunctionId {
        once!(self.functions, id, {
            let old = self.source.functions[id];
            let [name, system_name, file] =
                [old.name, old.system_name, old.file].map(|text| self.string(text));
            let new =
                Function { name, system_name, file, file_id: self.string(old.file_id), ..old };
            let Target { profile, functions, .. } = &mut *self.target;
            *functions.entry(new).or_insert_with(|| profile.functions.push(new))
        })
    }

    fn mapping(&mut self, id: MappingId) -> MappingId {
        once!(self.mappings, id, {
            let old = self.source.mappings[id];
            let new = Mapping {
                file: self.string(old.file),
                build_id: self.string(old.build_id),
                file_id: self.string(old.file_id),
                ..old
            };
            self.target.mapping(new)
        })
    }
}

impl Profile {
    /// The samples at these positions, with only the table rows that they use.
    pub fn select(&self, rows: impl IntoIterator<Item = usize>) -> Profile {
        let width = self.sample_types.len();
        let mut target = Target::default();
        let mut copier = Copier::new(self, &mut target);
        copier.header();
        // It tells the snapshots of one process from those of another.
        for (id, _) in self.mappings.iter().filter(|(_, it)| &self.strings[it.file] == VDSO) {
            copier.mapping(id);
        }
        let rows = Vec::from_iter(rows);
        copier.target.profile.times = self.times.select(&rows);
        for row in rows {
            let sample = copier.sample(self.samples[row]);
            copier.target.profile.push_sample(sample, &self.values[row * width..][..width]);
        }
        target.profile
    }
}
