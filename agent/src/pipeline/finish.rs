//! From a closed window to a profile with names and labels. This runs off the sampling thread.

use std::time::{Duration, SystemTime};

use rootward_ebpf::record::Header;
use syscalls::Sysno;

use super::absence::syscall_of;
use super::intake::thread_name;
use super::places::{Place, Places};
use super::tally::{Context, Outcome, Tally, Weights};
use super::{Event, SampleStats};
use crate::process::ProcessInfo;
use crate::profile::contract::{sample_type, stack};
use crate::profile::{FrameKind, label};
use crate::profile::{
    Function, Id, LabelsId, Line, Location, LocationId, Mapping, MappingId, Profile, Sample,
    StackId,
};
use crate::symbolize::{Naming, Source, Symbolizer};

pub struct RawWindow {
    pub(super) tally: Tally,
    pub(super) stats: SampleStats,
    pub(super) start: SystemTime,
    pub(super) duration: Duration,
    pub(super) events: Vec<Event>,
    pub(super) period_nanos: u64,
}

pub struct Window {
    pub profile: Profile,
    pub stats: SampleStats,
    pub naming: Naming,
    /// Empty unless [`super::Options::notes_threads`].
    pub threads: Vec<ThreadNow>,
}

/// Where a thread was last seen.
pub struct ThreadNow {
    pub pid: u32,
    pub tid: u32,
    pub name: String,
    pub state: &'static str,
    pub syscall: Option<Sysno>,
    pub syscall_argument: u64,
    pub stack: StackId,
}

type Column = ((&'static str, &'static str), fn(&Weights, u64) -> f64);

pub(super) const COLUMNS: [(Event, Column); 5] = [
    (Event::Cpu, (sample_type::SAMPLES, |weights, _| weights.samples as f64)),
    (Event::Cpu, (sample_type::CPU, |weights, period| (weights.samples * period) as f64)),
    (Event::Wait, (sample_type::OFF_CPU, |weights, _| weights.blocked_nanos)),
    (Event::Wait, (sample_type::WAITS, |weights, _| weights.waits)),
    (Event::Sched, (sample_type::SCHED_DELAY, |weights, _| weights.delay_nanos)),
];

impl RawWindow {
    /// Counts the samples of other processes as filtered. Nothing of them reaches the profile.
    pub fn retain_processes(&mut self, mut keep: impl FnMut(&ProcessInfo) -> bool) {
        let is_kept: Vec<bool> =
            self.tally.contexts.values().map(|process| keep(process)).collect();
        self.tally.rows.retain(|row, weights| {
            let is_kept = is_kept[row.context as usize];
            self.stats.filtered += if is_kept { 0 } else { weights.records };
            is_kept
        });
    }

    pub fn has_seen_thread(&self, tid: u32) -> bool {
        self.tally.latest.contains_key(&tid)
    }

    pub fn finish(self, symbolizer: &mut Symbolizer, progress: &dyn Fn(usize, usize)) -> Window {
        let Self { tally, mut stats, start, duration, events, period_nanos } = self;
        let columns = COLUMNS.iter().filter(|(event, _)| events.contains(event));
        let columns: Vec<Column> = columns.map(|&(_, column)| column).collect();
        let mut copier =
            Copier::new(&tally, blank_profile(&columns, start, duration, period_nanos));
        let mut values = Vec::new();
        for (row, weights) in &tally.rows {
            *match row.outcome {
                Outcome::Whole => &mut stats.whole,
                Outcome::Repaired => &mut stats.repaired,
                Outcome::Truncated(cut) => stats.truncated.entry(cut.reason()).or_default(),
            } += weights.records;
            let stack = copier.stack(row.stack);
            let labels = copier.labels(row.context, row.outcome);
            values.clear();
            values.extend(
                columns.iter().map(|(_, value)| value(weights, period_nanos).round() as i64),
            );
            copier.profile.push_sample(Sample { stack, labels }, &values);
        }
        let latest = tally.latest.values();
        let threads =
            latest.map(|(row, header)| ThreadNow::new(header, copier.stack(row.stack))).collect();
        let Copier { mut profile, sources, .. } = copier;
        drop(tally);
        super::collector::return_freed_memory();
        let naming = symbolizer.name_locations(&mut profile, &sources, progress);
        stats.incidents.extend(&naming.incidents);
        Window { profile, stats, naming, threads }
    }
}

fn blank_profile(
    columns: &[Column],
    start: SystemTime,
    duration: Duration,
    period: u64,
) -> Profile {
    let mut profile = Profile {
        time_nanos: start.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_nanos()
            as i64,
        duration_nanos: duration.as_nanos() as i64,
        period: period as i64,
        ..Profile::default()
    };
    profile.sample_types =
        columns.iter().map(|((name, unit), _)| profile.value_type(name, unit)).collect();
    let first_time = columns.iter().position(|((_, unit), _)| *unit == sample_type::CPU.1);
    profile.period_type = first_time.map(|column| profile.sample_types[column]);
    profile.default_sample_type = profile.period_type.unwrap_or_default().name;
    profile
}

impl ThreadNow {
    fn new(header: &Header, stack: StackId) -> Self {
        let absence = &header.absence;
        let state = match absence.state {
            _ if absence.out_at == 0 || absence.woken_at != 0 => "running",
            state if state & 0x4 != 0 => "stopped",
            state if state & 0x8 != 0 => "traced",
            state if state & 0x2 != 0 => "uninterruptible",
            _ => "sleeping",
        };
        let (name, syscall) = (thread_name(&header.thread_name).into_owned(), syscall_of(header));
        let Header { pid, tid, syscall_argument, .. } = *header;
        Self { pid, tid, name, state, syscall, syscall_argument, stack }
    }
}

/// Copies into the profile just what its samples use.
struct Copier<'a> {
    tally: &'a Tally,
    profile: Profile,
    sources: Vec<Source>,
    mappings: Vec<Option<MappingId>>,
    kernel: Option<MappingId>,
    locations: Vec<Option<LocationId>>,
    labels: foldhash::HashMap<(u32, &'static str), LabelsId>,
}

impl<'a> Copier<'a> {
    fn new(tally: &'a Tally, profile: Profile) -> Self {
        let Places { all, files, .. } = &tally.places;
        let (mappings, locations) = (vec![None; files.len()], vec![None; all.len()]);
        let (sources, kernel, labels) = Default::default();
        let mut copier = Self { tally, profile, sources, mappings, kernel, locations, labels };
        // pprof takes the first mapping for the main program.
        let busiest = tally.rows.iter().max_by_key(|(_, weights)| weights.records);
        let main =
            busiest.and_then(|(row, _)| tally.contexts[row.context as usize].executable.as_ref());
        if let Some(file) = main.and_then(|module| files.get_index_of(&(module.id, 0))) {
            copier.mapping(file);
        }
        copier
    }

    fn stack(&mut self, id: StackId) -> StackId {
        let stack: Vec<_> =
            self.tally.stacks[id].iter().map(|&place| self.location(place)).collect();
        self.profile.stacks.intern(&stack)
    }

    fn location(&mut self, place: LocationId) -> LocationId {
        if let Some(known) = self.locations[place.index()] {
            return known;
        }
        let location = match self.tally.places.get(place) {
            &Place::Code { file, offset } => {
                let id = self.mapping(file as usize);
                let Mapping { start, file_offset, .. } = self.profile.mappings[id];
                let address = start.wrapping_add(offset.wrapping_sub(file_offset));
                Location { mapping: Some(id), address, ..Location::default() }
            }
            Place::Kernel(name) => {
                Location { mapping: Some(self.kernel_mapping()), ..self.named(name) }
            }
            Place::Note(text) => self.named(text),
        };
        *self.locations[place.index()].insert(self.profile.locations.push(location))
    }

    fn named(&mut self, name: &str) -> Location {
        let name = self.profile.strings.intern(name);
        let function = self.profile.functions.push(Function { name, ..Function::default() });
        let lines = self.profile.lines.intern(&[Line { function, ..Line::default() }]);
        Location { lines, ..Location::default() }
    }

    fn mapping(&mut self, file: usize) -> MappingId {
        *self.mappings[file].get_or_insert_with(|| {
            let file = &self.tally.places.files[file];
            let (mapped, strings) = (&file.mapping, &mut self.profile.strings);
            let build_id = mapped.module.build_id().map(ToString::to_string).unwrap_or_default();
            self.sources.push(file.source.clone());
            self.profile.mappings.push(Mapping {
                start: mapped.start,
                limit: mapped.end,
                file_offset: mapped.offset,
                file: strings.intern(&mapped.module.path.to_string_lossy()),
                build_id: strings.intern(&build_id),
                ..Mapping::default()
            })
        })
    }

    fn kernel_mapping(&mut self) -> MappingId {
        *self.kernel.get_or_insert_with(|| {
            let file =
                self.profile.strings.intern(FrameKind::Kernel.mapping_name().unwrap_or_default());
            self.sources.push(Source::Missing);
            self.profile.mappings.push(Mapping { file, has_functions: true, ..Mapping::default() })
        })
    }

    fn labels(&mut self, context: u32, outcome: Outcome) -> LabelsId {
        let outcome = match outcome {
            Outcome::Whole => stack::WHOLE,
            Outcome::Repaired => stack::REPAIRED,
            Outcome::Truncated(_) => stack::TRUNCATED,
        };
        *self.labels.entry((context, outcome)).or_insert_with(|| {
            let entry = self.tally.contexts.get_index(context as usize);
            let ((_, context), process) = entry.expect("a row's context is listed");
            labels(&mut self.profile, process, context, outcome)
        })
    }
}

fn labels(
    profile: &mut Profile,
    process: &ProcessInfo,
    context: &Context,
    outcome: &str,
) -> LabelsId {
    let build_id = process.build_id();
    let thread = thread_name(&context.thread_name);
    let texts = [
        (label::STACK, outcome),
        // A process that was gone before we could ask has only its thread's name.
        (label::PROCESS, if process.name.is_empty() { &thread } else { &process.name }),
        (label::THREAD, &thread),
        (label::BUILD_ID, &build_id),
        (label::CONTAINER_ID, &process.placement.container_id),
        (label::POD_UID, &process.placement.pod_uid),
        (label::SYSTEMD_UNIT, &process.placement.systemd_unit),
        (label::WAIT, context.wait.map_or("", |wait| wait.kind)),
        (label::SYSCALL, context.wait.and_then(|wait| wait.syscall).map_or("", |call| call.name())),
    ];
    let texts = texts.into_iter().filter(|(_, text)| !text.is_empty());
    let mut labels: Vec<_> = texts.map(|(key, text)| profile.text_label(key, text)).collect();
    labels.push(profile.number_label(label::PID, process.pid.into()));
    labels.push(profile.number_label(label::TID, context.tid.into()));
    profile.labels.intern(&labels)
}
