//! What `rootward report` shows: top functions, groups by label, callers and callees.

use std::cmp::Reverse;
use std::io::{self, Write};

use anyhow::{Result, ensure};
use serde::Serialize;

use super::builds::{Build, Builds};
use super::chart::{Axis, Chart, ChartBuilder, Detail};
use super::groups::{GroupList, Grouping};
use super::lookup::find_function;
use super::loss::{describe_loss, warnings};
use super::short_name::short_name;
use super::top::{FunctionCost, Order, ranked};
use super::waits::Waits;
use crate::profile::contract::sample_type::OFF_CPU;
use crate::profile::contract::stack;
use crate::profile::ops::{
    Cost, Frames, Loss, Neighbour, Outcome, StackFilter, check_labels_exist, costs_by_group,
};
use crate::profile::{Profile, label};
use crate::text::{cost_cells, percent, printable, quantity, write_left_out, write_table};

#[derive(clap::Args, Default)]
pub struct Query {
    /// The sample type to show, such as cpu, off_cpu or alloc_space
    #[arg(long = "type", value_name = "NAME")]
    sample_type: Option<String>,
    /// The order of the functions
    #[arg(long, value_enum, default_value_t)]
    sort: Order,
    #[command(flatten)]
    stacks: StackFilter,
    /// List what calls this function
    #[arg(long, value_name = "FUNCTION")]
    callers: Option<String>,
    /// List what this function calls
    #[arg(long, value_name = "FUNCTION")]
    callees: Option<String>,
}

impl Query {
    pub fn new(sample_type: Option<String>, stacks: StackFilter) -> Self {
        Self { sample_type, stacks, ..Self::default() }
    }

    /// For the same sample type and stacks.
    pub fn chart(&self, axis: Axis, detail: Detail) -> ChartBuilder<'_> {
        ChartBuilder::new(self.sample_type.clone(), &self.stacks, axis, detail)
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
    /// What is left after `--focus` and `--ignore`, without lost samples that they cannot judge.
    selected: i64,
    truncated: i64,
    repaired: i64,
    #[serde(flatten)]
    loss: Loss,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    warnings: Vec<String>,
    functions: Vec<FunctionCost>,
    #[serde(skip_serializing_if = "Option::is_none")]
    by: Option<GroupList<GroupCosts>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    callers: Option<Calls>,
    #[serde(skip_serializing_if = "Option::is_none")]
    callees: Option<Calls>,
    #[serde(skip_serializing_if = "Option::is_none")]
    waits: Option<Waits>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeline: Option<Chart>,
    #[serde(skip)]
    functions_left_out: usize,
    /// Of waits that hold work up, where the user may not know that there are any.
    #[serde(skip)]
    unseen_waits: Option<i64>,
}

#[derive(Serialize)]
struct GroupCosts {
    total: i64,
    #[serde(flatten)]
    build: Option<Build>,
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

impl Summary {
    /// Every list outside the groups is cut to `limit` rows.
    pub fn new(
        profile: &Profile,
        query: &Query,
        limit: usize,
        grouping: &Grouping,
        builds: &Builds,
    ) -> Result<Self> {
        let profile = &*profile.for_report(query.sample_type.as_deref())?;
        let column = profile.choose_column(query.sample_type.as_deref())?;
        let frames = Frames::new(profile);
        if let Some(pattern) = &query.stacks.focus {
            let has_match =
                frames.stacks_with(profile, |name| pattern.is_match(name)).contains(&true);
            ensure!(has_match, "no function matches --focus {pattern}");
        }
        let outcomes = query.stacks.outcomes(profile, &frames);
        let is_kept: Vec<_> = outcomes.iter().map(|&outcome| outcome != Outcome::Dropped).collect();
        let mut weights = profile.stack_weights(column);
        let selected =
            weights.iter().zip(outcomes).filter(|(_, outcome)| *outcome == Outcome::Kept);
        let selected = selected.fold(0, |sum, (weight, _)| weight.saturating_add(sum));
        weights.iter_mut().zip(&is_kept).for_each(|(weight, &kept)| *weight *= i64::from(kept));
        let costs = frames.keys.costs(profile, &weights);
        let by_ending = profile.groups(&[label::STACK], column, &is_kept);
        let ending =
            |value| by_ending.iter().find(|it| it.values == [value]).map_or(0, |it| it.total);
        let selection = Selection { profile, column, frames, is_kept, weights, costs, limit };

        let calls = |asked: &Option<String>, side| {
            asked.as_deref().map(|asked| selection.calls(asked, side)).transpose()
        };
        let costs = (0..).zip(selection.costs.iter().copied());
        let mut functions = ranked(&selection.frames, costs, query.sort);
        let functions_left_out = functions.len().saturating_sub(limit);
        functions.truncate(limit);
        let (sample_type, unit) = profile.type_of(column);
        let is_of_waits = profile.type_of(column) == OFF_CPU;
        let waits =
            || Waits::new(profile, &selection.frames, &selection.is_kept, grouping.max_rows);
        let may_overlook_waits =
            !is_of_waits && query.sample_type.is_none() && query.stacks.is_empty();
        Ok(Self {
            sample_type: sample_type.into(),
            unit: unit.into(),
            duration_nanos: profile.duration_nanos,
            total: profile.whole(column),
            selected,
            truncated: ending(stack::TRUNCATED),
            repaired: ending(stack::REPAIRED),
            loss: profile.loss(column),
            warnings: warnings(profile),
            functions,
            functions_left_out,
            waits: is_of_waits.then(waits).flatten(),
            timeline: None,
            unseen_waits: may_overlook_waits.then(|| profile.time_holding_up()).flatten(),
            by: selection.groups(grouping, builds, query.sort)?,
            callers: calls(&query.callers, Neighbour::Caller)?,
            callees: calls(&query.callees, Neighbour::Callee)?,
        })
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        write!(out, "{}: {}", printable(&self.sample_type), self.quantity(self.total))?;
        if self.duration_nanos > 0 {
            write!(out, " in {}", quantity(self.duration_nanos as f64, "nanoseconds"))?;
        }
        let idle = self.waits.as_ref().map_or(0, |waits| waits.idle);
        for (cost, is_shown, what) in [
            (self.selected, self.selected != self.total, "shown"),
            (idle, idle != 0, "waiting for work"),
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
        self.warnings.iter().try_for_each(|it| writeln!(out, "Warning: {}.", printable(it)))?;
        if let Some(chart) = self.timeline.as_ref().filter(|chart| chart.is_detailed()) {
            return chart.write(out);
        }
        if let Some(groups) = &self.by {
            groups.write(out, |GroupCosts { total, build, functions }, out| {
                writeln!(out, "{}", self.with_share(*total))?;
                build.iter().try_for_each(|build| writeln!(out, "{build}"))?;
                self.write_functions(functions, out)
            })?;
        }
        for (calls, title) in [(&self.callers, "Callers"), (&self.callees, "Callees")] {
            let Some(Calls { of, functions, left_out }) = calls else { continue };
            let (own, total) = (self.with_share(of.own), self.with_share(of.total));
            writeln!(out, "\n{title} of {}: self {own}, total {total}", printable(&of.name))?;
            let row = |Call { name, total }: &Call| {
                vec![self.quantity(*total), percent(*total, of.total), short_name(name).into()]
            };
            write_table(&["total", "of it", "function"], functions.iter().map(row), out)?;
            write_left_out(*left_out, out)?;
        }
        if self.by.is_none() && self.callers.is_none() && self.callees.is_none() {
            self.waits.iter().try_for_each(|waits| waits.write(out))?;
            writeln!(out, "{}", if self.waits.is_some() { "\nAll waits:" } else { "" })?;
            self.write_functions(&self.functions, out)?;
            write_left_out(self.functions_left_out, out)?;
            self.timeline.iter().try_for_each(|chart| chart.write(out))?;
            if let Some(nanos) = self.unseen_waits.filter(|&nanos| nanos > 0) {
                let time = quantity(nanos as f64, OFF_CPU.1);
                writeln!(out, "\nWaits held work up for {time}; --type off_cpu shows them.")?;
            }
        }
        Ok(())
    }

    fn write_functions(&self, functions: &[FunctionCost], out: &mut dyn Write) -> io::Result<()> {
        let cells = |cost| cost_cells(cost, self.total, &self.unit);
        let row = |function: &FunctionCost| {
            [&cells(function.own)[..], &cells(function.total), &[short_name(&function.name).into()]]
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

    fn groups(
        &self,
        grouping: &Grouping,
        builds: &Builds,
        order: Order,
    ) -> Result<Option<GroupList<GroupCosts>>> {
        let (Self { profile, frames, .. }, keys) = (self, &grouping.keys);
        if keys.is_empty() {
            return Ok(None);
        }
        check_labels_exist(keys, &[profile])?;
        let mut groups = profile.groups(keys, self.column, &self.is_kept);
        groups.sort_by_key(|group| Reverse(group.total.unsigned_abs()));
        let build_id = keys.iter().position(|key| key == label::BUILD_ID);
        let listed = costs_by_group(profile, frames, &groups).map(|(group, costs)| {
            let mut functions = ranked(frames, costs.into_iter(), order);
            functions.truncate(grouping.max_rows);
            let build = build_id.and_then(|at| builds.get(&group.values[at]));
            (group.values.clone(), GroupCosts { total: group.total, build, functions })
        });
        Ok(Some(GroupList::new(grouping, groups.len(), listed)))
    }
}
