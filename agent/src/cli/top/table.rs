//! What `top` lists of a profile.

use std::cmp::Reverse;

use crate::profile::ops::{Cost, Frames, Neighbour};
use crate::profile::{Id, LabelsId, Profile, Sample, label};
use crate::report::short_name;
use crate::text::{cost_cells, write_table};

#[derive(Clone, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum List {
    #[default]
    Functions,
    Processes,
    Threads,
    #[value(skip)]
    Callers(String),
}

/// All that decides which rows there are.
#[derive(Clone, Default)]
pub struct View {
    pub list: List,
    /// Only the samples of this row of processes or threads.
    pub within: Option<(List, String)>,
    /// Only rows that hold this text, in any letter case.
    pub filter: String,
    pub sorts_by_total: bool,
    pub shows_idle: bool,
}

pub struct Row {
    pub name: String,
    cost: Cost,
}

pub struct Table {
    pub rows: Vec<Row>,
    /// The cost of the samples in view, and of the waits for work that are not.
    pub total: i64,
    pub hidden: i64,
    /// What shares are shares of.
    whole: i64,
    unit: String,
    list: List,
}

fn owner(profile: &Profile, labels: LabelsId, list: &List) -> String {
    let text = |key| profile.label_values(labels, key).next().unwrap_or_default();
    let process = format!("{} {}", text(label::PROCESS), text(label::PID));
    match list {
        List::Threads => format!("{} {} in {process}", text(label::THREAD), text(label::TID)),
        _ => process,
    }
}

impl View {
    fn matches(&self, name: &str) -> bool {
        name.to_lowercase().contains(&self.filter.to_lowercase())
    }

    /// For each set of labels, whether its samples are in view; and whether they are hidden as idle.
    fn scope(&self, profile: &Profile, column: usize) -> Vec<[bool; 2]> {
        let hides_idle = profile.measures_waits(column) && !self.shows_idle;
        let judge = |((id, _), is_idle)| {
            let is_within =
                self.within.as_ref().is_none_or(|(list, name)| owner(profile, id, list) == *name);
            [false, true].map(|hidden| is_within && hidden == (hides_idle && is_idle))
        };
        profile.labels.iter().zip(profile.idle_labels()).map(judge).collect()
    }

    pub fn table(&self, profile: &Profile, column: usize) -> Table {
        let scope = self.scope(profile, column);
        let (mut by_stack, mut by_labels) =
            (vec![0; profile.stacks.len()], vec![0; profile.labels.len()]);
        let mut hidden = 0;
        for (Sample { stack, labels, .. }, value) in profile.column_rows(column) {
            let [shown, idle] = scope[labels.index()].map(|is| value * i64::from(is));
            by_stack[stack.index()] += shown;
            by_labels[labels.index()] += shown;
            hidden += idle;
        }
        let total = by_labels.iter().sum();
        let (mut rows, whole) = match &self.list {
            List::Processes | List::Threads => (self.owners(profile, &by_labels), total),
            _ => self.functions(profile, column, &by_stack),
        };
        rows.retain(|row| row.cost.total != 0 && self.matches(&row.name));
        rows.sort_by_cached_key(|Row { name, cost }| {
            (
                Reverse((if self.sorts_by_total { cost.total } else { cost.own }, cost.total)),
                name.clone(),
            )
        });
        Table {
            rows,
            total,
            hidden,
            whole,
            unit: profile.type_of(column).1.into(),
            list: self.list.clone(),
        }
    }

    fn owners(&self, profile: &Profile, by_labels: &[i64]) -> Vec<Row> {
        let mut totals = foldhash::HashMap::<_, i64>::default();
        for ((id, _), cost) in profile.labels.iter().zip(by_labels) {
            *totals.entry(owner(profile, id, &self.list)).or_default() += cost;
        }
        totals.into_iter().map(|(name, total)| Row { name, cost: Cost { own: 0, total } }).collect()
    }

    fn functions(&self, profile: &Profile, column: usize, by_stack: &[i64]) -> (Vec<Row>, i64) {
        let frames = Frames::new(profile);
        let mut costs = frames.keys.accumulator();
        for ((id, stack), &weight) in
            profile.stacks.iter().zip(by_stack).filter(|(_, it)| **it != 0)
        {
            let stack = if profile.measures_waits(column) { profile.user_stack(id) } else { stack };
            costs.add(frames.keys.along(stack), weight);
        }
        let (mut costs, mut whole) = (costs.into_costs(), by_stack.iter().sum());
        if let List::Callers(function) = &self.list {
            let Some(id) = frames.id(function) else { return (Vec::new(), 0) };
            whole = costs[id as usize].total;
            costs = frames.neighbours(profile, by_stack, id, Neighbour::Caller);
            costs.iter_mut().for_each(|cost| cost.own = 0);
        }
        (
            frames.names().zip(costs).map(|(name, cost)| Row { name: name.into(), cost }).collect(),
            whole,
        )
    }

    /// The samples that the rows are made of.
    pub fn select(&self, profile: &Profile, column: usize) -> Profile {
        let (scope, frames) = (self.scope(profile, column), Frames::new(profile));
        let matching = frames.stacks_with(profile, |name| self.matches(name));
        let is_shown = |&row: &usize| {
            let Sample { stack, labels, .. } = profile.samples[row];
            let names = || frames.keys.along(&profile.stacks[stack]).map(|id| frames.name(id));
            scope[labels.index()][0]
                && match &self.list {
                    List::Functions => self.filter.is_empty() || matching[stack.index()],
                    List::Callers(function) => names()
                        .zip(names().skip(1))
                        .any(|(callee, caller)| callee == function && self.matches(caller)),
                    list => self.matches(&owner(profile, labels, list)),
                }
        };
        let mut shown = profile.select((0..profile.samples.len()).filter(is_shown));
        shown.default_sample_type = shown.sample_types[column].name;
        shown
    }
}

impl Table {
    /// A heading, and then these rows.
    pub fn lines(&self, first: usize, count: usize) -> Vec<String> {
        let heading: &[_] = match self.list {
            List::Functions => &["self", "%", "total", "%", "function"],
            List::Callers(_) => &["total", "of it", "caller"],
            List::Processes => &["total", "%", "process"],
            List::Threads => &["total", "%", "thread"],
        };
        let cells = |Row { name, cost }: &Row| {
            let costs = [cost.own, cost.total].map(|cost| cost_cells(cost, self.whole, &self.unit));
            // Columns that kept to their figures would jump about at every refresh.
            let costs =
                costs.as_flattened()[5 - heading.len()..].iter().map(|cell| format!("{cell:>7}"));
            costs.chain([short_name(name).into_owned()]).collect()
        };
        let mut text = Vec::new();
        write_table(heading, self.rows.iter().skip(first).take(count).map(cells), &mut text)
            .expect("memory takes every write");
        String::from_utf8_lossy(&text).lines().map(str::to_owned).collect()
    }
}
