//! speedscope's JSON: for each thread, the times at which its frames open and close.

use std::io::Write;

use anyhow::{Result, ensure};
use serde::Serialize;
use serde_json::json;

use super::tracks::{Track, Tracks};
use crate::profile::Profile;
use crate::profile::ops::{Frames, NameId};

const UNITS: [&str; 5] = ["nanoseconds", "microseconds", "milliseconds", "seconds", "bytes"];

#[derive(Serialize)]
struct Event {
    /// `O` opens the frame and `C` closes it.
    #[serde(rename = "type")]
    kind: char,
    frame: NameId,
    at: i64,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "evented", rename_all = "camelCase")]
struct Thread<'a> {
    name: String,
    unit: &'a str,
    start_value: i64,
    end_value: i64,
    events: Vec<Event>,
}

pub fn write(
    profile: &Profile,
    asked: Option<&str>,
    title: &str,
    out: &mut dyn Write,
) -> Result<()> {
    let (tracks, frames) = (Tracks::new(profile, asked)?, Frames::new(profile));
    let mut samples = tracks.tracks.iter().flat_map(|track| &track.samples);
    ensure!(
        samples.all(|(_, timed)| timed.amount > 0),
        "speedscope takes no negative costs, as a difference has: write .html or .svg"
    );
    let names = frames.names().chain(["[no stack]"]).map(|name| json!({ "name": name }));
    let head = json!({
        "$schema": "https://www.speedscope.app/file-format-schema.json",
        "exporter": concat!("rootward ", env!("CARGO_PKG_VERSION")),
        "name": title,
        "shared": { "frames": Vec::from_iter(names) },
    });
    // One thread's events at a time, since all of them can take gigabytes.
    let head = head.to_string();
    write!(out, "{},\"profiles\":[", &head[..head.len() - 1])?;
    for (position, track) in tracks.tracks.iter().enumerate() {
        let events = events(profile, &frames, track, tracks.has_times && tracks.is_time());
        let thread = Thread {
            name: name(track, &tracks.sample_type),
            unit: UNITS.into_iter().find(|&unit| unit == tracks.unit).unwrap_or("none"),
            start_value: 0,
            end_value: events.last().map_or(0, |last| last.at),
            events,
        };
        out.write_all(if position == 0 { b"" } else { b"," })?;
        serde_json::to_writer(&mut *out, &thread).map_err(std::io::Error::from)?;
    }
    Ok(out.write_all(b"]}\n")?)
}

fn name(Track { pid, tid, process, thread, .. }: &Track, sample_type: &str) -> String {
    let part = |name: &str, id: u32| if id == 0 { name.to_owned() } else { format!("{name} {id}") };
    let parts = [part(process, *pid), part(thread, *tid), sample_type.to_owned()];
    Vec::from_iter(parts.iter().map(|it| it.trim()).filter(|it| !it.is_empty())).join(" / ")
}

/// Each sample is as wide as its cost, so that totals are exact. It starts at its time, or as soon
/// after as there is room.
fn events(profile: &Profile, frames: &Frames, track: &Track, is_on_clock: bool) -> Vec<Event> {
    let (mut events, mut open, mut at) = (Vec::new(), Vec::<NameId>::new(), 0i64);
    let mut change_to = |stack: &[NameId], at: i64| {
        let shared = open.iter().zip(stack).take_while(|(old, new)| old == new).count();
        events.extend(open.drain(shared..).rev().map(|frame| Event { kind: 'C', frame, at }));
        events.extend(stack[shared..].iter().map(|&frame| Event { kind: 'O', frame, at }));
        open.extend(&stack[shared..]);
    };
    let stack_of = |row: u32| {
        let stack = &profile.stacks[profile.samples[row as usize].stack];
        let no_stack = stack.is_empty().then_some(frames.names().len() as NameId);
        Vec::from_iter(frames.keys.along(stack).rev().chain(no_stack))
    };
    for (_, timed) in &track.samples {
        let start = timed.end().saturating_sub(timed.amount.max(timed.length));
        // A timer's jitter is no gap, and would break every frame at every sample.
        if is_on_clock && start.saturating_sub(at) > timed.amount.min(profile.period) {
            change_to(&[], at);
            at = start;
        }
        change_to(&stack_of(timed.row), at);
        at = at.saturating_add(timed.amount);
    }
    change_to(&[], at);
    events
}
