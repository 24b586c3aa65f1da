//! `--by`: what `report` and `diff` have in common in listing groups of samples.

use std::collections::BTreeMap;
use std::io::{self, Write};

use serde::Serialize;

use crate::profile::ops::label_title;
use crate::text::printable;

/// The labels to group by, if any, and how much to list.
#[derive(Default)]
pub struct Grouping {
    pub keys: Vec<String>,
    pub max_groups: usize,
    pub max_rows: usize,
}

#[derive(Serialize)]
pub struct GroupList<T> {
    /// The keys, parted by commas.
    label: String,
    groups: Vec<Group<T>>,
    #[serde(skip)]
    left_out: usize,
}

#[derive(Serialize)]
struct Group<T> {
    /// The values, parted by commas. One is empty for the samples without the label.
    value: String,
    labels: BTreeMap<String, String>,
    #[serde(skip)]
    title: String,
    #[serde(flatten)]
    contents: T,
}

impl<T> GroupList<T> {
    /// Takes the first of `count` groups, each with its labels' values.
    pub fn new(
        grouping: &Grouping,
        count: usize,
        groups: impl Iterator<Item = (Vec<String>, T)>,
    ) -> Self {
        let Grouping { keys, max_groups, .. } = grouping;
        let group = |(values, contents): (Vec<String>, T)| {
            let titles = keys.iter().zip(&values).map(|(key, value)| label_title(key, value));
            Group {
                title: titles.collect::<Vec<_>>().join(", "),
                value: values.join(","),
                labels: keys.iter().cloned().zip(values).collect(),
                contents,
            }
        };
        let groups = groups.take(*max_groups).map(group).collect();
        Self { label: keys.join(","), groups, left_out: count.saturating_sub(*max_groups) }
    }

    /// `write_contents` goes on from the end of a group's title.
    pub fn write(
        &self,
        out: &mut dyn Write,
        write_contents: impl Fn(&T, &mut dyn Write) -> io::Result<()>,
    ) -> io::Result<()> {
        for Group { title, contents, .. } in &self.groups {
            write!(out, "\n{}: ", printable(title))?;
            write_contents(contents, out)?;
        }
        match self.left_out {
            0 => Ok(()),
            count => writeln!(out, "\nand {count} more; --groups 0 lists all"),
        }
    }
}
