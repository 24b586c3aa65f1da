//! Identifying a function by its first line and three texts, for walkers that find lines themselves.

use bytemuck::{Pod, Zeroable};

use super::message::{Definition, MAX_TEXT_BYTES, Part};
use super::{Fields, Target, Thread, mix};

/// Positions in a definition.
pub const NAME: usize = 0;
pub const FILE: usize = 1;
/// The class or package.
pub const OWNER: usize = 2;

/// The format of plain bytes. Higher ones are the runtime's own.
pub const TEXT: u32 = 1;

impl Part {
    pub const NONE: Self = Self::marker(0);

    /// It says all by its format.
    #[inline(always)]
    pub const fn marker(format: u32) -> Self {
        Self { address: 0, bytes: 0, format }
    }

    #[inline(always)]
    pub const fn text(address: u64, bytes: u64) -> Self {
        if bytes > MAX_TEXT_BYTES {
            return Self::NONE;
        }
        Self { address, bytes: bytes as u32, format: TEXT }
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Naming {
    /// The walker fills in the first line and the three texts.
    pub definition: Definition,
    /// For each text, the address, length and hash of the last, which neighbouring frames often share.
    hashed: [[u64; 3]; 3],
    buffer: Fields<128>,
}

impl Naming {
    #[inline(always)]
    pub fn reset(&mut self) {
        self.definition.parts[3] = Part::NONE;
        (self.hashed[NAME][1], self.hashed[FILE][1], self.hashed[OWNER][1]) = (0, 0, 0);
    }

    /// Sets the definition's id, and returns whether the function is known by it. `runtime` keeps
    /// the ids of two runtimes apart. A text that cannot be read is left out.
    #[inline(always)]
    pub fn define(&mut self, runtime: u64, thread: &Thread, target: &mut impl Target) -> bool {
        self.definition.id = mix(mix(thread.function_seed, runtime), self.definition.first_line);
        self.add_text::<NAME>(target);
        self.add_text::<FILE>(target);
        self.add_text::<OWNER>(target);
        self.definition.id |= 1;
        target.define(&self.definition)
    }

    #[inline(always)]
    fn add_text<const PART: usize>(&mut self, target: &mut impl Target) {
        let Part { address, bytes, .. } = self.definition.parts[PART];
        let (bytes, last) = (u64::from(bytes), &mut self.hashed[PART]);
        if bytes == 0 {
            *last = [0; 3];
        } else if last[0] != address || last[1] != bytes {
            if target.read(address, &mut self.buffer.0, bytes) {
                // From a known start the compiler drops a bound that the verifier of 6.1 needs.
                let start = core::hint::black_box(0);
                *last = [address, bytes, self.buffer.hash::<MAX_TEXT_BYTES>(1, start, bytes)];
            } else {
                (*last, self.definition.parts[PART]) = ([0; 3], Part::NONE);
            }
        }
        let format = self.definition.parts[PART].format;
        self.definition.id = mix(mix(self.definition.id, format.into()), last[2]);
    }

    /// The text that starts at `address` and ends with a zero byte.
    #[inline(always)]
    pub fn terminated(&mut self, address: u64, target: &mut impl Target) -> Part {
        const ONES: u64 = u64::MAX / 0xff;
        const WORDS: u64 = MAX_TEXT_BYTES / 8;
        let in_page = (crate::PAGE_BYTES - address % crate::PAGE_BYTES).min(MAX_TEXT_BYTES);
        let mut read = MAX_TEXT_BYTES;
        if address == 0 || !target.read(address, &mut self.buffer.0, read) {
            read = in_page;
            if address == 0 || !target.read(address, &mut self.buffer.0, read) {
                return Part::NONE;
            }
        }
        for index in 0..WORDS {
            let word = self.buffer.0[index as usize];
            let zeros = word.wrapping_sub(ONES) & !word & ONES << 7;
            if zeros != 0 {
                // Adds up a 1 for each byte below the first that is zero.
                let below = ((zeros & zeros.wrapping_neg()) >> 7).wrapping_sub(1) & ONES;
                let bytes = 8 * index + (below.wrapping_mul(ONES) >> 56);
                return if bytes < read { Part::text(address, bytes) } else { Part::NONE };
            }
        }
        Part::NONE
    }
}
