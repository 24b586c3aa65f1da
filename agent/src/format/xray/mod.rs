//! LLVM XRay's basic-mode logs: every entry to a function and exit from it, added up by stack.

mod call_graph;
mod calls;
mod log;
mod sleds;
#[cfg(test)]
mod tests;

use std::io::Read;

use anyhow::{Result, ensure};
use foldhash::HashMap;

pub use self::calls::Anomalies;
use self::calls::CallTree;
pub use self::log::is_log;
pub use self::sleds::Program;
use crate::profile::contract::sample_type::{CALLS, WALL};
use crate::profile::label::{PID, TID};
use crate::profile::{
    Function, Id, Line, Location, LocationId, Mapping, MappingId, Profile, Sample,
};

/// A function id's top byte numbers the shared library that holds it. The program is 0.
const LIBRARY_SHIFT: u32 = 24;

/// One sample for each thread and stack, with its calls and the time spent in it but not in callees.
///
/// The locations of `program`, the first mapping, are left for a symbolizer to name.
pub fn read(input: impl Read, program: Option<&Program>) -> Result<(Profile, Anomalies)> {
    let mut tree = CallTree::default();
    let log = log::read(input, |record| tree.add(record))?;
    let (calls, mut anomalies) = tree.finish(log.stray_bytes);
    ensure!(
        calls.iter().any(|call| call.caller.is_some()),
        "the log holds no call; XRAY_BASIC_OPTIONS=func_duration_threshold_us=0 keeps short ones"
    );

    let mut profile = Profile::default();
    let unit = if log.ticks_per_second == 0 { "cycles" } else { WALL.1 };
    profile.sample_types =
        vec![profile.value_type(CALLS.0, CALLS.1), profile.value_type(WALL.0, unit)];
    let time = |ticks: u64| {
        let nanos = (u128::from(ticks) * 1_000_000_000).checked_div(log.ticks_per_second.into());
        i64::try_from(nanos.unwrap_or(ticks.into())).unwrap_or(i64::MAX)
    };
    if log.ticks_per_second != 0 {
        profile.duration_nanos = time(log.span);
    }
    let program = program.map(|program| (program, add_mapping(&mut profile, program)));

    let mut locations = HashMap::default();
    let mut samples: Vec<Sample> = Vec::with_capacity(calls.len());
    let mut frames = Vec::new();
    for call in &calls {
        let Some(caller) = call.caller else {
            let (pid, tid) = call.thread;
            let labels =
                [(PID, pid), (TID, tid)].map(|(key, id)| profile.number_label(key, id.into()));
            samples.push(Sample { labels: profile.labels.intern(&labels), ..Sample::default() });
            continue;
        };
        let location = match locations.get(&call.function) {
            Some(&known) => known,
            None => add_location(&mut profile, program, call.function)?,
        };
        locations.insert(call.function, location);
        let Sample { stack, labels, .. } = samples[caller as usize];
        frames.clear();
        frames.push(location);
        frames.extend_from_slice(&profile.stacks[stack]);
        let sample = Sample { stack: profile.stacks.intern(&frames), labels, waker: None };
        profile.push_sample(sample, &[call.count as i64, time(call.own_ticks)]);
        samples.push(sample);
    }
    if let Some((program, _)) = program {
        let fit = call_graph::fit(program, &calls, anomalies != Anomalies::default());
        ensure!(
            !fit.is_bad(),
            "the code of {} cannot make {} of the log's {} distinct calls: give the very build that \
             wrote the log, or leave out --binary to see functions by number",
            program.path,
            fit.unlikely,
            fit.calls
        );
        anomalies.impossible_calls = fit.impossible as u64;
    }
    Ok((profile, anomalies))
}

/// To be called once the locations have names. Each stands for a whole function, though the code at
/// its address may have been inlined from another.
pub fn keep_outermost_frames(profile: &mut Profile) {
    for id in (0..profile.locations.len()).map(LocationId::at) {
        if let Some(&Line { function, line, .. }) = profile.lines_of(id).last() {
            let start = profile.functions[function].start_line;
            let whole = Line { function, line: if start > 0 { start } else { line }, column: 0 };
            profile.locations[id].lines = profile.lines.intern(&[whole]);
        }
    }
}

fn add_mapping(profile: &mut Profile, program: &Program) -> MappingId {
    let mapping = Mapping {
        limit: program.functions.iter().map(|it| it.offset.0.saturating_add(1)).max().unwrap_or(0),
        file: profile.strings.intern(&program.path),
        build_id: profile.strings.intern(&program.build_id),
        ..Mapping::default()
    };
    profile.mappings.push(mapping)
}

fn add_location(
    profile: &mut Profile,
    program: Option<(&Program, MappingId)>,
    id: u32,
) -> Result<LocationId> {
    let (library, number) = (id >> LIBRARY_SHIFT, id & ((1 << LIBRARY_SHIFT) - 1));
    let name = match (library, program) {
        (0, Some((program, mapping))) => {
            let address = program.function(number)?.offset.0;
            let location = Location { mapping: Some(mapping), address, ..Location::default() };
            return Ok(profile.locations.push(location));
        }
        (0, None) => format!("function#{number}"),
        _ => format!("library#{library}:function#{number}"),
    };
    let name = profile.strings.intern(&name);
    let function = profile.functions.push(Function { name, ..Function::default() });
    let lines = profile.lines.intern(&[Line { function, ..Line::default() }]);
    Ok(profile.locations.push(Location { lines, ..Location::default() }))
}
