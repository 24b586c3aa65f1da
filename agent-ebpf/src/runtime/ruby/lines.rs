//! The line of an instruction. Ruby keeps a bit for each instruction that starts an entry of its
//! table, and counts of those bits.

use super::layout::Offsets;
use crate::runtime::{Fields, Target};

/// The first positions have their counts written out, nine to a word.
const DIRECT_POSITIONS: u64 = 54;
const BLOCKS_START: u64 = 48;
/// A block has the count before it, those before each of its words, and eight words of bits.
const BLOCK_BYTES: u64 = 80;
const BLOCK_POSITIONS: u64 = 512;

/// `next` is the address of the frame's next instruction. Compiled code may not have noted it yet.
#[inline(always)]
pub fn line_before(
    next: u64,
    body: &Fields<32>,
    block: &mut Fields<16>,
    at: &Offsets,
    target: &mut impl Target,
) -> Option<u32> {
    let position = next.wrapping_sub(body.word(at.body_instructions)) / 8;
    let entries = u64::from(body.int(at.body_line_count) as u32);
    if position > u64::from(body.int(at.body_words) as u32) {
        return None;
    }
    let entry = match entries {
        1 => 0,
        _ => count_up_to(position.saturating_sub(1), body.word(at.body_line_index), block, target)?
            .wrapping_sub(1),
    };
    let address = body.word(at.body_lines).wrapping_add(entry.wrapping_mul(at.line_bytes));
    let line = if entry < entries { target.word(address)? as i32 } else { 0 };
    Some(line.max(0) as u32)
}

#[inline(always)]
fn count_up_to(
    position: u64,
    index: u64,
    block: &mut Fields<16>,
    target: &mut impl Target,
) -> Option<u64> {
    let Some(position) = position.checked_sub(DIRECT_POSITIONS) else {
        let word = target.word(index.wrapping_add(position / 9 * 8))?;
        return Some(word >> (position % 9 * 7) & 0x7f);
    };
    let start = BLOCKS_START + position / BLOCK_POSITIONS * BLOCK_BYTES;
    target.fill(index.wrapping_add(start), block, BLOCK_BYTES).ok()?;
    let word = position % BLOCK_POSITIONS / 64;
    let before = if word == 0 { 0 } else { block.word(8) >> ((word - 1) * 9) & 0x1ff };
    let within = (block.word(16 + 8 * word) << (63 - position % 64)).count_ones();
    Some(u64::from(block.int(0) as u32) + before + u64::from(within))
}
