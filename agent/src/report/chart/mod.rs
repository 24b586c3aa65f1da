//! Cost over time, as text.

mod buckets;
mod builder;

use std::io::{self, Write};

use jiff::tz::TimeZone;
use serde::Serialize;

pub use self::builder::{ChartBuilder, Detail};
use super::short_name::short_name;
use crate::profile::ops::timestamp;
use crate::text::{percent, quantity, write_table};

const BAR_WIDTH: usize = 30;

/// How times are written: so that they can be given back, to `--range` or to `--since` and `--until`.
#[derive(Clone, Copy)]
pub enum Axis {
    /// The profile began this many nanoseconds before what is left of it.
    FromStart(i64),
    Clock,
}

#[derive(Serialize)]
pub struct Chart {
    step_nanos: i64,
    /// Whether waits for work are left out.
    without_idle: bool,
    steps: Vec<Step>,
    #[serde(skip)]
    unit: String,
    /// The time from which `--range` counts.
    #[serde(skip)]
    origin: Option<i64>,
    #[serde(skip)]
    detail: Detail,
}

#[derive(Serialize)]
struct Step {
    from_nanos: i64,
    /// None if nothing was recorded.
    total: Option<i64>,
    /// The costliest function or group.
    #[serde(skip_serializing_if = "Option::is_none")]
    most: Option<Share>,
}

#[derive(Serialize)]
struct Share {
    name: String,
    total: i64,
}

impl Chart {
    pub fn is_detailed(&self) -> bool {
        !matches!(self.detail, Detail::None)
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let Some(peak) = self.steps.iter().rev().max_by_key(|step| step.total) else {
            return Ok(());
        };
        let height = |total: i64, levels: usize| {
            let share = total.max(0) as f64 / peak.total.unwrap_or(0).max(1) as f64;
            (share * levels as f64).ceil() as usize
        };
        let subject = if self.without_idle { "Waits that hold work up, over" } else { "Over" };
        let step = quantity(self.step_nanos as f64, "nanoseconds");
        let step = if self.step_nanos < 60_000_000_000 { step } else { span(self.step_nanos) };
        writeln!(out, "\n{subject} time, in steps of {step}:")?;
        let title = match &self.detail {
            Detail::Functions => "most in".to_owned(),
            Detail::Labels(keys) => format!("most by {}", keys.join(", ")),
            Detail::None => {
                let levels: Vec<_> = "_▁▂▃▄▅▆▇█".chars().collect();
                let mark = |step: &Step| step.total.map_or(' ', |total| levels[height(total, 8)]);
                writeln!(out, "{}", String::from_iter(self.steps.iter().map(mark)))?;
                let most = quantity(peak.total.unwrap_or(0) as f64, &self.unit);
                return writeln!(out, "The most is {most}, at {}", self.flags(peak.from_nanos));
            }
        };
        let row = |Step { from_nanos, total, most }: &Step| {
            let most = most.as_ref().zip(*total).map_or(String::new(), |(most, total)| {
                format!("{} ({})", short_name(&most.name), percent(most.total, total))
            });
            let bar = total.map_or("not recorded".into(), |it| "█".repeat(height(it, BAR_WIDTH)));
            let total = total.map_or(String::new(), |total| quantity(total as f64, &self.unit));
            vec![self.time(*from_nanos), total, format!("{bar:BAR_WIDTH$}  {most}")]
        };
        let title = format!("{:BAR_WIDTH$}  {title}", "");
        write_table(&["from", "cost", &title], self.steps.iter().map(row), out)
    }

    /// Those that select the step.
    fn flags(&self, from: i64) -> String {
        let [from, to] = [from, from.saturating_add(self.step_nanos)].map(|time| self.time(time));
        match self.origin {
            Some(_) => format!("--range {from}..{to}"),
            None => format!("--since '{from}' --until '{to}'"),
        }
    }

    fn time(&self, time: i64) -> String {
        let decimals = 9usize.saturating_sub(self.step_nanos.ilog10() as usize);
        match self.origin {
            Some(origin) => format!("{:.decimals$}s", time.saturating_sub(origin) as f64 / 1e9),
            None => {
                let local = TimeZone::system().to_datetime(timestamp(time));
                format!("{local:.decimals$}").replace('T', " ")
            }
        }
    }
}

fn span(nanos: i64) -> String {
    humantime::format_duration(std::time::Duration::from_nanos(nanos as u64)).to_string()
}
