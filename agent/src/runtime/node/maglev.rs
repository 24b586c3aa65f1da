//! The calls in Maglev's code. In V8 13 it has no source positions, but each call that may be
//! deoptimized has a translation, which lists the interpreter's frames that it stands for.

use super::positions::number_from;
use crate::limits::runtimes::MAX_TRANSLATION_OPERATIONS;

/// The operands of each of a translation's operations, in V8 13 and 14.
const OPERANDS: [u8; 45] = [
    6, 4, 3, 3, 2, 1, 3, 4, 3, 3, 3, 1, 0, 0, 3, 3, 1, 1, 1, 0, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1,
    1, 1, 1, 1, 1, 0, 1, 1, 1, 1, 1, 2, 1,
];
const INTERPRETED_FRAMES: [u8; 2] = [0, 1];
/// The codes up to this one start a frame of some kind.
const LAST_FRAME: u8 = 10;
const BEGINNINGS: [u8; 2] = [14, 15];
/// So many operations are those of an earlier translation. A higher code has the count in itself.
const REPEAT: u8 = 44;

#[derive(Default)]
pub struct Calls {
    /// For each offset that a call returns to, where its translation starts. Sorted.
    returns: Box<[(u32, u32)]>,
    translations: Box<[u8]>,
}

/// A function, by its place among the code's literals, at a bytecode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InterpretedFrame {
    pub literal: u32,
    pub bytecode_offset: i32,
}

/// Its code, and its first two operands.
type Operation = (u8, u64, u64);

impl Calls {
    /// `exits` is as for [`super::positions::Exits`].
    pub fn new(safepoints: &[u8], exits: &[u8], translations: &[u8]) -> Option<Self> {
        let number =
            |bytes: &[u8]| bytes.iter().rev().fold(0, |high, &it| high << 8 | u32::from(it));
        let (header, entries) = safepoints.split_at_checked(16)?;
        let (count, format) = (number(&header[4..8]) as usize, number(&header[8..12]) as usize);
        let [registers, offset, index] = [1, 4, 7].map(|shift| format >> shift & 7);
        let entries = entries.chunks_exact(2 * offset + index + 1 + registers);
        let mut returns = Vec::new();
        for entry in entries.take(if format & 1 != 0 { count } else { 0 }) {
            // Both count from 1. A call in deoptimized code returns to its exit.
            let (exit, trampoline) = entry[offset..][..index + offset].split_at(index);
            let Some(exit) = number(exit).checked_sub(1) else { continue };
            let translation = number(exits.get(8 * (4 + 3 * exit as usize) + 4..)?.get(..4)?);
            let offsets = [number(&entry[..offset]), number(trampoline).wrapping_sub(1)];
            returns.extend(offsets.map(|offset| (offset, translation)));
        }
        returns.sort_unstable();
        Some(Self { returns: returns.into(), translations: translations.into() })
    }

    /// Those of the call that ends at `offset`, from the outermost.
    pub fn frames(&self, offset: u32) -> Option<Vec<InterpretedFrame>> {
        let start =
            self.returns[self.returns.binary_search_by_key(&offset, |it| it.0).ok()?].1 as usize;
        let mut own = self.operations(start);
        let (_, distance, count) = own.next().filter(|it| BEGINNINGS.contains(&it.0))?;
        let mut earlier = self.operations(start.checked_sub(distance as usize)?).skip(1);
        let (mut frames, mut left) = (Vec::new(), count / 2);
        while left > 0 {
            let operation = own.next()?;
            let repeated = match operation {
                (REPEAT, count, _) => count as usize,
                (code, ..) => code.saturating_sub(REPEAT + 1).into(),
            };
            let skipped: Vec<_> = earlier.by_ref().take(repeated.max(1)).collect();
            let operations = if repeated == 0 { vec![operation] } else { skipped };
            for (code, offset, literal) in operations {
                left = left.saturating_sub((code <= LAST_FRAME).into());
                if INTERPRETED_FRAMES.contains(&code) {
                    frames.push(InterpretedFrame {
                        literal: signed(literal) as u32,
                        bytecode_offset: signed(offset),
                    });
                }
            }
        }
        Some(frames)
    }

    fn operations(&self, start: usize) -> impl Iterator<Item = Operation> {
        let mut rest = self.translations.get(start..).unwrap_or_default();
        let operations = std::iter::from_fn(move || {
            let code = *rest.split_off_first()?;
            let mut operands = [0; 6];
            let count = OPERANDS.get(usize::from(code)).map_or(0, |&count| count.into());
            for operand in &mut operands[..count] {
                *operand = number_from(&mut rest)?;
            }
            Some((code, operands[0], operands[1]))
        });
        operations.take(MAX_TRANSLATION_OPERATIONS)
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.returns) + self.translations.len()
    }
}

/// The lowest bit is the sign.
fn signed(bits: u64) -> i32 {
    let size = (bits / 2) as i32;
    if bits & 1 == 0 { size } else { size.wrapping_neg() }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// From Node 24, for a function that calls another, and that one a builtin.
    #[test]
    fn a_translation_may_repeat_parts_of_an_earlier_one() {
        let translations = [
            14, 0, 2, 2, 1, 6, 2, 0, 3, 38, 4, 40, 3, 40, 5, 39, 0, 39, 1, 37, 37, 37, 14, 22, 4,
            4, 49, 38, 6, 37, 48, 1, 28, 0, 2, 3, 38, 8,
        ];
        let safepoints =
            [8, 0, 0, 0, 1, 0, 0, 0, 0xa1, 0, 0, 0, 0, 0, 0, 0, 0x75, 0, 1, 0xe8, 2, 0];
        let exits = [0x2e7u64, 0, 1, 14, 22, 0x2e7].map(|it| it << 32);
        let calls = Calls::new(&safepoints, bytemuck::bytes_of(&exits), &translations).unwrap();
        let frames = [(1, 3), (0, 14)]
            .map(|(literal, bytecode_offset)| InterpretedFrame { literal, bytecode_offset });
        let found = [0x75, 0x2e7, 0x76].map(|offset| calls.frames(offset));
        assert_eq!(found, [Some(frames.into()), Some(frames.into()), None]);
    }

    #[test]
    fn any_bytes_are_read_without_a_panic() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let [a, b, c] = [64, 4096, 64].map(|count| {
                (0..count).map(|_| random.u8(..50) * random.u8(..2)).collect::<Vec<_>>()
            });
            let Some(calls) = Calls::new(&a, &b, &c) else { continue };
            assert!(
                calls
                    .returns
                    .iter()
                    .filter_map(|it| calls.frames(it.0))
                    .all(|it| it.len() < c.len() * c.len())
            );
        }
    }
}
