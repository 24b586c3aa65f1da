//! The times of samples, in a field of our own that other readers skip: one message for each column.
//!
//! Numbers of one kind lie together and in the order of time, where they are small and gzip finds
//! them alike. Most columns also share their times with an earlier one, their *base*: `cpu` has
//! those of `samples`, and a thread is runnable from the end of its wait. Such a column gives one
//! amount for each of those *anchors*, 0 for none, and lists only its other times.

use super::field::times::*;
use super::reader::Fields;
use super::writer::Sink;
use crate::limits::profiles::MAX_TIMES;
use crate::profile::{Profile, Timed};

/// Values of the field `ANCHORS`. The base is the latest column that has none.
const NO_ANCHORS: u64 = 0;
const AT_STARTS: u64 = 1;
const AT_ENDS: u64 = 2;

/// In `LENGTHS`, 0 is an instant, and any number above this one is a number of steps plus one.
const AS_LONG_AS_AMOUNT: u64 = 1;

/// A time and a row.
type Anchor = (i64, u32);

fn anchors(base: &[Timed], kind: u64) -> Vec<Anchor> {
    let anchor =
        |timed: &Timed| (if kind == AT_ENDS { timed.end() } else { timed.start }, timed.row);
    let mut anchors: Vec<_> = base.iter().filter(|_| kind != NO_ANCHORS).map(anchor).collect();
    anchors.sort_unstable();
    anchors
}

/// One message, with each field at its number.
#[derive(Default)]
pub struct Column([Vec<u64>; AMOUNTS + 1]);

impl Column {
    pub fn write(&self, out: &mut impl Sink) {
        for (field, numbers) in self.0.iter().enumerate().filter(|(_, it)| !it.is_empty()) {
            out.nested(field, |out| numbers.iter().for_each(|&number| out.varint(number)));
        }
    }

    fn read(message: &[u8]) -> Option<Self> {
        let (mut column, mut fields) = (Self::default(), Fields::of(message));
        while let Some((field, value)) = fields.read().ok()? {
            if let Some(numbers) = column.0.get_mut(field) {
                value.append_numbers(numbers, 2 * MAX_TIMES).ok().filter(|&fits| fits)?;
            }
        }
        Some(column)
    }

    /// The last of a field's numbers stands for all that follow it.
    fn number(&self, field: usize, index: usize) -> u64 {
        self.0[field].get(index).or(self.0[field].last()).copied().unwrap_or(0)
    }
}

pub fn encode(profile: &Profile) -> Vec<Column> {
    let (mut columns, mut base) = (Vec::new(), Vec::new());
    for (column, times) in profile.times.columns() {
        let mut times = times.to_vec();
        times.sort_unstable_by_key(|timed| (timed.start, timed.row));
        let anchored = [AT_STARTS, AT_ENDS].into_iter().find_map(|kind| {
            let (slots, rest) = match_anchors(&times, &anchors(&base, kind));
            (rest.len() < times.len() / 2).then(|| pack(column, kind, &slots, &rest))
        });
        columns.push(anchored.unwrap_or_else(|| {
            base = times;
            pack(column, NO_ANCHORS, &[], &base)
        }));
    }
    columns
}

/// The time that lies at each anchor, or one with no amount; and the times that are left.
fn match_anchors(times: &[Timed], anchors: &[Anchor]) -> (Vec<Timed>, Vec<Timed>) {
    let (mut times, mut rest) = (times.iter().copied().peekable(), Vec::new());
    let mut slot = |&anchor: &Anchor| {
        rest.extend(std::iter::from_fn(|| times.next_if(|it| (it.start, it.row) < anchor)));
        times.next_if(|it| (it.start, it.row) == anchor).unwrap_or_default()
    };
    let slots = anchors.iter().map(&mut slot).collect();
    rest.extend(times);
    (slots, rest)
}

fn pack(column: usize, anchors: u64, slots: &[Timed], listed: &[Timed]) -> Column {
    let all = || slots.iter().chain(listed);
    let own_length =
        |timed: &Timed| if timed.length == timed.amount { 0 } else { timed.length as u64 };
    let gaps = || listed.windows(2).map(|pair| pair[1].start.abs_diff(pair[0].start));
    let time_step = common_divisor(gaps().chain(all().map(own_length)));
    let amount_step = common_divisor(all().map(|timed| timed.amount.unsigned_abs()));

    let mut packed = Column::default();
    let fields = &mut packed.0;
    fields[COLUMN] = vec![column as u64];
    fields[ANCHORS] = vec![anchors];
    fields[TIME_STEP] = vec![time_step];
    fields[AMOUNT_STEP] = vec![amount_step];
    let first = listed.first().map(|first| first.start as u64);
    fields[STARTS] = first.into_iter().chain(gaps().map(|gap| gap / time_step)).collect();
    // Rows tend to first appear in their order, so a new one is told by its distance from the last.
    let mut next_new = 0;
    let row = |timed: &Timed| match u64::from(timed.row) {
        row if row < next_new => row << 1 | 1,
        row => (row - std::mem::replace(&mut next_new, row + 1)) << 1,
    };
    fields[ROWS] = listed.iter().map(row).collect();
    let length = |timed: &Timed| match own_length(timed) {
        0 if timed.length == 0 => 0,
        0 => AS_LONG_AS_AMOUNT,
        length => length / time_step + 1,
    };
    fields[LENGTHS] = all().map(length).collect();
    fields[AMOUNTS] = all().map(|timed| zigzag(timed.amount / amount_step as i64)).collect();
    for numbers in &mut fields[LENGTHS..=AMOUNTS] {
        while matches!(numbers[..], [.., before, last] if before == last) {
            numbers.pop();
        }
    }
    packed
}

/// Reads the messages in their order.
#[derive(Default)]
pub struct Decoder {
    base: Vec<Timed>,
    count: usize,
}

impl Decoder {
    /// None if the message does not describe this profile's samples: another writer may use our
    /// field's number otherwise, or have kept the field while it changed the samples.
    pub fn column(&mut self, message: &[u8], profile: &mut Profile) -> Option<()> {
        let packed = Column::read(message)?;
        let [column, kind, time_step, amount_step] =
            [COLUMN, ANCHORS, TIME_STEP, AMOUNT_STEP].map(|field| packed.number(field, 0));
        let mut places = anchors(&self.base, kind);
        let (mut start, mut next_new) = (None, 0u32);
        for (&gap, &row) in packed.0[STARTS].iter().zip(&packed.0[ROWS]) {
            let after = |start: i64| start.checked_add_unsigned(gap.checked_mul(time_step)?);
            let time = *start.insert(start.map_or(Some(gap as i64), after)?);
            let (is_new, mut row) = (row & 1 == 0, u32::try_from(row >> 1).ok()?);
            if is_new {
                row = row.checked_add(next_new)?;
                next_new = row.checked_add(1)?;
            }
            places.push((time, row));
        }
        let timed = |(index, (start, row))| {
            let amount = unzigzag(packed.number(AMOUNTS, index)).checked_mul(amount_step as i64)?;
            let length = match packed.number(LENGTHS, index) {
                0 => 0,
                AS_LONG_AS_AMOUNT => amount,
                steps => (steps - 1).checked_mul(time_step)?.try_into().ok()?,
            };
            Some(Timed { row, start, length, amount })
        };
        // Anchors without an amount count too, or a small file could keep us busy for long.
        self.count += places.len();
        let times: Vec<_> = places.into_iter().enumerate().map(timed).collect::<Option<_>>()?;
        if self.count > 4 * MAX_TIMES || !profile.adds_up(column as usize, &times) {
            return None;
        }
        if kind == NO_ANCHORS {
            self.base = times.clone();
        }
        profile.times.set(column as usize, times);
        Some(())
    }
}

/// The greatest, and one that fits an `i64`.
fn common_divisor(numbers: impl Iterator<Item = u64>) -> u64 {
    let euclid = |mut divisor: u64, mut number: u64| {
        while divisor != 0 {
            (number, divisor) = (divisor, number % divisor);
        }
        number
    };
    Some(numbers.fold(0, euclid)).filter(|&it| it as i64 > 0).unwrap_or(1)
}

fn zigzag(number: i64) -> u64 {
    (number << 1 ^ number >> 63) as u64
}

fn unzigzag(number: u64) -> i64 {
    (number >> 1) as i64 ^ -((number & 1) as i64)
}
