//! The chart of a history: each service's or process's cost over time. `data.d.ts` of the page has
//! the same types. Times are seconds since the epoch.

use anyhow::{Result, ensure};
use foldhash::fast::RandomState;
use indexmap::IndexSet;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::limits::reports::{CHART_COLUMNS, CHART_SERIES};
use crate::profile::contract::sample_type::{CPU, OFF_CPU, SCHED_DELAY, WALL};
use crate::profile::label;
use crate::service::{TotalType, WindowTotals};
use crate::text::printable;

#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
#[serde(try_from = "String")]
pub struct Span(pub f64, pub f64);

impl TryFrom<String> for Span {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let (from, to) = text.split_once("..").unwrap_or_default();
        let span = from.parse().ok().zip(to.parse().ok()).map(|(from, to)| Self(from, to));
        span.filter(|Self(from, to)| from < to && (to - from).is_finite())
            .ok_or("expected FROM..TO, in seconds since 1970")
    }
}

#[derive(Deserialize)]
pub struct ChartQuery {
    by: String,
    columns: usize,
    r#type: Option<String>,
    pub span: Option<Span>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Chart {
    windows: usize,
    windows_read: usize,
    whole: Span,
    span: Span,
    r#type: String,
    unit: String,
    is_gauge: bool,
    series: Vec<Series>,
    peaks: Vec<Option<f32>>,
}

#[derive(Serialize)]
struct Series {
    name: Option<String>,
    values: Vec<f32>,
}

/// The totals of the windows that have been read.
#[derive(Default)]
pub struct ChartIndex {
    /// Oldest first.
    windows: Vec<(Timestamp, Option<Window>)>,
    types: IndexSet<TotalType, RandomState>,
    /// Of services and processes.
    names: IndexSet<String, RandomState>,
}

struct Window {
    seconds: f64,
    /// Places in `ChartIndex::types`.
    types: Vec<usize>,
    /// Each process's service and own name, as places in `ChartIndex::names`.
    names: Vec<[u32; 2]>,
    /// For each process in turn, one per type.
    values: Vec<f32>,
}

impl ChartIndex {
    /// Takes the windows that there are now, oldest first, and keeps what it knows of them.
    pub fn list(&mut self, starts: impl Iterator<Item = Timestamp>) {
        let mut known: foldhash::HashMap<_, _> = self.windows.drain(..).collect();
        self.windows.extend(starts.map(|start| (start, known.remove(&start).flatten())));
    }

    /// In the order in which to read them: those in `span` first, starting with the latest, and
    /// always spread evenly, so that any number of them gives a chart of the whole.
    pub fn unread(&self, span: Option<Span>) -> Vec<usize> {
        let is_outside =
            |time| span.is_some_and(|Span(from, to)| !(from..to).contains(&seconds(time)));
        let count = self.windows.len();
        let mut unread: Vec<_> = (0..count).filter(|&at| self.windows[at].1.is_none()).collect();
        unread.sort_by_cached_key(|&at| {
            let age = count - 1 - at;
            (age > 0 && is_outside(self.windows[at].0), age.reverse_bits())
        });
        unread
    }

    pub fn add(&mut self, at: usize, totals: WindowTotals) {
        let types: Vec<_> =
            totals.types.into_iter().map(|it| self.types.insert_full(it).0).collect();
        let (mut names, mut values) = (Vec::new(), Vec::new());
        for process in totals.processes.into_iter().filter(|it| it.values.len() == types.len()) {
            names.push(
                [process.service, process.process]
                    .map(|name| self.names.insert_full(name).0 as u32),
            );
            values.extend(process.values.iter().map(|&value| value as f32));
        }
        let seconds = totals.duration_nanos as f64 / 1e9;
        self.windows[at].1 = Some(Window { seconds, types, names, values });
    }

    /// Each window's time and totals. One that is unread borrows those of the next that is read.
    fn estimates(&self) -> impl Iterator<Item = (Span, &Window)> {
        let windows = self.windows.iter().rev().scan(None, |later, (start, window)| {
            *later = window.as_ref().or(*later);
            Some(later.map(|it: &Window| (Span(seconds(*start), seconds(*start) + it.seconds), it)))
        });
        windows.flatten().filter(|(_, window)| window.seconds > 0.0)
    }

    pub fn chart(
        &self,
        query: &ChartQuery,
        default_type: Option<&str>,
        (since, until): (Option<Timestamp>, Option<Timestamp>),
    ) -> Result<Chart> {
        let columns = query.columns;
        ensure!((1..=CHART_COLUMNS).contains(&columns), "a chart has 1 to {CHART_COLUMNS} columns");
        let mut chart = Chart {
            windows: self.windows.len(),
            windows_read: self.windows.iter().filter(|(_, window)| window.is_some()).count(),
            ..Chart::default()
        };
        let Some((Span(_, end), latest)) = self.estimates().next() else { return Ok(chart) };
        let start = seconds(self.windows[0].0.max(since.unwrap_or(Timestamp::MIN)));
        let end = end.min(seconds(until.unwrap_or(Timestamp::MAX)));
        if start >= end {
            return Ok(chart);
        }
        chart.whole = Span(start, end);
        chart.span = query.span.unwrap_or(chart.whole);
        let is_charted =
            self.choose_types(query.r#type.as_deref().or(default_type), latest, &mut chart);
        let by = usize::from(query.by == label::PROCESS);
        // Each process's name and cost per second. A gauge is not added up over time.
        let rates = |window: &Window, visit: &mut dyn FnMut(usize, f64)| {
            let seconds = if chart.is_gauge { 1.0 } else { window.seconds };
            for column in (0..window.types.len()).filter(|&at| is_charted[window.types[at]]) {
                let values = window.values.iter().skip(column).step_by(window.types.len());
                for (names, &value) in window.names.iter().zip(values) {
                    visit(names[by] as usize, f64::from(value) / seconds);
                }
            }
        };
        let Span(from, to) = chart.span;
        let in_span = || self.estimates().filter(|(time, _)| time.1 > from && time.0 < to);

        let mut totals = vec![0.0; self.names.len()];
        in_span()
            .for_each(|(_, it)| rates(it, &mut |name, rate| totals[name] += rate * it.seconds));
        let is_named = |&name: &usize| totals[name] > 0.0 && !self.names[name].is_empty();
        let mut costliest: Vec<_> = (0..totals.len()).filter(is_named).collect();
        costliest.sort_by(|&a, &b| totals[b].total_cmp(&totals[a]));
        costliest.truncate(CHART_SERIES);
        let mut series_of = vec![costliest.len(); totals.len()];
        costliest.iter().enumerate().for_each(|(series, &name)| series_of[name] = series);

        let mut sums = vec![ChartColumn::default(); columns];
        for (time, window) in in_span() {
            let mut by_series = [0.0; CHART_SERIES + 1];
            rates(window, &mut |name, rate| by_series[series_of[name]] += rate);
            let [left, right] =
                [time.0, time.1].map(|it| (it - from) / (to - from) * columns as f64);
            for (at, sum) in
                sums.iter_mut().enumerate().take(right.ceil() as usize).skip(left as usize)
            {
                sum.add(by_series, right.min(at as f64 + 1.0) - left.max(at as f64));
            }
        }
        let names = costliest.iter().map(|&name| Some(printable(&self.names[name]).into_owned()));
        let series = names.chain([None]).enumerate().map(|(series, name)| Series {
            name,
            values: sums.iter().map(|sum| sum.mean(series)).collect(),
        });
        chart.series = series.filter(|it| it.values.iter().any(|&value| value > 0.0)).collect();
        chart.peaks =
            sums.iter().map(|sum| (sum.covered > 0.0).then_some(sum.peak as f32)).collect();
        Ok(chart)
    }

    /// Names the type in `chart`, and says for each of ours whether it counts towards that.
    fn choose_types(&self, asked: Option<&str>, latest: &Window, chart: &mut Chart) -> Vec<bool> {
        let is_asked = |name: &str| asked.is_some_and(|asked| asked.eq_ignore_ascii_case(name));
        if is_asked(WALL.0) {
            (chart.r#type, chart.unit) = (WALL.0.into(), WALL.1.into());
            let parts = [CPU, OFF_CPU, SCHED_DELAY];
            return self.types.iter().map(|it| parts.contains(&(&*it.name, &*it.unit))).collect();
        }
        let default = latest.types.iter().map(|&at| &self.types[at]).find(|it| it.is_default);
        let chosen = self
            .types
            .iter()
            .find(|it| is_asked(&it.name))
            .or(default)
            .cloned()
            .unwrap_or_default();
        (chart.r#type, chart.unit) =
            (printable(&chosen.name).into(), printable(&chosen.unit).into());
        chart.is_gauge = chosen.is_gauge;
        self.types.iter().map(|it| it.name == chosen.name).collect()
    }
}

#[derive(Clone, Default)]
struct ChartColumn {
    /// Each series' rates, weighted by how much of the column their windows cover.
    sums: [f64; CHART_SERIES + 1],
    covered: f64,
    peak: f64,
}

impl ChartColumn {
    fn add(&mut self, rates: [f64; CHART_SERIES + 1], share: f64) {
        self.sums.iter_mut().zip(rates).for_each(|(sum, rate)| *sum += rate * share);
        self.covered += share;
        self.peak = self.peak.max(rates.iter().sum());
    }

    fn mean(&self, series: usize) -> f32 {
        if self.covered > 0.0 { (self.sums[series] / self.covered) as f32 } else { 0.0 }
    }
}

fn seconds(time: Timestamp) -> f64 {
    time.as_millisecond() as f64 / 1e3
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::service::ProcessTotals;

    /// Windows of 10 s, in each of which `web` has one value of a sum and of a gauge.
    fn index(windows: &[(i64, i64)], most_read: usize) -> ChartIndex {
        let mut index = ChartIndex::default();
        index.list(windows.iter().map(|it| Timestamp::from_second(it.0).unwrap()));
        for at in index.unread(None).into_iter().take(most_read) {
            let types = [("cpu", false), ("resident", true)].map(|(name, is_gauge)| TotalType {
                name: name.into(),
                is_gauge,
                is_default: !is_gauge,
                ..TotalType::default()
            });
            let values = vec![windows[at].1; 2];
            let processes =
                vec![ProcessTotals { service: "shop".into(), process: "web".into(), values }];
            index.add(
                at,
                WindowTotals { duration_nanos: 10_000_000_000, types: types.into(), processes },
            );
        }
        index
    }

    fn chart(index: &ChartIndex, sample_type: Option<&str>, columns: usize) -> Chart {
        let query = ChartQuery { by: "process".into(), columns, r#type: None, span: None };
        index.chart(&query, sample_type, (None, None)).unwrap()
    }

    #[test]
    fn sums_are_per_second_gauges_are_means_and_a_gap_is_no_zero() {
        let index = index(&[(0, 10), (10, 30), (40, 50), (50, 50)], 4);
        let [cpu, resident] = [None, Some("Resident")].map(|name| chart(&index, name, 3));
        assert_eq!(cpu.series[0].name.as_deref(), Some("web"));
        assert_eq!(cpu.series[0].values, [2.0, 0.0, 5.0]);
        assert_eq!(cpu.peaks, [Some(3.0), None, Some(5.0)]);
        assert_eq!(resident.series[0].values, [20.0, 0.0, 50.0]);
    }

    #[test]
    fn a_few_windows_give_an_estimate_of_all() {
        let windows: Vec<_> = (0..64).map(|at| (10 * at, 10 * (1 + at / 16))).collect();
        let chart = chart(&index(&windows, 4), None, 4);
        assert_eq!((chart.windows_read, chart.windows), (4, 64));
        assert_eq!(chart.series[0].values, [1.0, 2.0, 3.0, 4.0]);
    }
}
