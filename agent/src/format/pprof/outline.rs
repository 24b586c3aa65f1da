//! One pass over a profile's outermost fields, which says how much of each there is and where.
//! The tables can then be sized exactly and read in the order in which they refer to each other.

use anyhow::{Context, Result, ensure};

use super::field::profile::{DOC_URL, TIMES};
use super::reader::{Fields, Malformed, Value};

/// The occurrences of one field.
#[derive(Clone, Copy, Default)]
pub struct Occurrences<'a> {
    field: usize,
    from_first: Fields<'a>,
    pub count: usize,
    /// Their size, with tags and lengths.
    pub bytes: usize,
}

/// No field has this number, so it stands in for one that is too large for an index.
pub const TIMES_SLOT: usize = 0;

/// By field number.
pub type Outline<'a> = [Occurrences<'a>; DOC_URL + 1];

pub fn outline(profile: &[u8]) -> Result<Outline<'_>, Malformed> {
    let mut outline = Outline::default();
    let mut fields = Fields::of(profile);
    loop {
        let before = fields;
        let Some((field, _)) = fields.read()? else { return Ok(outline) };
        if let Some(found) = outline.get_mut(if field == TIMES { TIMES_SLOT } else { field }) {
            if found.count == 0 {
                (found.field, found.from_first) = (field, before);
            }
            found.count += 1;
            found.bytes += before.bytes_left() - fields.bytes_left();
        }
    }
}

impl<'a> Occurrences<'a> {
    pub fn at_most(self, limit: usize, noun: &str) -> Result<Self> {
        ensure!(self.count <= limit, "it has {} {noun}s, and the limit is {limit}", self.count);
        Ok(self)
    }

    /// Gives each occurrence to `read`, and says which one it refused.
    #[inline]
    pub fn each(self, noun: &str, mut read: impl FnMut(Value<'a>) -> Result<()>) -> Result<()> {
        let (mut fields, mut seen) = (self.from_first, 0);
        while seen < self.count
            && let Some((field, value)) = fields.read()?
        {
            if field == self.field {
                seen += 1;
                read(value).with_context(|| format!("{noun} {seen} of {}", self.count))?;
            }
        }
        Ok(())
    }

    /// Of a number that is given twice, the last counts.
    pub fn number(self) -> Result<u64> {
        let mut last = 0;
        self.each("header field", |value| {
            last = value.number()?;
            Ok(())
        })?;
        Ok(last)
    }
}
