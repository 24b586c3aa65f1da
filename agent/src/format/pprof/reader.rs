//! Protobuf input: fields and varints, borrowed from the bytes.

use super::field::wire_type;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("it is cut short in the middle of a field")]
    CutShort,
    #[error("a number is longer than 64 bits")]
    LongVarint,
    #[error("a field's tag is not protobuf")]
    BadTag,
    #[error("a field has the wrong type")]
    WrongType,
}

type Result<T> = std::result::Result<T, Malformed>;

#[derive(Clone, Copy)]
pub enum Value<'a> {
    Varint(u64),
    Bytes(&'a [u8]),
    /// Only fields that we do not know can have this type.
    Fixed,
}

impl<'a> Value<'a> {
    #[inline]
    pub fn number(self) -> Result<u64> {
        if let Self::Varint(number) = self { Ok(number) } else { Err(Malformed::WrongType) }
    }

    #[inline]
    pub fn bytes(self) -> Result<&'a [u8]> {
        if let Self::Bytes(bytes) = self { Ok(bytes) } else { Err(Malformed::WrongType) }
    }

    /// Appends one occurrence of a repeated number, packed or not. Returns false, having reserved
    /// nothing, if `out` would then hold more than `limit`.
    #[inline(always)]
    pub fn append_numbers(self, out: &mut Vec<u64>, limit: usize) -> Result<bool> {
        let Self::Bytes(packed) = self else {
            out.push(self.number()?);
            return Ok(out.len() <= limit);
        };
        if packed.last().is_some_and(|&byte| byte >= 0x80) {
            return Err(Malformed::CutShort);
        }
        let (start, count) = (out.len(), count_varints(packed));
        if start + count > limit {
            return Ok(false);
        }
        out.resize(start + count, 0);
        let mut varints = Fields::of(packed);
        for number in &mut out[start..] {
            *number = varints.varint()?;
        }
        Ok(true)
    }
}

/// Each varint has exactly one byte without the high bit.
fn count_varints(packed: &[u8]) -> usize {
    let (words, tail) = packed.as_chunks();
    let ends = |&word| {
        let ones = (!u64::from_le_bytes(word) >> 7) & 0x0101_0101_0101_0101;
        (ones.wrapping_mul(0x0101_0101_0101_0101) >> 56) as usize
    };
    words.iter().map(ends).sum::<usize>() + tail.iter().filter(|&&byte| byte < 0x80).count()
}

/// The fields of one message.
#[derive(Clone, Copy, Default)]
pub struct Fields<'a> {
    rest: &'a [u8],
}

impl<'a> Fields<'a> {
    pub fn of(message: &'a [u8]) -> Self {
        Self { rest: message }
    }

    pub fn bytes_left(&self) -> usize {
        self.rest.len()
    }

    /// The next field's number and value.
    #[inline(always)]
    pub fn read(&mut self) -> Result<Option<(usize, Value<'a>)>> {
        if self.rest.is_empty() {
            return Ok(None);
        }
        let tag = self.varint()?;
        let value = match tag & 7 {
            _ if tag < 8 => return Err(Malformed::BadTag),
            wire_type::VARINT => Value::Varint(self.varint()?),
            wire_type::BYTES => {
                let length = self.varint()?;
                Value::Bytes(self.take(length)?)
            }
            wire_type::FIXED_64 => self.take(8).map(|_| Value::Fixed)?,
            wire_type::FIXED_32 => self.take(4).map(|_| Value::Fixed)?,
            _ => return Err(Malformed::BadTag),
        };
        Ok(Some(((tag >> 3) as usize, value)))
    }

    #[inline(always)]
    fn take(&mut self, length: u64) -> Result<&'a [u8]> {
        self.rest.split_off(..length as usize).ok_or(Malformed::CutShort)
    }

    #[inline(always)]
    fn varint(&mut self) -> Result<u64> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = *self.rest.split_off_first().ok_or(Malformed::CutShort)?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(Malformed::LongVarint)
    }
}

/// A message made of numbers alone, by field number. Those from `N` up are not ours to read.
#[inline]
pub fn numbers<const N: usize>(message: &[u8]) -> Result<[u64; N]> {
    let mut numbers = [0; N];
    let mut fields = Fields::of(message);
    while let Some((field, value)) = fields.read()? {
        if let Some(slot) = numbers.get_mut(field) {
            *slot = value.number()?;
        }
    }
    Ok(numbers)
}
