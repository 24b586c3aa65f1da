//! From each event's window to one profile, with perf's events as its sample types.

use std::time::SystemTime;

use anyhow::{Result, ensure};

use super::Replay;
use crate::format::perf::{Reader, main_event, sample_type, tell_apart};
use crate::profile::ops::Merger;
use crate::profile::{Id, MappingId, Profile, label};
use crate::symbolize::Symbolizer;

pub struct Replayed {
    pub profile: Profile,
    /// What the user should know of it.
    pub notes: Vec<String>,
}

pub(super) fn finish(
    replay: Replay,
    reader: &Reader,
    written: Option<SystemTime>,
) -> Result<Replayed> {
    let (header, duration) = (&reader.header, replay.duration());
    ensure!(
        !replay.events.is_empty(),
        "it has no samples{}",
        reader.damage.map(|how| format!(", and is {how}")).unwrap_or_default()
    );
    let by_clock =
        header.date_offset.zip(replay.start).map(|(it, start)| it.wrapping_add(start as i64));
    let end = written.and_then(|end| end.duration_since(SystemTime::UNIX_EPOCH).ok());
    let by_file = end.map(|end| (end.as_nanos() as i64).saturating_sub(duration as i64));
    let date =
        by_clock.or(by_file).filter(|date| (0..1 << 62).contains(date)).unwrap_or(0) / 1000 * 1000;

    let mut types: Vec<_> =
        replay.events.keys().map(|&event| sample_type(&header.events[event].name)).collect();
    tell_apart(&mut types);
    let main = main_event(&types);
    let mut events: Vec<_> = replay.events.into_iter().zip(types).collect();
    events[..=main].rotate_right(1);

    let (mut symbolizer, mut parts) = (Symbolizer::new(replay.symbols), Vec::new());
    let mut notes = Vec::new();
    for ((event, state), (name, unit)) in events {
        let window = state.processor.close_recorded(duration).finish(&mut symbolizer, &|_, _| {});
        let (mut profile, mut naming) = (window.profile, window.naming);
        let mut lacks_files = false;
        for id in (0..profile.mappings.len()).map(MappingId::at) {
            let path = profile.strings[profile.mappings[id].file].as_ref();
            if let Some(build_id) = replay.files.missing_id(path) {
                profile.mappings[id].build_id = profile.strings.intern(&build_id.to_string());
                lacks_files = true;
            }
        }
        // A debug file alone still gives names.
        if lacks_files {
            naming = symbolizer.improve(&mut profile, &|_, _| {}).naming;
        }
        // We cannot vouch for a stack that perf walked.
        if !header.events[event].has_stack_copies() {
            profile.set_label(label::STACK, None);
        }
        profile.sample_types[1] = profile.value_type(&name, unit);
        profile.period_type = Some(profile.sample_types[1]);
        profile.default_sample_type = profile.sample_types[1].name;
        profile.period = profile.total(1) / profile.total(0).max(1);
        move_to(&mut profile, date);
        if parts.is_empty() {
            notes.extend(naming.advice(&profile).map(|advice| advice.trim_end().to_owned()));
        } else {
            profile.replace_column(0, Vec::new());
            profile.duration_nanos = 0;
        }
        parts.push(profile);
    }
    notes.extend(reader.damage.map(|how| format!("It is {how}. What comes before that was read.")));
    notes.extend(
        (reader.malformed > 0).then(|| format!("Malformed records left out: {}", reader.malformed)),
    );
    notes.extend(replay.kernel.were_missed().then(|| NO_KERNEL_NAMES.to_owned()));
    Ok(Replayed { profile: join(parts)?, notes })
}

const NO_KERNEL_NAMES: &str = "The kernel's frames have no names: neither /proc/kallsyms nor perf's \
    copy in ~/.debug shows you that kernel.";

fn move_to(profile: &mut Profile, date: i64) {
    let shift = date - std::mem::replace(&mut profile.time_nanos, date);
    for column in 0..profile.sample_types.len() {
        if let Some(mut times) = profile.times.take(column) {
            times.iter_mut().for_each(|timed| timed.start += shift);
            profile.times.set(column, times);
        }
    }
}

fn join(parts: Vec<Profile>) -> Result<Profile> {
    let parts = match <[Profile; 1]>::try_from(parts) {
        Ok([only]) => return Ok(only),
        Err(parts) => parts,
    };
    let mut merger = Merger::new(None);
    parts.into_iter().try_for_each(|part| merger.add(&part))?;
    Ok(merger.finish())
}
