//! The model as folded text.

use std::io::{self, Write};

use super::{GAP, NO_STACK};
use crate::profile::contract::THOUSANDTHS;
use crate::profile::{Id, Location, Profile, Slices, StackId, StringId};

/// One line for each distinct run of names whose total in `column` is not zero, in sorted order.
/// Inlined functions are frames of their own.
pub fn write(profile: &Profile, column: usize, out: &mut dyn Write) -> io::Result<()> {
    let mut stack_totals = vec![0_i64; profile.stacks.len()];
    for (sample, values) in profile.rows() {
        let total = &mut stack_totals[sample.stack.index()];
        *total = total.saturating_add(values[column]);
    }

    let names = Names::of(profile);
    let mut paths = Slices::<StackId, StringId>::default();
    let mut totals = Vec::new();
    let mut path = Vec::new();
    for ((_, stack), total) in
        profile.stacks.iter().zip(stack_totals).filter(|(_, total)| *total != 0)
    {
        path.clear();
        for location in stack.iter().rev() {
            path.extend_from_slice(&names.by_location[location.index()]);
        }
        let index = paths.intern(&path).index();
        totals.resize(paths.len(), 0_i64);
        totals[index] = totals[index].saturating_add(total);
    }

    let mut rows: Vec<_> = paths.iter().map(|(_, path)| path).zip(totals).collect();
    rows.retain(|&(_, total)| total != 0);
    rows.sort_unstable();
    let has_fractions = profile.type_of(column).1 == THOUSANDTHS;
    let mut line = String::new();
    for (path, total) in rows {
        line.clear();
        for name in path {
            line.push_str(&names.sorted[name.index()]);
            line.push(';');
        }
        let stack = line.strip_suffix(';').unwrap_or(NO_STACK);
        match has_fractions {
            true => writeln!(out, "{stack} {}", total as f64 / 1e3)?,
            false => writeln!(out, "{stack} {total}")?,
        }
    }
    // The text does not say how long it lasts, so it lacks nothing after its last sample.
    let (mut gaps, mut end) =
        (profile.gaps(), profile.time_nanos.saturating_add(profile.duration_nanos));
    gaps.retain(|gap| {
        let is_within = profile.time_nanos == 0 || gap.from < end;
        end = end.saturating_add(gap.nanos());
        is_within
    });
    gaps.iter().try_for_each(|gap| writeln!(out, "{}{gap}{} 0", GAP.0, GAP.1))
}

struct Names {
    /// Distinct and in order, so that paths sort by their ids.
    sorted: Vec<String>,
    /// Outermost first.
    by_location: Vec<Vec<StringId>>,
}

impl Names {
    fn of(profile: &Profile) -> Self {
        let of_function = profile.functions.iter().map(|(_, function)| {
            let name = [function.name, function.system_name].into_iter().find(|id| id.index() != 0);
            escape(&profile.strings[name.unwrap_or_default()])
        });
        let of_function: Vec<_> = of_function.collect();
        let unnamed = profile.locations.iter().filter(|(id, _)| profile.lines_of(*id).is_empty());
        let mut sorted = of_function.clone();
        sorted.extend(unnamed.map(|(_, location)| address_name(profile, location)));
        sorted.sort_unstable();
        sorted.dedup();

        let id = |name: &String| StringId::at(sorted.partition_point(|other| other < name));
        let of_function: Vec<_> = of_function.iter().map(id).collect();
        let by_location =
            profile.locations.iter().map(|(_, location)| match &profile.lines[location.lines] {
                [] => vec![id(&address_name(profile, location))],
                lines => {
                    lines.iter().rev().map(|line| of_function[line.function.index()]).collect()
                }
            });
        Self { by_location: by_location.collect(), sorted }
    }
}

fn address_name(profile: &Profile, location: &Location) -> String {
    let mapping = location.mapping.map(|id| &profile.mappings[id]);
    match mapping.filter(|mapping| mapping.file.index() != 0) {
        Some(mapping) => {
            let file = profile.strings[mapping.file].rsplit('/').next().unwrap_or_default();
            let offset =
                location.address.wrapping_sub(mapping.start).wrapping_add(mapping.file_offset);
            escape(&format!("{file}+{offset:#x}"))
        }
        None => format!("{:#x}", location.address),
    }
}

/// The format has no quoting, so what would end a frame or a line has to change.
fn escape(name: &str) -> String {
    let harmless = |character| match character {
        ';' => ':',
        _ if char::is_control(character) => char::REPLACEMENT_CHARACTER,
        _ => character,
    };
    match name.trim() {
        "" => "[unknown]".into(),
        name if name == "#" || name.starts_with("# ") => {
            format!("[{name}]").chars().map(harmless).collect()
        }
        name => name.chars().map(harmless).collect(),
    }
}
