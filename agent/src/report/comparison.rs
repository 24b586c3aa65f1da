//! The table and the verdict of `rootward diff`.

use std::io::{self, Write};

use super::brief::brief;
use super::text::{counted, printable, quantity, write_left_out, write_table};
use crate::profile::ops::compare::{Change, Comparison, Estimate, Growth, Scale, Size};

/// Of a longer path, the outermost callers are left out.
const PATH_FRAMES: usize = 12;
const PATHS_SHOWN: usize = 3;

pub fn write_comparison(
    comparison: &Comparison,
    rows: usize,
    out: &mut dyn Write,
) -> io::Result<()> {
    let Comparison { sample_type, unit, scale, base, new, total, functions, .. } = comparison;
    let is_cores = *scale == Scale::Time && unit == "nanoseconds";
    let how = match scale {
        Scale::Run => "per run",
        Scale::Time if is_cores && sample_type == "cpu" => "in cores used",
        Scale::Time if is_cores => "in seconds per second",
        Scale::Time => "per second",
        Scale::Share => "in shares of each side",
    };
    let size = |size: &Size| match scale {
        Scale::Time => {
            format!(
                "{} in {}",
                quantity(size.seconds, "seconds"),
                counted(size.files.into(), "file")
            )
        }
        _ => counted(size.runs, "run"),
    };
    writeln!(out, "{} {how}. Base: {}. New: {}.", printable(sample_type), size(base), size(new))?;
    let noise = match (total.estimate.interval_percent, base.files + new.files) {
        (None, _) => "One file a side gives no interval.",
        (_, 2) => "Intervals cover sampling only; a folder of runs adds the noise between them.",
        _ => "Intervals cover sampling and the noise between files.",
    };
    writeln!(out, "Changes are in percent of the base's whole cost.\n{noise}\n")?;

    let cost = |cost: f64| match scale {
        Scale::Share => format!("{:.1}%", 100.0 * cost),
        _ if is_cores => quantity(cost / 1e9, "cores"),
        _ => quantity(cost, unit),
    };
    let row = |name: &str, Growth { estimate, regressed, .. }: &Growth, own: String| {
        let change =
            format!("{}{:+.1}%", if *regressed { "! " } else { "" }, estimate.change_percent);
        vec![
            cost(estimate.base),
            cost(estimate.new),
            change,
            interval(estimate),
            own,
            brief(name).into(),
        ]
    };
    let listed = functions.iter().take(rows);
    let listed = listed
        .map(|each| row(&each.name, &each.total, format!("{:+.1}%", each.own.change_percent)));
    let header = ["base", "new", "change", "95% interval", "self", "function"];
    write_table(&header, std::iter::once(row("(total)", total, String::new())).chain(listed), out)?;
    write_left_out(functions.len().saturating_sub(rows), out)?;
    write_paths(comparison, out)?;
    write_verdict(comparison, out)
}

fn interval(estimate: &Estimate) -> String {
    estimate
        .interval_percent
        .map_or(String::new(), |[low, high]| format!("{low:+.1} to {high:+.1}"))
}

/// The functions in their order, and then the whole.
fn growths(comparison: &Comparison) -> impl Iterator<Item = (&str, &Growth)> {
    let functions = comparison.functions.iter().map(|Change { name, total, .. }| (&**name, total));
    functions.chain([("the total", &comparison.total)])
}

fn write_paths(comparison: &Comparison, out: &mut dyn Write) -> io::Result<()> {
    let mut shown: Vec<&[String]> = Vec::new();
    let telling =
        growths(comparison).filter(|(_, growth)| growth.regressed == comparison.regressed);
    for path in telling.filter_map(|(_, growth)| growth.path.as_ref()) {
        let names = &path.functions[..];
        let is_told = |other: &&[String]| other.starts_with(names) || names.starts_with(other);
        if shown.len() == PATHS_SHOWN || shown.iter().any(is_told) {
            continue;
        }
        shown.push(names);
        writeln!(out, "\n{:+.1}% comes through:", path.change_percent)?;
        let (callers, names) = names.split_at(names.len().saturating_sub(PATH_FRAMES));
        if !callers.is_empty() {
            writeln!(out, "  ({} more)", callers.len())?;
        }
        names.iter().try_for_each(|name| writeln!(out, "  {}", printable(&brief(name))))?;
    }
    Ok(())
}

fn write_verdict(comparison: &Comparison, out: &mut dyn Write) -> io::Result<()> {
    let Some(limit) = comparison.fail_above_percent else { return Ok(()) };
    if let Some((name, Growth { estimate, .. })) = growths(comparison).find(|(_, it)| it.regressed)
    {
        let (name, change) = (printable(name), estimate.change_percent);
        let interval = interval(estimate);
        return writeln!(
            out,
            "\nFailed: {name} grew by {change:.1}% ({interval}), above {limit}%."
        );
    }
    writeln!(out, "\nPassed: nothing grew by more than {limit}% with 95% confidence.")?;
    let intervals = growths(comparison).filter_map(|(_, growth)| growth.estimate.interval_percent);
    let highest = intervals.map(|[_, high]| high).fold(0.0, f64::max);
    if highest > limit {
        writeln!(
            out,
            "The noise could hide growth of up to {highest:.1}%; more runs would narrow that."
        )?;
    }
    Ok(())
}
