//! A flame graph as SVG, drawn by inferno.
//!
//! A profile with negative values is a difference: frames are as wide as their new cost, red where
//! their own cost grew and blue where it shrank.

use std::fmt::Write as _;
use std::io::Write;

use anyhow::Result;
use inferno::flamegraph::color::{Color, PaletteMap};
use inferno::flamegraph::{self, Direction, TextTruncateDirection};

use super::brief::brief;
use super::text::{printable, quantity};
use crate::profile::FrameKind;
use crate::profile::contract::{THOUSANDTHS, TRUNCATED_FRAME_PREFIX};
use crate::profile::ops::{Frames, NameId, Paths};
use crate::profile::{Id, Profile};

/// Frames narrower than this share of the whole are counted in their caller.
const NARROWEST: f64 = 1e-4;

const EMPTY: &str = r#"<svg xmlns="http://www.w3.org/2000/svg" width="600" height="60"><text x="20" y="35" font-family="monospace">No samples to draw.</text></svg>"#;

pub fn write(profile: &Profile, column: usize, title: &str, out: &mut dyn Write) -> Result<()> {
    let frames = Frames::new(profile);
    let paths = paths_of(profile, &frames, column);
    let [base, new] = sum(paths.iter());
    if new == 0.0 {
        return Ok(writeln!(out, "{EMPTY}")?);
    }
    let names: Vec<_> = frames.names().map(frame_text).collect();
    let lines = folded_lines(&paths, &names, new * NARROWEST, base > 0.0);

    let (kind, unit) = profile.type_of(column);
    let mut palette = palette(profile, &frames, &names);
    let mut options = flamegraph::Options::default();
    options.title = printable(title).into_owned();
    options.subtitle = Some(if base > 0.0 {
        format!(
            "{}: {} before, {} after. Red grew, blue shrank.",
            printable(kind),
            quantity(base, unit),
            quantity(new, unit)
        )
    } else {
        format!("{}: {}", printable(kind), quantity(new, unit))
    });
    (options.factor, options.count_name) = match unit {
        "nanoseconds" if new >= 1e7 => (1e-3, "µs".to_owned()),
        THOUSANDTHS => (1e-3, printable(kind).into_owned()),
        "count" | "" => (1.0, printable(kind).into_owned()),
        _ => (1.0, printable(unit).into_owned()),
    };
    // With the root at the bottom, a browser would open a deep graph on its thin tips.
    options.direction = Direction::Inverted;
    options.deterministic = true;
    options.palette_map = Some(&mut palette);
    options.text_truncate_direction = TextTruncateDirection::Right;
    // Sorting lines as text would part `f` from `f;g` by `f2`. A chart takes them in our order, reversed.
    options.flame_chart = true;
    Ok(flamegraph::from_lines(&mut options, lines.lines().rev(), out)?)
}

fn paths_of(profile: &Profile, frames: &Frames, column: usize) -> Paths {
    let mut costs = vec![[0.0; 2]; profile.stacks.len()];
    for (sample, value) in profile.column_rows(column) {
        costs[sample.stack.index()][usize::from(value > 0)] += (value as f64).abs();
    }
    let (mut paths, mut path) = (Paths::default(), Vec::new());
    for ((_, stack), cost) in profile.stacks.iter().zip(costs).filter(|(_, cost)| *cost != [0.0; 2])
    {
        path.clear();
        path.extend(frames.keys.along(stack).rev());
        paths.add(&path, cost);
    }
    paths
}

fn sum<'a>(paths: impl Iterator<Item = (&'a [NameId], [f64; 2])>) -> [f64; 2] {
    paths.fold([0.0; 2], |sum, (_, cost)| [sum[0] + cost[0], sum[1] + cost[1]])
}

/// One line for each frame that is wide enough and has a cost of its own, callers first.
fn folded_lines(paths: &Paths, names: &[String], narrowest: f64, is_difference: bool) -> String {
    let mut sorted: Vec<_> = paths.iter().collect();
    sorted.sort_unstable_by_key(|&(path, _)| path);
    let mut lines = String::new();
    let mut pending = vec![(&sorted[..], 0)];
    while let Some((group, depth)) = pending.pop() {
        let mut own = [0.0; 2];
        let first_callee = pending.len();
        for callee in group.chunk_by(|a, b| a.0.get(depth) == b.0.get(depth)) {
            let cost = sum(callee.iter().copied());
            if callee[0].0.len() > depth && cost[1] >= narrowest {
                pending.push((callee, depth + 1));
            } else {
                own = [own[0] + cost[0], own[1] + cost[1]];
            }
        }
        let name = |callee: &[(&[NameId], _)]| &names[callee[0].0[depth] as usize];
        pending[first_callee..].sort_unstable_by(|a, b| name(b.0).cmp(name(a.0)));
        if own == [0.0; 2] {
            continue;
        }
        let path: Vec<_> = group[0].0[..depth].iter().map(|&name| &*names[name as usize]).collect();
        lines += &if depth == 0 { "[other]".to_owned() } else { path.join(";") };
        if is_difference {
            let _ = write!(lines, " {:.0}", own[0]);
        }
        let _ = writeln!(lines, " {:.0}", own[1]);
    }
    lines
}

/// A name that folded text cannot misread: as two frames, a comment, or a frame and a count.
fn frame_text(name: &str) -> String {
    // The Greek question mark is drawn as a semicolon, and Unicode holds the two equivalent.
    let mut text = printable(&brief(name.trim())).replace(';', "\u{37e}");
    let number = text.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    if let Some(before) = number.strip_suffix(' ') {
        text.replace_range(before.len()..=before.len(), "\u{a0}");
    }
    match text.strip_prefix('#') {
        Some("") => "#\u{200b}".to_owned(),
        Some(rest) if rest.starts_with(' ') => text.replacen(' ', "\u{a0}", 1),
        _ if text.is_empty() => "[unnamed]".to_owned(),
        _ => text,
    }
}

/// Blue for the kernel and grey for the root of a truncated stack; inferno colours the rest.
fn palette(profile: &Profile, frames: &Frames, names: &[String]) -> PaletteMap {
    let mut palette = PaletteMap::default();
    for name in frames.names_of_kind(profile, FrameKind::Kernel) {
        palette.insert(&names[name as usize], Color { r: 140, g: 180, b: 225 });
    }
    for name in names.iter().filter(|name| name.starts_with(TRUNCATED_FRAME_PREFIX)) {
        palette.insert(name, Color { r: 175, g: 175, b: 175 });
    }
    palette
}
