//! Reading Ruby's values. Each is checked for its type first.

use bytemuck::{Pod, Zeroable};

use super::layout::{Layout, Offsets};
use crate::runtime::message::{ChainEnd, Part};
use crate::runtime::{Fields, Target, Thread};

const TYPE_MASK: u64 = 0x1f;
const STRING: u64 = 5;
const ARRAY: u64 = 7;
const INTERNAL: u64 = 0x1a;
/// Kinds of internal object.
pub const SPECIAL_VARIABLES: u64 = INTERNAL | 2 << 12;
pub const METHOD: u64 = INTERNAL | 6 << 12;
pub const CODE: u64 = INTERNAL | 7 << 12;

/// Set in an array that holds its items, and in a string that does not hold its bytes.
const EMBEDDING_FLAG: u64 = 1 << 13;
/// Set in a string that does not own its bytes.
const STATIC_FLAG: u64 = 1 << 30;
const ARRAY_LENGTH: u64 = 16;
const ARRAY_POINTER: u64 = 32;
const SYMBOLS_PER_ARRAY: u64 = 512;

/// The first five words of an object, which every slot of the heap has.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub struct Object(pub Fields<8>);

impl Object {
    #[inline(always)]
    pub fn read(&mut self, value: u64, target: &mut impl Target) -> Result<(), ChainEnd> {
        if !value.is_multiple_of(8) || value < crate::PAGE_BYTES {
            self.0.0[0] = 0;
            return Ok(());
        }
        target.fill(value, &mut self.0, 40)
    }

    #[inline(always)]
    pub fn flags(&self) -> u64 {
        self.0.0[0]
    }

    #[inline(always)]
    pub fn is_internal(&self, kind: u64) -> bool {
        self.flags() & (TYPE_MASK | 0xf << 12) == kind
    }

    #[inline(always)]
    pub fn is_class_or_module(&self) -> bool {
        self.flags() & TYPE_MASK & !1 == 2
    }

    #[inline(always)]
    pub fn is_static_string(&self) -> bool {
        const FLAGS: u64 = EMBEDDING_FLAG | STATIC_FLAG;
        self.flags() & (TYPE_MASK | FLAGS) == STRING | FLAGS
    }

    /// Empty for what is no string.
    #[inline(always)]
    pub fn text(&mut self, value: u64, at: &Offsets, target: &mut impl Target) -> Part {
        if self.read(value, target).is_err() || self.flags() & TYPE_MASK != STRING {
            return Part::NONE;
        }
        let length = self.0.word(at.string_length);
        if self.flags() & EMBEDDING_FLAG != 0 {
            return Part::text(self.0.word(at.string_pointer), length);
        }
        let length = if at.has_length_in_flags != 0 { self.flags() >> 14 & 0x1f } else { length };
        Part::text(value.wrapping_add(at.string_embedded), length)
    }

    /// None for what is no array, or too short.
    #[inline(always)]
    pub fn item(&mut self, array: u64, index: u64, target: &mut impl Target) -> Option<u64> {
        self.read(array, target).ok().filter(|()| self.flags() & TYPE_MASK == ARRAY)?;
        let (items, length) = match self.flags() & EMBEDDING_FLAG {
            0 => (self.0.word(ARRAY_POINTER), self.0.word(ARRAY_LENGTH)),
            _ => (array.wrapping_add(ARRAY_LENGTH), self.flags() >> 15 & 0x7f),
        };
        if index < length { target.word(items.wrapping_add(index.wrapping_mul(8))) } else { None }
    }

    /// The string that names a symbol.
    #[inline(always)]
    pub fn symbol_name(
        &mut self,
        id: u64,
        layout: &Layout,
        thread: &Thread,
        target: &mut impl Target,
    ) -> Option<u64> {
        let serial = if id > layout.at.last_operator { id >> 4 } else { id };
        let arrays = target.word(thread.bias.wrapping_add(layout.symbols))?;
        let array = self.item(arrays, serial / SYMBOLS_PER_ARRAY, target)?;
        self.item(array, serial % SYMBOLS_PER_ARRAY * 2, target)
    }
}
