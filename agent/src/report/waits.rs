//! Waits by their stacks, those that hold work up first, each with the threads that ended it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use serde::Serialize;

use super::short_name::short_name;
use crate::profile::contract::sample_type::{OFF_CPU, WAITS};
use crate::profile::ops::{Frames, NameId};
use crate::profile::{Id, LabelsId, Profile, StackId, label};
use crate::text::{counted, percent, printable, quantity};

/// In text, unless all rows are asked for.
const MAX_FRAMES: usize = 10;
const MAX_WAKERS: usize = 2;
const MAX_THREAD_NAMES: usize = 3;

#[derive(Serialize)]
pub struct Waits {
    /// The time that threads waited for work.
    pub idle: i64,
    /// The time of the other waits.
    holding_up: i64,
    stacks: Vec<Wait>,
    #[serde(skip)]
    limit: usize,
}

#[derive(Default, Serialize)]
struct Wait {
    wait: String,
    idle: bool,
    total: i64,
    count: i64,
    longest_nanos: Option<i64>,
    #[serde(flatten)]
    place: Place,
    wakers: Vec<Waker>,
}

#[derive(Default, Serialize)]
struct Waker {
    total: i64,
    #[serde(flatten)]
    place: Place,
}

#[derive(Default, Serialize)]
struct Place {
    threads: BTreeSet<String>,
    /// Leaf first, without the kernel's frames.
    stack: Vec<String>,
}

impl Waits {
    /// Of the stacks that `is_kept` has. None if the profile does not tell its waits apart.
    pub fn new(profile: &Profile, frames: &Frames, is_kept: &[bool], limit: usize) -> Option<Self> {
        let (column, counts) = (profile.column(OFF_CPU.0)?, profile.column(WAITS.0));
        let names = |stack: StackId| Vec::from_iter(frames.keys.along(profile.user_stack(stack)));
        let text = |labels, key| profile.label_values(labels, key).next().unwrap_or_default();
        let is_idle = profile.idle_labels();
        let mut by_stack = BTreeMap::<_, (i64, Vec<usize>)>::new();
        for (row, (sample, values)) in profile.rows().enumerate() {
            let is_told = profile.label(sample.labels, label::IDLE).is_some();
            if values[column] != 0 && is_kept[sample.stack.index()] && is_told {
                let kind = (is_idle[sample.labels.index()], text(sample.labels, label::WAIT));
                let (total, rows) = by_stack.entry((kind, names(sample.stack))).or_default();
                *total = total.saturating_add(values[column]);
                rows.push(row);
            }
        }
        let mut ranked = Vec::from_iter(by_stack);
        ranked.sort_by_key(|(((idle, _), _), (total, _))| (*idle, Reverse(*total)));
        let sum = |is_idle: bool| {
            let alike = ranked.iter().filter(|(((idle, _), _), _)| *idle == is_idle);
            alike.fold(0, |sum, (_, (total, _))| total.saturating_add(sum))
        };
        let (idle, holding_up) = (sum(true), sum(false));

        let value =
            |row: usize, column: usize| profile.values[row * profile.sample_types.len() + column];
        let thread =
            |labels: LabelsId| match [label::PROCESS, label::THREAD].map(|key| text(labels, key)) {
                [process, thread] if process == thread || thread.is_empty() => process.into_owned(),
                [process, thread] => format!("{process}/{thread}"),
            };
        let place = |stack: Vec<NameId>| Place {
            threads: BTreeSet::new(),
            stack: stack.into_iter().map(|id| frames.name(id).into()).collect(),
        };
        let describe = |(((idle, kind), stack), (total, rows)): (
            ((_, std::borrow::Cow<str>), _),
            (_, Vec<_>),
        )| {
            let mut wait =
                Wait { wait: kind.into(), idle, total, place: place(stack), ..Wait::default() };
            let mut wakers = BTreeMap::<_, Waker>::new();
            for row in rows {
                let sample = profile.samples[row];
                wait.count =
                    wait.count.saturating_add(counts.map_or(0, |counts| value(row, counts)));
                wait.place.threads.insert(thread(sample.labels));
                // Others stand for several waits.
                let single =
                    profile.times.of_row(column, row).iter().filter(|it| it.amount == it.length);
                wait.longest_nanos = wait.longest_nanos.max(single.map(|it| it.length).max());
                let Some(by) = sample.waker else { continue };
                let new = |stack: &Vec<_>| Waker { total: 0, place: place(stack.clone()) };
                let waker = wakers.entry(names(by.stack)).or_insert_with_key(new);
                waker.total = waker.total.saturating_add(value(row, column));
                waker.place.threads.insert(thread(by.labels));
            }
            wait.wakers = wakers.into_values().collect();
            wait.wakers.sort_by_key(|waker| Reverse(waker.total));
            wait
        };
        let stacks: Vec<_> = ranked.into_iter().take(limit).map(describe).collect();
        (!stacks.is_empty()).then_some(Self { idle, holding_up, stacks, limit })
    }

    /// Lists the waits for work only if there are no others. Shares are of the kind that is listed.
    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let is_idle = self.stacks[0].idle;
        let whole = if is_idle { self.idle } else { self.holding_up };
        let title = if is_idle { "Waits for work" } else { "Waits that hold work up" };
        writeln!(out, "\n{title}: {}", time(whole))?;
        let most = |usual| if self.limit == usize::MAX { usize::MAX } else { usual };
        for wait in self.stacks.iter().filter(|wait| wait.idle == is_idle) {
            let Wait { wait: kind, total, count, longest_nanos, place, wakers, .. } = wait;
            write!(out, "\n{} ({}) {}", time(*total), percent(*total, whole), printable(kind))?;
            if *count > 0 {
                write!(out, ", {}", counted(*count as u64, "wait"))?;
            }
            if let Some(longest) = longest_nanos.filter(|longest| longest < total) {
                write!(out, ", the longest {}", time(longest))?;
            }
            writeln!(out, ", in {}", place.thread_list())?;
            place.write_stack("    ", most(MAX_FRAMES), out)?;
            for Waker { total, place } in wakers.iter().take(most(MAX_WAKERS)) {
                writeln!(out, "  {} of it ended by {}", time(*total), place.thread_list())?;
                place.write_stack("      ", most(MAX_FRAMES), out)?;
            }
        }
        Ok(())
    }
}

impl Place {
    fn thread_list(&self) -> String {
        let named =
            Vec::from_iter(self.threads.iter().take(MAX_THREAD_NAMES).map(|it| printable(it)));
        match self.threads.len() - named.len() {
            0 => named.join(", "),
            others => format!("{} and {others} more", named.join(", ")),
        }
    }

    fn write_stack(&self, indent: &str, most: usize, out: &mut dyn Write) -> io::Result<()> {
        for name in self.stack.iter().take(most) {
            writeln!(out, "{indent}{}", printable(&short_name(name)))?;
        }
        match self.stack.len().saturating_sub(most) {
            0 => Ok(()),
            callers => writeln!(out, "{indent}and {}", counted(callers as u64, "caller")),
        }
    }
}

fn time(nanos: i64) -> String {
    quantity(nanos as f64, OFF_CPU.1)
}
