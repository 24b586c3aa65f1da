//! What `rootward report` shows: top functions, groups by label, callers and callees.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};

use anyhow::{Result, ensure};
use regex::Regex;
use serde::Serialize;

use super::brief::brief;
use super::lookup::find_function;
use super::loss::describe_loss;
use super::text::{cost_cells, percent, printable, quantity, write_left_out, write_table};
use super::top::{FunctionCost, Order, ranked};
use crate::profile::contract::stack;
use crate::profile::label;
use crate::profile::ops::{Cost, Frames, Loss, Neighbour};
use crate::profile::{Id, Profile, StackId};

#[derive(clap::Args, Default)]
pub struct Query {
    /// The sample type to show, such as cpu, off_cpu or alloc_space
    #[arg(long = "type", value_name = "NAME")]
    sample_type: Option<String>,
    /// The order of the functions
    #[arg(long, value_enum, default_value_t)]
    sort: Order,
    /// Only stacks with a function that matches this regular expression
    #[arg(long, value_name = "REGEX")]
    focus: Option<Regex>,
    /// Leave out stacks with a function that matches this regular expression
    #[arg(long, value_name = "REGEX")]
    ignore: Option<Regex>,
    /// Group by a label, such as process or thread
    #[arg(long, value_name = "LABEL")]
    by: Option<String>,
    /// List what calls this function
    #[arg(long, value_name = "FUNCTION")]
    callers: Option<String>,
    /// List what this function calls
    #[arg(long, value_name = "FUNCTION")]
    callees: Option<String>,
}

impl Query {
    pub fn of_type(sample_type: Option<String>) -> Self {
        Self { sample_type, ..Self::default() }
    }
}

#[derive(Serialize)]
pub struct Summary {
    #[serde(rename = "type")]
    sample_type: String,
    unit: String,
    duration_nanos: i64,
    /// What the shares are shares of.
    total: i64,
    /// What is left after `--focus` and `--ignore`.
    selected: i64,
    truncated: i64,
    repaired: i64,
    #[serde(flatten)]
    loss: Loss,
    functions: Vec<FunctionCost>,
    #[serde(skip_serializing_if = "Option::is_none")]
    by: Option<Grouping>,
    #[serde(skip_serializing_if = "Option::is_none")]
    callers: Option<Calls>,
    #[serde(skip_serializing_if = "Option::is_none")]
    callees: Option<Calls>,
    #[serde(skip)]
    functions_left_out: usize,
}

#[derive(Serialize)]
struct Grouping {
    label: String,
    groups: Vec<Group>,
    #[serde(skip)]
    left_out: usize,
}

#[derive(Serialize)]
struct Group {
    /// Empty for the samples without the label.
    value: String,
    total: i64,
    functions: Vec<FunctionCost>,
}

#[derive(Serialize)]
struct Calls {
    of: FunctionCost,
    functions: Vec<Call>,
    #[serde(skip)]
    left_out: usize,
}

#[derive(Serialize)]
struct Call {
    name: String,
    total: i64,
}

/// In the text, so that many groups fit on a screen.
const FUNCTIONS_PER_GROUP: usize = 5;

impl Summary {
    /// Every list is cut to `limit` rows.
    pub fn new(profile: &Profile, query: &Query, limit: usize) -> Result<Self> {
        let column = profile.choose_column(query.sample_type.as_deref())?;
        let frames = Frames::new(profile);
        let mut is_kept = vec![true; profile.stacks.len()];
        for (pattern, wanted) in [(&query.focus, true), (&query.ignore, false)] {
            let Some(pattern) = pattern else { continue };
            let matching = frames.stacks_with(profile, |name| pattern.is_match(name));
            ensure!(!wanted || matching.contains(&true), "no function matches --focus {pattern}");
            is_kept.iter_mut().zip(matching).for_each(|(kept, has)| *kept &= has == wanted);
        }
        let mut weights = profile.stack_weights(column);
        weights.iter_mut().zip(&is_kept).for_each(|(weight, &kept)| *weight *= i64::from(kept));
        let costs = frames.keys.costs(profile, &weights);
        let selection = Selection { profile, column, frames, is_kept, weights, costs, limit };

        let calls = |asked: &Option<String>, side| {
            asked.as_deref().map(|asked| selection.calls(asked, side)).transpose()
        };
        let by_ending = selection.rows_by(label::STACK);
        let ending = |value| by_ending.get(value).map_or(0, total_of);
        let costs = (0..).zip(selection.costs.iter().copied());
        let mut functions = ranked(&selection.frames, costs, query.sort);
        let functions_left_out = functions.len().saturating_sub(limit);
        functions.truncate(limit);
        let (sample_type, unit) = profile.type_of(column);
        Ok(Self {
            sample_type: sample_type.into(),
            unit: unit.into(),
            duration_nanos: profile.duration_nanos,
            total: profile.whole(column),
            selected: selection.weights.iter().copied().fold(0, i64::saturating_add),
            truncated: ending(stack::TRUNCATED),
            repaired: ending(stack::REPAIRED),
            loss: profile.loss(column),
            functions,
            functions_left_out,
            by: query.by.as_deref().map(|key| selection.grouping(key, query.sort)).transpose()?,
            callers: calls(&query.callers, Neighbour::Caller)?,
            callees: calls(&query.callees, Neighbour::Callee)?,
        })
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        write!(out, "{}: {}", printable(&self.sample_type), self.quantity(self.total))?;
        if self.duration_nanos > 0 {
            write!(out, " in {}", quantity(self.duration_nanos as f64, "nanoseconds"))?;
        }
        for (cost, is_shown, what) in [
            (self.selected, self.selected != self.total, "shown"),
            (self.truncated, self.truncated != 0, "in truncated stacks"),
            (self.repaired, self.repaired != 0, "in repaired stacks"),
        ] {
            if is_shown {
                write!(out, "; {} {what}", self.with_share(cost))?;
            }
        }
        for phrase in describe_loss(&self.loss, self.total, &self.unit) {
            write!(out, "; {phrase}")?;
        }
        writeln!(out)?;
        if let Some(Grouping { label, groups, left_out }) = &self.by {
            for Group { value, total, functions } in groups {
                let name = if value.is_empty() {
                    format!("no {label}")
                } else {
                    format!("{label}={value}")
                };
                writeln!(out, "\n{}: {}", printable(&name), self.with_share(*total))?;
                self.write_functions(&functions[..functions.len().min(FUNCTIONS_PER_GROUP)], out)?;
            }
            if *left_out > 0 {
                writeln!(out)?;
            }
            write_left_out(*left_out, out)?;
        }
        for (calls, title) in [(&self.callers, "Callers"), (&self.callees, "Callees")] {
            let Some(Calls { of, functions, left_out }) = calls else { continue };
            let (own, total) = (self.with_share(of.own), self.with_share(of.total));
            writeln!(out, "\n{title} of {}: self {own}, total {total}", printable(&of.name))?;
            let row = |Call { name, total }: &Call| {
                vec![self.quantity(*total), percent(*total, of.total), brief(name).into()]
            };
            write_table(&["total", "of it", "function"], functions.iter().map(row), out)?;
            write_left_out(*left_out, out)?;
        }
        if self.by.is_none() && self.callers.is_none() && self.callees.is_none() {
            writeln!(out)?;
            self.write_functions(&self.functions, out)?;
            write_left_out(self.functions_left_out, out)?;
        }
        Ok(())
    }

    fn write_functions(&self, functions: &[FunctionCost], out: &mut dyn Write) -> io::Result<()> {
        let cells = |cost| cost_cells(cost, self.total, &self.unit);
        let row = |function: &FunctionCost| {
            [&cells(function.own)[..], &cells(function.total), &[brief(&function.name).into()]]
                .concat()
        };
        write_table(&["self", "%", "total", "%", "function"], functions.iter().map(row), out)
    }

    fn quantity(&self, cost: i64) -> String {
        quantity(cost as f64, &self.unit)
    }

    fn with_share(&self, cost: i64) -> String {
        format!("{} ({})", self.quantity(cost), percent(cost, self.total))
    }
}

/// The stacks that `--focus` and `--ignore` leave.
struct Selection<'a> {
    profile: &'a Profile,
    column: usize,
    frames: Frames<'a>,
    is_kept: Vec<bool>,
    weights: Vec<i64>,
    costs: Vec<Cost>,
    limit: usize,
}

type Rows = Vec<(StackId, i64)>;

fn total_of(rows: &Rows) -> i64 {
    rows.iter().fold(0, |sum, row| sum.saturating_add(row.1))
}

impl Selection<'_> {
    fn calls(&self, asked: &str, side: Neighbour) -> Result<Calls> {
        let Self { profile, frames, weights, costs, .. } = self;
        let id = find_function(frames, costs, asked)?;
        let totals = frames.neighbours(profile, weights, id, side);
        let totals = (0..).zip(totals).map(|(id, cost)| (id, Cost { own: 0, ..cost }));
        let functions = ranked(frames, totals, Order::Total);
        let left_out = functions.len().saturating_sub(self.limit);
        let functions = functions.into_iter().take(self.limit);
        let Cost { own, total } = costs[id as usize];
        Ok(Calls {
            of: FunctionCost { name: frames.name(id).into(), own, total },
            functions: functions.map(|each| Call { name: each.name, total: each.total }).collect(),
            left_out,
        })
    }

    fn rows_by(&self, key: &str) -> BTreeMap<String, Rows> {
        let profile = self.profile;
        let mut by_labels = vec![Rows::new(); profile.labels.len()];
        for (sample, value) in profile.column_rows(self.column) {
            if value != 0 && self.is_kept[sample.stack.index()] {
                by_labels[sample.labels.index()].push((sample.stack, value));
            }
        }
        let mut by_value = BTreeMap::<_, Rows>::new();
        for ((id, _), rows) in profile.labels.iter().zip(by_labels) {
            if !rows.is_empty() {
                let value = profile.label_values(id, key).collect::<Vec<_>>().join(",");
                by_value.entry(value).or_default().extend(rows);
            }
        }
        by_value
    }

    fn grouping(&self, key: &str, order: Order) -> Result<Grouping> {
        let Self { profile, frames, .. } = self;
        let keys = Vec::from_iter(profile.label_keys());
        let known = if keys.is_empty() { "none".into() } else { keys.join(", ") };
        ensure!(keys.contains(&key), "no label {key:?}: the profile has {}", printable(&known));
        let mut by_value = Vec::from_iter(self.rows_by(key));
        by_value.sort_by_cached_key(|(_, rows)| Reverse(total_of(rows).unsigned_abs()));

        let mut tally = frames.keys.tally();
        let group = |(value, rows): (String, Rows)| {
            let names = |stack| frames.keys.along(&profile.stacks[stack]);
            rows.iter().for_each(|&(stack, weight)| tally.add(names(stack), weight));
            let met = rows.iter().flat_map(|&(stack, _)| names(stack));
            let mut functions = ranked(frames, met.map(|name| (name, tally.take(name))), order);
            functions.truncate(self.limit);
            Group { value, total: total_of(&rows), functions }
        };
        let left_out = by_value.len().saturating_sub(self.limit);
        let groups = by_value.into_iter().take(self.limit).map(group).collect();
        Ok(Grouping { label: key.into(), groups, left_out })
    }
}
