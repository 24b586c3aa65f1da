//! HotSpot's compressed streams of numbers, and the line tables that are made of them.

pub struct Stream<'a> {
    pub bytes: &'a [u8],
    /// From JDK 20 on, a number's bytes are never zero.
    pub excludes_zero: bool,
}

impl Stream<'_> {
    /// Up to five bytes, of which one below 192 is the last.
    pub fn unsigned(&mut self) -> Option<u32> {
        let mut sum = 0u32;
        for index in 0..5 {
            let byte = *self.bytes.split_off_first()?;
            let digit = byte.checked_sub(self.excludes_zero.into())?;
            sum = sum.wrapping_add(u32::from(digit) << (6 * index));
            if byte < 192 {
                break;
            }
        }
        Some(sum)
    }

    fn signed(&mut self) -> Option<i32> {
        self.unsigned().map(|number| (number >> 1) as i32 ^ -((number & 1) as i32))
    }

    /// Positions in the bytecode, each with its line, as far as the bytes go.
    pub fn line_table(mut self) -> Vec<(u32, u32)> {
        let (mut position, mut line) = (0u32, 0u32);
        let mut table = Vec::from_iter(std::iter::from_fn(|| {
            let (further, lower) = match *self.bytes.split_off_first()? {
                0 => return None,
                0xff => (self.signed()?, self.signed()?),
                both => ((both >> 3).into(), (both & 7).into()),
            };
            (position, line) =
                (position.wrapping_add_signed(further), line.wrapping_add_signed(lower));
            Some((position, line))
        }));
        table.sort_by_key(|&(position, _)| position);
        table
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_one_less_in_each_byte_where_zero_is_excluded() {
        let read = |bytes, excludes_zero| Stream { bytes, excludes_zero }.unsigned();
        assert_eq!(read(&[191], false), Some(191));
        assert_eq!(read(&[192, 1], false), Some(256));
        assert_eq!(read(&[192, 1], true), Some(191));
        assert_eq!(read(&[0], true), None);
        assert_eq!(read(&[200], false), None);
    }

    #[test]
    fn a_line_table_may_go_back_and_may_be_cut() {
        let table = |bytes| Stream { bytes, excludes_zero: false }.line_table();
        let bytes = [0xff, 0, 20, 4 << 3 | 1, 0xff, 3, 3, 0, 9];
        assert_eq!(table(&bytes), [(0, 10), (2, 9), (4, 11)]);
        assert_eq!(table(&bytes[..6]), [(0, 10), (4, 11)]);
    }
}
