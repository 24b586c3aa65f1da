//! The table and the verdict of `rootward diff`.

use std::io::{self, Write};

use serde::Serialize;

use super::groups::{GroupList, Grouping};
use super::loss::{describe_gaps, describe_lost};
use super::short_name::short_name;
use crate::profile::ops::compare::{
    Change, Comparison, Estimate, GroupChange, Growth, MOST_RUNS_PROPOSED, Scale, Size, Verdict,
};
use crate::text::{counted, printable, quantity, write_left_out, write_table};

/// Of a longer path, the outermost callers are left out.
const PATH_FRAMES: usize = 12;
/// Of growth, and as many of gains.
const PATHS_SHOWN: usize = 3;

#[derive(Serialize)]
pub struct ComparisonReport {
    #[serde(flatten)]
    comparison: Comparison,
    #[serde(skip_serializing_if = "Option::is_none")]
    by: Option<GroupList<GroupChanges>>,
    #[serde(skip)]
    rows: usize,
}

#[derive(Serialize)]
struct GroupChanges {
    total: Estimate,
    functions: Vec<Change>,
}

impl ComparisonReport {
    pub fn new(mut comparison: Comparison, rows: usize, grouping: &Grouping) -> Self {
        let groups = std::mem::take(&mut comparison.groups).into_iter();
        let groups = groups.map(|GroupChange { values, total, mut functions }| {
            functions.truncate(grouping.max_rows);
            (values, GroupChanges { total, functions })
        });
        let by =
            (!grouping.keys.is_empty()).then(|| GroupList::new(grouping, groups.len(), groups));
        Self { comparison, by, rows }
    }

    /// For JSON. The text needs all functions for its verdict.
    pub fn drop_unlisted(&mut self) {
        self.comparison.functions.truncate(self.rows);
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let Comparison { total, functions, .. } = &self.comparison;
        self.write_heading(out)?;
        if let Some(groups) = &self.by {
            groups.write(out, |GroupChanges { total, functions }, out| {
                writeln!(out, "{:+.1}%", total.change_percent)?;
                self.write_changes(
                    &Growth { estimate: *total, regressed: false, path: None },
                    functions,
                    out,
                )
            })?;
        } else {
            writeln!(out)?;
            self.write_changes(total, &functions[..functions.len().min(self.rows)], out)?;
            write_left_out(functions.len().saturating_sub(self.rows), out)?;
        }
        write_paths(&self.comparison, out)?;
        write_verdict(&self.comparison, out)
    }

    fn is_in_cores(&self) -> bool {
        self.comparison.scale == Scale::Time && self.comparison.unit == "nanoseconds"
    }

    fn write_heading(&self, out: &mut dyn Write) -> io::Result<()> {
        let Comparison { sample_type, unit, scale, base, new, total, .. } = &self.comparison;
        let how = match scale {
            Scale::Run => "per run",
            Scale::Time if self.is_in_cores() && sample_type == "cpu" => "in cores used",
            Scale::Time if self.is_in_cores() => "in seconds per second",
            Scale::Time => "per second",
            Scale::Share => "in shares of each side",
        };
        let size = |size: &Size| match scale {
            Scale::Time => {
                let seconds = quantity(size.seconds, "seconds");
                format!("{seconds} in {}", counted(size.files.into(), "file"))
            }
            _ => counted(size.runs, "run"),
        };
        writeln!(
            out,
            "{} {how}. Base: {}. New: {}.",
            printable(sample_type),
            size(base),
            size(new)
        )?;
        let noise = match (total.estimate.interval_percent, base.files + new.files) {
            (None, _) => "One file a side gives no interval.",
            (_, 2) => {
                "Intervals cover sampling only; a folder of runs adds the noise between them."
            }
            _ => "Intervals cover sampling and the noise between files.",
        };
        writeln!(out, "Changes are in percent of the base's whole cost.\n{noise}")?;
        for (title, side) in
            [("Base", base), ("New", new)].into_iter().filter(|it| it.1.lacks_data())
        {
            let lost = describe_lost(side.lost, side.cost, unit);
            let phrases: Vec<_> = lost.into_iter().chain(describe_gaps(&side.gaps)).collect();
            writeln!(out, "{title}: {}. That may have been in any function.", phrases.join("; "))?;
        }
        Ok(())
    }

    fn write_changes(
        &self,
        total: &Growth,
        functions: &[Change],
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let cost = |cost: f64| match self.comparison.scale {
            Scale::Share => format!("{:.1}%", 100.0 * cost),
            _ if self.is_in_cores() => quantity(cost / 1e9, "cores"),
            _ => quantity(cost, &self.comparison.unit),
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
                short_name(name).into(),
            ]
        };
        let listed = functions
            .iter()
            .map(|each| row(&each.name, &each.total, format!("{:+.1}%", each.own.change_percent)));
        let header = ["base", "new", "change", "95% interval", "self", "function"];
        write_table(
            &header,
            std::iter::once(row("(total)", total, String::new())).chain(listed),
            out,
        )
    }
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
    for is_growth in [true, false] {
        let mut shown: Vec<&[String]> = Vec::new();
        let telling = growths(comparison)
            .filter(|(_, growth)| !is_growth || growth.regressed == comparison.regressed)
            .filter(|(_, growth)| (growth.estimate.sure_change() > 0.0) == is_growth);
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
            names
                .iter()
                .try_for_each(|name| writeln!(out, "  {}", printable(&short_name(name))))?;
        }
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
    if comparison.verdict == Some(Verdict::Passed) {
        return writeln!(out, "\nPassed: nothing grew by more than {limit}%, with 95% confidence.");
    }
    let highs =
        growths(comparison).filter_map(|(name, it)| Some((name, it.estimate.interval_percent?[1])));
    let highs = highs.chain([("a function that was not seen", comparison.unseen_percent)]);
    let (name, high) = highs.fold(("", f64::MIN), |most, it| if it.1 > most.1 { it } else { most });
    let amount = if high.is_finite() { format!("up to {high:.1}%") } else { "any amount".into() };
    writeln!(
        out,
        "\nInconclusive: {} may have grown by {amount}, and the limit is {limit}%.",
        printable(name)
    )?;
    let runs = if comparison.scale == Scale::Time { "files" } else { "runs" };
    match comparison.runs_needed {
        Some(count) => writeln!(out, "About {count} {runs} a side, like these, would decide."),
        None if comparison.base.lacks_data() || comparison.new.lacks_data() => {
            writeln!(out, "Only {runs} with fewer lost samples and gaps can decide.")
        }
        None => writeln!(out, "It would take over {MOST_RUNS_PROPOSED} {runs} a side to decide."),
    }
}
