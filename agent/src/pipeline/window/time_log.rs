//! When each part of an open window's cost arose.

use foldhash::HashMap;

use crate::clock::MILLISECOND;
use crate::limits::sampling::MAX_WINDOW_TIMES;
use crate::pipeline::weight::Weight;
use crate::profile::Event;

/// A part of one value of one row.
#[derive(Clone, Copy, Debug)]
pub(super) struct Entry {
    /// A position in the table of weights that the log belongs to.
    pub row: u32,
    /// None for the counted events.
    pub event: Option<Event>,
    /// A position among the event's sample types, or among the counted events.
    pub index: u8,
    pub start: u64,
    pub end: u64,
    pub amount: f64,
}

/// Exact up to a limit. Past it, a row's entries that lie close together are joined, and ever more
/// distant ones as the log grows, so that it stays within a few times the limit.
#[derive(Clone)]
struct Entries {
    all: Vec<Entry>,
    limit: usize,
    /// Only past the limit: the position of the latest entry for each value.
    latest: HashMap<(u32, Option<Event>, u8), usize>,
    joined: u64,
}

impl Entries {
    fn new(limit: usize) -> Self {
        Self { all: Vec::new(), limit, latest: HashMap::default(), joined: 0 }
    }

    fn push(&mut self, new: Entry) {
        let Some(excess) = self.all.len().checked_sub(self.limit) else {
            return self.all.push(new);
        };
        let steps = u32::try_from(excess / (self.limit / 8).max(1)).unwrap_or(u32::MAX);
        let longest = (10 * MILLISECOND).saturating_mul(4u64.saturating_pow(steps));
        let latest = self.latest.entry((new.row, new.event, new.index)).or_insert(usize::MAX);
        match self.all.get_mut(*latest) {
            Some(old) if old.end.max(new.end) - old.start.min(new.start) <= longest => {
                (old.start, old.end) = (old.start.min(new.start), old.end.max(new.end));
                old.amount += new.amount;
                self.joined += 1;
            }
            _ => {
                *latest = self.all.len();
                self.all.push(new);
            }
        }
    }
}

pub(super) struct TimeLog {
    whole: Entries,
    /// Those since the last checkpoint, if there was one.
    recent: Option<Entries>,
}

impl Default for TimeLog {
    fn default() -> Self {
        Self::new(MAX_WINDOW_TIMES)
    }
}

impl TimeLog {
    pub fn new(limit: usize) -> Self {
        Self { whole: Entries::new(limit), recent: None }
    }

    pub fn entries(&self) -> &[Entry] {
        &self.whole.all
    }

    /// How many entries lost their own time.
    pub fn joined(&self) -> u64 {
        self.whole.joined
    }

    pub fn add(&mut self, row: usize, weight: &Weight) {
        if self.whole.limit == 0 {
            return;
        }
        for event in Event::all().map(Some).chain([None]) {
            let values = event.map_or(weight.values.counts(), |event| weight.values.of(event));
            for (index, &amount) in (0..).zip(values) {
                if let Some((start, end)) = weight.when.span(event, index).filter(|_| amount != 0.0)
                {
                    self.push(Entry { row: row as u32, event, index, start, end, amount });
                }
            }
        }
    }

    pub fn push(&mut self, entry: Entry) {
        self.whole.push(entry);
        self.recent.iter_mut().for_each(|recent| recent.push(entry));
    }

    /// The entries since the last call.
    pub fn take_recent(&mut self) -> Vec<Entry> {
        let recent = self.recent.replace(Entries::new(self.whole.limit));
        recent.map_or_else(|| self.whole.all.clone(), |recent| recent.all)
    }

    /// Follows rows that moved or were dropped.
    pub fn move_rows(&mut self, new_rows: &[Option<u32>]) {
        for entries in std::iter::once(&mut self.whole).chain(&mut self.recent) {
            entries.latest.clear();
            entries.all.retain_mut(|it| new_rows[it.row as usize].map(|to| it.row = to).is_some());
        }
    }

    /// Empties this log into that of another table, in which our rows are `new_rows`.
    pub fn drain_into(&mut self, other: &mut Self, new_rows: &[Option<u32>]) {
        self.move_rows(new_rows);
        let Self { whole, recent } = std::mem::replace(self, Self::new(self.whole.limit));
        if let Some(theirs) = &mut other.recent {
            recent.as_ref().unwrap_or(&whole).all.iter().for_each(|&entry| theirs.push(entry));
        }
        other.whole.joined += whole.joined;
        whole.all.into_iter().for_each(|entry| other.whole.push(entry));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn past_its_limit_it_grows_slowly_and_loses_no_cost() {
        let mut log = TimeLog::new(800);
        for tick in 0..200_000 {
            let (row, start) = (tick as u32 % 7, tick * MILLISECOND);
            log.push(Entry {
                row,
                event: Some(Event::Cpu),
                index: 0,
                start,
                end: start,
                amount: 1.0,
            });
        }
        assert!(log.entries()[..800].iter().all(|entry| entry.start == entry.end));
        assert!((1000..2000).contains(&log.entries().len()), "{}", log.entries().len());
        assert_eq!(log.entries().iter().map(|entry| entry.amount).sum::<f64>(), 200_000.0);
        assert_eq!(log.joined() as usize + log.entries().len(), 200_000);
    }
}
