//! A flame graph as SVG, drawn by inferno.
//!
//! A profile with negative values is a difference: frames are as wide as their new cost, red where
//! that grew and blue where it shrank.

use std::fmt::Write as _;
use std::io::Write;

use anyhow::Result;
use inferno::flamegraph::color::{Color, PaletteMap};
use inferno::flamegraph::{self, Direction, TextTruncateDirection};

use super::loss::{describe_gaps, describe_lost};
use super::short_name::short_name;
use crate::limits::reports::{SVG_DEPTH, SVG_FOLDED_BYTES, SVG_FRAMES};
use crate::profile::contract::{THOUSANDTHS, TRUNCATED_FRAME_PREFIX};
use crate::profile::ops::{Frames, NameId, Paths, is_lost_frame};
use crate::profile::{FrameKind, Id, Profile};
use crate::text::{printable, quantity};

/// Frames narrower than this share of the whole are counted in their caller.
const NARROWEST: f64 = 1e-4;

/// Stands for the middle of a stack that is deeper than [`SVG_DEPTH`].
const LEFT_OUT: &str = "[frames left out]";

const EMPTY: &str = r#"<svg xmlns="http://www.w3.org/2000/svg" width="600" height="60"><text x="20" y="35" font-family="monospace">No samples to draw.</text></svg>"#;

pub fn write(profile: &Profile, column: usize, title: &str, out: &mut dyn Write) -> Result<()> {
    let frames = Frames::new(profile);
    let paths = paths_of(profile, &frames, column);
    let [base, new] = sum(paths.iter());
    if new == 0.0 {
        return Ok(writeln!(out, "{EMPTY}")?);
    }
    let names: Vec<_> = frames.names().chain([LEFT_OUT]).map(frame_text).collect();
    let mut sorted: Vec<_> = paths.iter().collect();
    sorted.sort_unstable_by_key(|&(path, _)| path);
    let mut widths = std::iter::successors(Some(new * NARROWEST), |width| Some(width * 2.0));
    let lines = widths.find_map(|narrowest| folded_lines(&sorted, &names, narrowest, base > 0.0));
    let lines = lines.expect("past the whole width, no frame is left");

    let (kind, unit) = profile.type_of(column);
    let mut palette = palette(profile, &frames, &names);
    let mut options = flamegraph::Options::default();
    options.title = printable(title).into_owned();
    let is_lost =
        |path: &[NameId]| path.last().is_some_and(|&leaf| is_lost_frame(&names[leaf as usize]));
    let lost = sum(paths.iter().filter(|(path, _)| is_lost(path)));
    options.subtitle = Some(subtitle(profile, column, [base, new], lost));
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
        if path.len() > SVG_DEPTH {
            let middle = SVG_DEPTH / 2 - 1..path.len() - SVG_DEPTH / 2;
            path.splice(middle, [frames.names().len() as NameId]);
        }
        paths.add(&path, cost);
    }
    paths
}

fn sum<'a>(paths: impl Iterator<Item = (&'a [NameId], [f64; 2])>) -> [f64; 2] {
    paths.fold([0.0; 2], |sum, (_, cost)| [sum[0] + cost[0], sum[1] + cost[1]])
}

fn subtitle(profile: &Profile, column: usize, costs: [f64; 2], lost: [f64; 2]) -> String {
    let (kind, unit) = profile.type_of(column);
    let [base, new] = costs.map(|cost| quantity(cost, unit));
    let [lost_before, lost_after] = [0, 1].map(|side| describe_lost(lost[side], costs[side], unit));
    let phrases = match costs[0] > 0.0 {
        true if !profile.has_base() => {
            vec![Some(format!("{new} added, {base} removed")), lost_after]
        }
        true => vec![
            Some(format!("{base} before, {new} after. Red grew, blue shrank")),
            lost_before.map(|lost| lost + " before"),
            lost_after.map(|lost| lost + " after"),
        ],
        false => vec![Some(new), lost_after],
    };
    let phrases: Vec<_> =
        phrases.into_iter().flatten().chain(describe_gaps(&profile.gaps())).collect();
    format!("{}: {}", printable(kind), phrases.join("; "))
}

/// The lines for the frames that are wide enough, callers first. None if they are past a limit.
fn folded_lines(
    sorted: &[(&[NameId], [f64; 2])],
    names: &[String],
    narrowest: f64,
    is_difference: bool,
) -> Option<String> {
    let (mut lines, mut frames) = (String::new(), 0);
    let mut pending = vec![(sorted, 0)];
    while let Some((group, depth)) = pending.pop() {
        frames += 1;
        if frames > SVG_FRAMES || lines.len() > SVG_FOLDED_BYTES {
            return None;
        }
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
        if own[1] == 0.0 && !(is_difference && depth > 0) {
            continue;
        }
        let path: Vec<_> = group[0].0[..depth].iter().map(|&name| &*names[name as usize]).collect();
        lines += &if depth == 0 { "[other]".to_owned() } else { path.join(";") };
        if is_difference {
            // inferno colours a frame by its own line's second count less its first. To make that
            // the change of its total, the first may have to be negative: it reads two's complement.
            let [base, new] = if depth == 0 { own } else { sum(group.iter().copied()) };
            let _ = write!(lines, " {}", ((own[1] - (new - base)).round() as i64).cast_unsigned());
        }
        let _ = writeln!(lines, " {:.0}", own[1]);
    }
    Some(lines)
}

/// A name that folded text cannot misread: as two frames, a comment, or a frame and a count.
fn frame_text(name: &str) -> String {
    // The Greek question mark is drawn as a semicolon, and Unicode holds the two equivalent.
    let mut text = printable(&short_name(name.trim())).replace(';', "\u{37e}");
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

/// Blue for the kernel and grey for lost samples and the root of a truncated stack; inferno colours the rest.
fn palette(profile: &Profile, frames: &Frames, names: &[String]) -> PaletteMap {
    let mut palette = PaletteMap::default();
    for name in frames.names_of_kind(profile, FrameKind::Kernel) {
        palette.insert(&names[name as usize], Color { r: 140, g: 180, b: 225 });
    }
    for name in
        names.iter().filter(|name| name.starts_with(TRUNCATED_FRAME_PREFIX) || is_lost_frame(name))
    {
        palette.insert(name, Color { r: 175, g: 175, b: 175 });
    }
    palette
}
