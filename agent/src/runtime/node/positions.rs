//! V8's tables from an offset in code to a place in a script.

/// A place in a script, in UTF-16 units, and the inlined call that it is in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Position {
    pub offset: Option<u32>,
    pub inlining: Option<u16>,
}

impl Position {
    fn unpack(bits: u64) -> Self {
        // Both count from 1. The lowest bit marks a place in V8's own source.
        let offset = ((bits >> 1) as u32 % (1 << 30)).checked_sub(1).filter(|_| bits & 1 == 0);
        Self { offset, inlining: ((bits >> 31) as u16).checked_sub(1) }
    }
}

/// Each value holds from its offset until the next.
pub struct Table<T>(Box<[(i32, T)]>);

impl<T: Copy> Table<T> {
    pub fn at(&self, offset: i32) -> Option<T> {
        let before = &self.0[..self.0.partition_point(|&(start, _)| start <= offset)];
        before.last().map(|&(_, value)| value)
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.0)
    }
}

/// A function that has yet to run its first bytecode is at this offset.
const FUNCTION_ENTRY: i32 = -1;

/// Seven bits in each byte, the lowest first.
pub fn number_from(bytes: &mut &[u8]) -> Option<u64> {
    let own = bytes.split_off(..=bytes.iter().position(|byte| byte & 0x80 == 0)?)?;
    Some(own.iter().rev().fold(0, |high, byte| high << 7 | u64::from(byte & 0x7f)))
}

fn numbers(mut bytes: &[u8]) -> impl Iterator<Item = u64> {
    std::iter::from_fn(move || number_from(&mut bytes))
}

/// Pairs of differences, of the offset and of the position. The first also tells whether a statement
/// starts there, and from V8 14 whether a debugger may stop there.
pub fn source_positions(bytes: &[u8], major: u64) -> Table<Position> {
    let (mut numbers, mut offset, mut position) = (numbers(bytes), FUNCTION_ENTRY, 0u64);
    let flag_bits = if major >= 14 { 2 } else { 1 };
    let rows = std::iter::from_fn(|| {
        let (step, difference) = (numbers.next()?, numbers.next()?);
        offset = offset.checked_add(i32::try_from(step >> flag_bits).ok()?)?;
        position = position.wrapping_add(difference >> 1 ^ (difference & 1).wrapping_neg());
        Some((offset, Position::unpack(position)))
    });
    Table(rows.collect())
}

/// From baseline code to its bytecode. `lengths` has those of the prologue and of each bytecode's
/// instructions. `sizes` has those of the bytecodes, for each of three widths of their operands.
pub fn bytecode_offsets(lengths: &[u8], bytecode: &[u8], sizes: &[u8]) -> Table<i32> {
    let offsets = std::iter::successors(Some(0), |&at: &usize| {
        let (width, opcode) = match *bytecode.get(at)? {
            prefix @ (0 | 1) => (usize::from(prefix) + 1, *bytecode.get(at + 1)?),
            opcode => (0, opcode),
        };
        let size = sizes.get(width * (sizes.len() / 3) + usize::from(opcode))?;
        Some(at + usize::from(*size) + width.min(1))
    });
    let offsets = [FUNCTION_ENTRY].into_iter().chain(offsets.map(|offset| offset as i32));
    let starts = numbers(lengths).scan(0i32, |end, length| {
        Some(std::mem::replace(end, end.checked_add(length.try_into().ok()?)?))
    });
    Table(if sizes.is_empty() { Box::default() } else { starts.zip(offsets).collect() })
}

/// For each inlined call, where it is, and which of the inlined functions it calls. None stands for
/// the outermost.
pub fn inlinings(bytes: &[u8]) -> Box<[(Position, Option<u32>)]> {
    let entries = bytes.chunks_exact(16).map(bytemuck::pod_read_unaligned::<[u64; 2]>);
    entries
        .map(|[bits, function]| (Position::unpack(bits), (function as i32).try_into().ok()))
        .collect()
}

/// Deoptimizing code makes its calls return to exits at its end, one for each.
#[derive(Default)]
pub struct Exits {
    start: i32,
    /// Where each call would have returned.
    returns: Box<[i32]>,
}

impl Exits {
    const EXIT_BYTES: i32 = 4;

    /// Small integers: where the exits start, two counts, and three for each exit.
    pub fn new(bytes: &[u8]) -> Self {
        let mut numbers = bytes.chunks_exact(8).map(|it| bytemuck::pod_read_unaligned(&it[4..]));
        Self { start: numbers.next().unwrap_or(0), returns: numbers.skip(4).step_by(3).collect() }
    }

    /// From an offset just before a return address to that of the call. None if it is not known.
    pub fn original(&self, offset: i32) -> Option<i32> {
        let past_start = offset.checked_add(1)?.checked_sub(self.start)?;
        if self.start <= 0 || past_start < 0 {
            return Some(offset);
        }
        let original = *self.returns.get((past_start / Self::EXIT_BYTES) as usize)?;
        (1..self.start).contains(&original).then(|| original - 1)
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.returns)
    }
}
