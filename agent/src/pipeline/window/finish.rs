//! From a closed window to a profile with names and labels. This runs off the sampling thread.

use std::ops::Range;
use std::time::SystemTime;

use indexmap::IndexMap;

use super::builder::{Outcome, WindowBuilder};
use super::profile_writer::ProfileWriter;
use super::thread_state::ThreadState;
use super::times::{TICK, add_times};
use crate::budget::return_freed_memory;
use crate::clock;
use crate::pipeline::idle::label_waits;
use crate::pipeline::options::Options;
use crate::pipeline::stats::SampleStats;
use crate::profile::contract::sample_type::CPU;
use crate::profile::contract::{OUT_OF_MEMORY_COMMENT, WARNING_COMMENT};
use crate::profile::event::Values;
use crate::profile::{Event, Profile, Sample, Waker};
use crate::symbolize::{Naming, Symbolizer};

pub struct RawWindow {
    builder: WindowBuilder,
    events: Vec<Event>,
    counted_events: usize,
    /// The last profiles of processes that the kernel killed for lack of memory, by pid.
    pub out_of_memory: Vec<(u32, RawWindow)>,
    span: Range<u64>,
    /// With no samples yet.
    profile: Profile,
}

pub struct Window {
    pub profile: Profile,
    pub stats: SampleStats,
    pub naming: Naming,
    /// Empty unless [`Options::tracks_threads`].
    pub threads: Vec<ThreadState>,
}

impl RawWindow {
    pub(in crate::pipeline) fn new(
        builder: WindowBuilder,
        span: Range<u64>,
        options: &Options,
    ) -> Self {
        let start = clock::to_date(span.start).duration_since(SystemTime::UNIX_EPOCH);
        let mut profile = Profile {
            time_nanos: start.unwrap_or_default().as_nanos() as i64 / TICK * TICK,
            duration_nanos: span.end.saturating_sub(span.start) as i64,
            period: options.period_nanos() as i64,
            ..Profile::default()
        };
        let events: Vec<_> = Event::all().filter(|&event| options.has(event)).collect();
        let sample_types = options.sample_types().into_iter();
        profile.sample_types =
            sample_types.map(|(name, unit)| profile.value_type(name, unit)).collect();
        let first = options.sample_types().first().copied().unwrap_or_default();
        let spec = events.first().map(|event| event.spec());
        let (main_type, period_type) =
            spec.map_or((first, first), |it| (it.main_type, it.period_type));
        profile.period_type = Some(profile.value_type(period_type.0, period_type.1));
        profile.default_sample_type = profile.strings.intern(main_type.0);
        if period_type.1 != CPU.1 {
            profile.period = 1;
        }
        let SampleStats { warnings, out_of_memory, .. } = &builder.stats;
        for (prefix, texts) in [(WARNING_COMMENT, warnings), (OUT_OF_MEMORY_COMMENT, out_of_memory)]
        {
            texts.iter().for_each(|text| profile.add_comment(&format!("{prefix}{text}")));
        }
        let (counted_events, out_of_memory) = (options.counted.len(), Vec::new());
        Self { builder, events, counted_events, out_of_memory, span, profile }
    }

    pub fn has_seen_thread(&self, tid: u32) -> bool {
        self.builder.threads.contains_key(&tid)
    }

    pub fn finish(self, symbolizer: &mut Symbolizer, progress: &dyn Fn(usize, usize)) -> Window {
        let Self { mut builder, events, counted_events, span, profile, .. } = self;
        let (mut stats, threads) =
            (std::mem::take(&mut builder.stats), std::mem::take(&mut builder.threads));
        let mut writer = ProfileWriter::new(&builder, profile, symbolizer, &mut stats);
        // Rows become one where generated code kept its name through versions of a perf map.
        let mut sums = IndexMap::<Sample, Values, foldhash::fast::RandomState>::default();
        let mut new_rows = Vec::with_capacity(builder.rows.len());
        for (row, weight) in &builder.rows {
            *match row.outcome {
                Outcome::Whole => &mut stats.whole,
                Outcome::Repaired => &mut stats.repaired,
                Outcome::Truncated(why) => stats.truncated.entry(why.reason()).or_default(),
                Outcome::Lost(why) => stats.lost.entry(why.reason()).or_default(),
            } += weight.samples;
            let (stack, labels) =
                (writer.stack(row.stack), writer.labels(row.context, row.outcome));
            let waker = builder.waker_of(row).map(|waker| Waker {
                stack: writer.stack(waker.stack),
                labels: writer.labels(waker.context, waker.outcome),
            });
            let sum = sums.entry(Sample { stack, labels, waker });
            new_rows.push(sum.index() as u32);
            *sum.or_default() += weight.values;
        }
        let with_stack =
            |thread: ThreadState| ThreadState { stack: writer.stack(thread.stack), ..thread };
        let threads = threads.into_values().map(with_stack).collect();
        let source_roots = writer.runtime.take_roots();
        let (mut profile, sources, spare_names) = writer.finish();
        for (sample, values) in sums {
            profile.samples.push(sample);
            let counts = &values.counts()[..counted_events];
            let values = events.iter().flat_map(|&event| values.of(event)).chain(counts);
            profile.values.extend(values.map(|value| value.round() as i64));
        }
        add_times(&mut profile, &events, (builder.times.entries(), &new_rows), &span);
        stats.note("too many times", builder.times.joined());
        drop(builder);
        return_freed_memory();
        let mut naming = symbolizer.name_locations(&mut profile, &sources, progress);
        naming.roots.extend(source_roots);
        naming.fill_in(&mut profile, spare_names);
        naming.incidents.iter().for_each(|(kind, &count)| stats.note(kind, count));
        label_waits(&mut profile);
        Window { profile, stats, naming, threads }
    }
}
