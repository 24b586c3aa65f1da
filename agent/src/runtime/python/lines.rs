//! CPython's three forms of line table. Positions are offsets of instructions, in bytes.

/// Code that belongs to no line, such as a function's prologue, keeps the line before it.
pub fn decode(minor: u32, table: &[u8], first_line: u32) -> Box<[(u32, u32)]> {
    let mut lines = Lines { rows: Vec::new(), position: 0, line: first_line };
    match minor {
        0 => {}
        1..=9 => lines.read_lnotab(table),
        10 => lines.read_ranges(table),
        _ => lines.read_locations(table),
    }
    lines.rows.into()
}

struct Lines {
    rows: Vec<(u32, u32)>,
    position: u32,
    line: u32,
}

impl Lines {
    fn add_range(&mut self, bytes: u32) {
        if bytes > 0 && self.rows.last().is_none_or(|&(_, line)| line != self.line) {
            self.rows.push((self.position, self.line));
        }
        self.position = self.position.saturating_add(bytes);
    }

    fn advance(&mut self, lines: i32) {
        self.line = self.line.wrapping_add_signed(lines);
    }

    /// The rest of a table that was too long has not been read.
    fn end(&mut self) {
        self.rows.push((self.position.saturating_add(2), 0));
    }

    /// Pairs of a range's length and the step to the line that follows it.
    fn read_lnotab(&mut self, table: &[u8]) {
        for &[bytes, step] in table.as_chunks().0 {
            self.add_range(bytes.into());
            self.advance((step as i8).into());
        }
        self.add_range(2);
        if table.len() as u64 >= rootward_ebpf::runtime::message::MAX_PART_BYTES {
            self.end();
        }
    }

    /// Pairs of a range's length and the step to its own line.
    fn read_ranges(&mut self, table: &[u8]) {
        const NO_LINE: i8 = -128;
        for &[bytes, step] in table.as_chunks().0 {
            self.advance(if step as i8 == NO_LINE { 0 } else { (step as i8).into() });
            self.add_range(bytes.into());
        }
        self.end();
    }

    /// Only an entry's first byte has its top bit set. It holds the form and the range's length.
    fn read_locations(&mut self, table: &[u8]) {
        for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
            match entry[0] >> 3 & 0xf {
                form @ 10..=12 => self.advance(i32::from(form) - 10),
                13 | 14 => self.advance(signed_number(&entry[1..])),
                _ => {}
            }
            self.add_range(2 * (u32::from(entry[0] & 7) + 1));
        }
        self.end();
    }
}

/// Six bits to a byte, the lowest first, and the sign in the lowest of all.
fn signed_number(bytes: &[u8]) -> i32 {
    let length = bytes.iter().position(|byte| byte & 0x40 == 0).map_or(0, |last| last + 1);
    let number =
        bytes[..length].iter().rev().fold(0, |number, &byte| number << 6 | u32::from(byte & 0x3f));
    if number & 1 == 0 { (number >> 1) as i32 } else { -((number >> 1) as i32) }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn lines_may_go_back_and_jump_far() {
        // Instructions at 0 and 2 are on line 310, one at 4 has no line, and one at 6 is on line 9.
        for (minor, table) in [
            (9, &[0, 127, 0, 127, 0, 46, 6, 128, 0, 128, 0, 211][..]),
            (10, &[0, 127, 0, 127, 4, 46, 2, 128, 0, 129, 0, 129, 2, 209]),
            (11, &[0xe9, 0x58, 9, 0xf8, 0xf0, 0x5b, 9, 0, 1, 2]),
        ] {
            assert_eq!(decode(minor, table, 10)[..2], [(0, 310), (6, 9)], "3.{minor}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn any_table_gives_rows_in_order(minor in 8..12u32, table: Vec<u8>, first_line: u32) {
            let rows = decode(minor, &table, first_line);
            prop_assert!(rows.len() <= table.len() + 2 && rows.is_sorted_by_key(|row| row.0));
        }
    }
}
