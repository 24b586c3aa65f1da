//! A page's long lists of numbers, which JSON would make large and slow. `script/packed.js` reads them.

use prost::encoding::encode_varint;
use serde::Serialize;

#[derive(Default)]
pub struct Numbers {
    /// Zigzag varints.
    pub bytes: Vec<u8>,
    columns: Vec<Column>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Column {
    offset: usize,
    count: usize,
    /// What all its numbers are multiples of, as times are of the sampling period.
    step: i64,
    is_deltas: bool,
}

impl Numbers {
    pub fn add(&mut self, numbers: impl Iterator<Item = i64> + Clone) -> Column {
        self.add_as(numbers, false)
    }

    /// For numbers that lie near those before them.
    pub fn add_as_deltas(&mut self, numbers: impl Iterator<Item = i64> + Clone) -> Column {
        self.add_as(numbers, true)
    }

    fn add_as(&mut self, numbers: impl Iterator<Item = i64> + Clone, is_deltas: bool) -> Column {
        let step = numbers.clone().map(i64::unsigned_abs).fold(0, gcd);
        let step = i64::try_from(step).unwrap_or(1).max(1);
        let mut new = Column { offset: self.bytes.len(), count: 0, step, is_deltas };
        let mut previous = 0;
        for number in numbers.map(|number| number / step) {
            let stored = if is_deltas { number.wrapping_sub(previous) } else { number };
            encode_varint(((stored << 1) ^ (stored >> 63)) as u64, &mut self.bytes);
            (previous, new.count) = (number, new.count + 1);
        }
        // `samples` and `cpu` have the same times.
        let is_equal = |old: &&Column| {
            Column { offset: new.offset, ..**old } == new
                && self.bytes[old.offset..].starts_with(&self.bytes[new.offset..])
        };
        if let Some(&old) = self.columns.iter().find(is_equal) {
            self.bytes.truncate(new.offset);
            return old;
        }
        self.columns.push(new);
        new
    }
}

fn gcd(known: u64, next: u64) -> u64 {
    if known == 0 { next } else { gcd(next % known, known) }
}
