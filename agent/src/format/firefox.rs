//! The Firefox Profiler's processed format: each thread's samples, and a marker for each wait that
//! holds work up.

use std::io::Write;

use anyhow::Result;
use foldhash::HashMap;
use fxprof_processed_profile as fx;

use super::tracks::{Track, Tracks, is_on_cpu};
use crate::profile::contract::sample_type::{CPU, SCHED_DELAY};
use crate::profile::ops::Frames;
use crate::profile::{FrameKind, Id, Profile, Sample, StackId, Timed, label};

const MILLISECOND: i64 = 1_000_000;

/// Of a waker's stack, in its marker.
const WAKER_FRAMES: usize = 12;

pub fn write(
    profile: &Profile,
    asked: Option<&str>,
    title: &str,
    out: &mut dyn Write,
) -> Result<()> {
    let tracks = Tracks::new(profile, asked)?;
    let has_period = profile.period_type.is_some_and(|it| &profile.strings[it.unit] == CPU.1);
    let interval = if has_period && profile.period > 1 { profile.period } else { MILLISECOND };
    let order = if tracks.has_times { "" } else { ", in no order of time" };
    let mut output = fx::Profile::new(
        &format!("{title} ({}{order})", tracks.sample_type),
        fx::ReferenceTimestamp::from_millis_since_unix_epoch(profile.time_nanos as f64 / 1e6),
        fx::SamplingInterval::from_nanos(interval as u64),
    );
    // Or it would ask a symbol server about every frame.
    output.set_symbolicated(true);
    let categories = Categories::new(&mut output);
    let (frames, is_idle) = (Frames::new(profile), profile.idle_labels());
    let mut writer = Writer {
        profile,
        frames,
        is_idle,
        output,
        categories,
        interval,
        stacks: HashMap::default(),
    };
    let mut processes = HashMap::default();
    for (position, track) in tracks.tracks.iter().enumerate() {
        let output = &mut writer.output;
        let name = if track.process.is_empty() { title } else { &track.process };
        let process = *processes
            .entry((track.pid, name))
            .or_insert_with(|| output.add_process(name, track.pid, at(0)));
        let thread = output.add_thread(process, track.tid, at(0), track.pid == track.tid);
        output.set_thread_name(thread, if track.thread.is_empty() { name } else { &track.thread });
        if tracks.unit == "bytes" {
            output.set_thread_samples_weight_type(thread, fx::WeightType::Bytes);
        }
        if position == 0 {
            output.add_initial_selected_thread(thread);
        }
        writer.samples(thread, track, &tracks);
    }
    Ok(serde_json::to_writer(out, &writer.output).map_err(std::io::Error::from)?)
}

fn at(nanos: i64) -> fx::Timestamp {
    fx::Timestamp::from_nanos_since_reference(nanos.max(0) as u64)
}

/// The viewer colours a sample by that of its leaf.
#[derive(Clone, Copy)]
struct Categories {
    user: fx::CategoryHandle,
    kernel: fx::CategoryHandle,
    waiting: fx::CategoryHandle,
    idle: fx::CategoryHandle,
    runnable: fx::CategoryHandle,
}

impl Categories {
    fn new(output: &mut fx::Profile) -> Self {
        Self {
            user: output.add_category("User", fx::CategoryColor::Yellow),
            kernel: output.add_category("Kernel", fx::CategoryColor::Orange),
            waiting: output.add_category("Waiting", fx::CategoryColor::Blue),
            idle: output.add_category("Idle", fx::CategoryColor::Transparent),
            runnable: output.add_category("Runnable", fx::CategoryColor::Red),
        }
    }
}

struct Writer<'a> {
    profile: &'a Profile,
    frames: Frames<'a>,
    is_idle: Vec<bool>,
    output: fx::Profile,
    categories: Categories,
    interval: i64,
    /// Those of the current thread.
    stacks: HashMap<StackId, Option<fx::StackHandle>>,
}

impl Writer<'_> {
    fn samples(&mut self, thread: fx::ThreadHandle, track: &Track, tracks: &Tracks) {
        self.stacks.clear();
        // A weight is a whole number, so time counts in sampling intervals, and the rest is carried.
        let unit = if tracks.is_time() { self.interval } else { 1 };
        let (mut carried, mut now) = (0i64, 0i64);
        for &(column, timed) in &track.samples {
            carried = carried.saturating_add(timed.amount);
            let mut weight = carried.saturating_add(unit / 2).div_euclid(unit);
            carried = carried.saturating_sub(weight.saturating_mul(unit));
            let stack = self.stack_in_state(thread, column, timed);
            let nanos = match is_on_cpu(self.profile, column) {
                true if tracks.is_time() => timed.amount,
                true => timed.amount.saturating_mul(self.interval),
                false => 0,
            };
            let mut cpu = fx::CpuDelta::from_nanos(nanos.max(0) as u64);
            now = if tracks.has_times {
                now.max(timed.start)
            } else {
                now.saturating_add(self.interval)
            };
            // A sample at each end makes a wait as wide in the charts as it was long.
            if timed.length > self.interval && weight > 1 {
                self.output.add_sample(thread, at(now), stack, cpu, 1);
                (now, cpu, weight) =
                    (now.max(timed.end() - self.interval), fx::CpuDelta::ZERO, weight - 1);
            }
            // Past a few terabytes in one sample, the format cannot follow.
            for _ in 0..4096 {
                let part = weight.clamp(i32::MIN.into(), i32::MAX.into());
                if part == 0 {
                    break;
                }
                self.output.add_sample(thread, at(now), stack, cpu, part as i32);
                (cpu, weight) = (fx::CpuDelta::ZERO, weight - part);
            }
            if self.profile.measures_waits(column)
                && timed.length >= MILLISECOND
                && timed.length == timed.amount
            {
                self.mark_wait(thread, timed);
            }
        }
    }

    /// Off the CPU, a last frame says in what state.
    fn stack_in_state(
        &mut self,
        thread: fx::ThreadHandle,
        column: usize,
        timed: Timed,
    ) -> Option<fx::StackHandle> {
        let Sample { stack, labels, .. } = self.profile.samples[timed.row as usize];
        let stack = self.stack(thread, stack);
        let (name, category) = match self.profile.measures_waits(column) {
            true if self.is_idle[labels.index()] => ("[idle]", self.categories.idle),
            true => ("[waiting]", self.categories.waiting),
            false if self.profile.type_of(column) == SCHED_DELAY => {
                ("[runnable]", self.categories.runnable)
            }
            false if stack.is_none() => ("[no stack]", self.categories.user),
            false => return stack,
        };
        Some(push_frame(&mut self.output, thread, stack, name, category))
    }

    fn stack(&mut self, thread: fx::ThreadHandle, id: StackId) -> Option<fx::StackHandle> {
        let Self { profile, frames, output, categories, stacks, .. } = self;
        *stacks.entry(id).or_insert_with(|| {
            let mut stack = None;
            for &location in profile.stacks[id].iter().rev() {
                let is_kernel = profile.frame_kind(location) == FrameKind::Kernel;
                let category = if is_kernel { categories.kernel } else { categories.user };
                for &name in frames.keys.of(location).iter().rev() {
                    stack = Some(push_frame(output, thread, stack, frames.name(name), category));
                }
            }
            stack
        })
    }

    fn mark_wait(&mut self, thread: fx::ThreadHandle, timed: Timed) {
        let (profile, Sample { stack, labels, waker }) =
            (self.profile, self.profile.samples[timed.row as usize]);
        if self.is_idle[labels.index()] {
            return;
        }
        let text = |labels, key| profile.label_values(labels, key).next().unwrap_or_default();
        let ended_by = waker.map_or(String::new(), |waker| {
            let names = self.frames.keys.along(profile.user_stack(waker.stack)).take(WAKER_FRAMES);
            let names = Vec::from_iter(names.map(|name| self.frames.name(name))).join(" ← ");
            format!(
                "{} {}: {names}",
                text(waker.labels, label::THREAD),
                text(waker.labels, label::TID)
            )
        });
        let name = self.output.intern_string(format!("Wait {}", text(labels, label::WAIT)).trim());
        let ended_by = self.output.intern_string(&ended_by);
        let marker = WaitMarker { name, ended_by, category: self.categories.waiting };
        let timing = fx::MarkerTiming::Interval(at(timed.start), at(timed.end()));
        let (marker, stack) =
            (self.output.add_marker(thread, timing, marker), self.stack(thread, stack));
        self.output.set_marker_stack(thread, marker, stack);
    }
}

fn push_frame(
    output: &mut fx::Profile,
    thread: fx::ThreadHandle,
    callers: Option<fx::StackHandle>,
    name: &str,
    category: fx::CategoryHandle,
) -> fx::StackHandle {
    let frame = fx::Frame::Label(output.intern_string(name));
    let frame =
        fx::FrameInfo { frame, category_pair: category.into(), flags: fx::FrameFlags::empty() };
    let frame = output.intern_frame(thread, frame);
    output.intern_stack(thread, callers, frame)
}

struct WaitMarker {
    name: fx::StringHandle,
    ended_by: fx::StringHandle,
    category: fx::CategoryHandle,
}

impl fx::StaticSchemaMarker for WaitMarker {
    const UNIQUE_MARKER_TYPE_NAME: &'static str = "Wait";
    const LOCATIONS: fx::MarkerLocations = fx::MarkerLocations::MARKER_CHART
        .union(fx::MarkerLocations::MARKER_TABLE)
        .union(fx::MarkerLocations::TIMELINE_OVERVIEW);
    const TABLE_LABEL: Option<&'static str> = Some("{marker.data.endedBy}");
    const FIELDS: &'static [fx::StaticSchemaMarkerField] = &[fx::StaticSchemaMarkerField {
        key: "endedBy",
        label: "Ended by",
        format: fx::MarkerFieldFormat::String,
        flags: fx::MarkerFieldFlags::SEARCHABLE,
    }];

    fn name(&self, _: &mut fx::Profile) -> fx::StringHandle {
        self.name
    }

    fn category(&self, _: &mut fx::Profile) -> fx::CategoryHandle {
        self.category
    }

    fn string_field_value(&self, _: u32) -> fx::StringHandle {
        self.ended_by
    }

    fn number_field_value(&self, _: u32) -> f64 {
        unreachable!("it has no such field")
    }
}
