//! Where things are in one build of V8, and how its objects are read.

use bytemuck::{Pod, Zeroable};

use crate::runtime::Target;

/// A field's offset counts from its object's start, which is one less than a pointer to it.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Layout {
    /// The binary's machine code, in which no generated code is looked for.
    pub text_start: u64,
    pub text_bytes: u64,
    /// A bit for each type of frame by which JavaScript calls C++.
    pub exit_frames: u64,
    pub wasm_frames: u64,
    pub first_context_type: u64,
    pub last_context_type: u64,
    pub first_function_type: u64,
    pub last_function_type: u64,
    pub shared_type: u64,
    pub scope_type: u64,
    pub script_type: u64,
    pub debug_info_type: u64,
    pub bytecode_type: u64,
    pub interpreter_data_type: u64,
    pub code_type: u64,
    /// Tables are of either type.
    pub byte_array_type: u64,
    pub trusted_byte_array_type: u64,
    pub function_shared: u64,
    pub shared_scope: u64,
    pub shared_script: u64,
    /// The number of a function in its script follows these, in the same word.
    pub shared_flags: u64,
    pub scope_locals: u64,
    /// 0 if the position follows the function's names.
    pub scope_position: u64,
    pub bytecode_positions: u64,
    pub bytecode_data: u64,
    /// From an `InstructionStream` to its first instruction.
    pub stream_header: u64,
    /// For baseline code, this is its bytecode, and the next its table of bytecode offsets.
    pub code_deopt_data: u64,
    pub code_positions: u64,
    pub code_flags: u64,
    pub code_size: u64,
    pub baseline_kind: u64,
    /// 0 in a version whose translations we cannot read.
    pub maglev_kind: u64,
    pub deopt_literals: u64,
    pub deopt_optimization_id: u64,
    pub deopt_shared: u64,
    pub deopt_inlinings: u64,
    /// The rest is for the agent: V8's version, and its table of each bytecode's size, or 0.
    pub major: u64,
    pub regexp_kind: u64,
    pub bytecode_sizes: u64,
    pub bytecode_count: u64,
}

/// The offsets that are the same in every version.
pub mod field {
    pub const ARRAY_LENGTH: u64 = 8;
    pub const ARRAY_DATA: u64 = 16;
    /// In the word's upper half.
    pub const STRING_LENGTH: u64 = 8;
    pub const STRING_DATA: u64 = 16;
    /// A concatenation's second part, a slice's offset, or an external string's characters.
    pub const STRING_SECOND: u64 = 24;
    pub const SHARED_DATA: u64 = 8;
    pub const SCOPE_LOCAL_COUNT: u64 = 24;
    pub const SCRIPT_SOURCE: u64 = 8;
    pub const SCRIPT_NAME: u64 = 16;
    pub const SCRIPT_LINE_OFFSET: u64 = 24;
    pub const SCRIPT_ID: u64 = 64;
    pub const DEBUG_INFO_SCRIPT: u64 = 24;
    pub const CODE_STREAM: u64 = 32;
    pub const DEOPT_INLINED_COUNT: u64 = 24;
    /// In an object that only wraps another.
    pub const WRAPPED: u64 = 8;
}

/// The bits of a string's type.
pub mod string {
    pub const TYPE_LIMIT: u64 = 128;
    pub const SHAPE: u64 = 7;
    pub const SEQUENTIAL: u64 = 0;
    pub const CONCATENATED: u64 = 1;
    pub const EXTERNAL: u64 = 2;
    pub const SLICED: u64 = 3;
    pub const THIN: u64 = 5;
    pub const ONE_BYTE: u64 = 8;
    pub const UNCACHED: u64 = 16;
}

/// What is no object, or cannot be read, has this type.
pub const NO_TYPE: u64 = 1 << 16;

#[inline(always)]
pub const fn is_pointer(word: u64) -> bool {
    word & (7 | !0 << 47) == 1
}

/// The value of a small integer, or the 32-bit field in a word's upper half.
#[inline(always)]
pub const fn upper(word: u64) -> u64 {
    word >> 32
}

/// V8's heap, without pointer compression.
pub trait Heap {
    fn word_at(&mut self, address: u64) -> Option<u64>;

    /// 0 if it cannot be read.
    #[inline(always)]
    fn field(&mut self, object: u64, offset: u64) -> u64 {
        self.word_at(object.wrapping_add(offset).wrapping_sub(1)).unwrap_or(0)
    }

    #[inline(always)]
    fn half(&mut self, object: u64, offset: u64) -> u64 {
        self.field(object, offset & !7) >> (offset % 8 * 8) & 0xffff_ffff
    }

    /// An object that the collector has just copied is intact, but for the address of the copy in
    /// the place of its map.
    #[inline(always)]
    fn type_of(&mut self, object: u64) -> u64 {
        if !is_pointer(object) {
            return NO_TYPE;
        }
        let mut map = self.field(object, 0);
        if is_pointer(map ^ 1) {
            map = self.field(map | 1, 0);
        }
        let word = if is_pointer(map) { self.field(map, 8) } else { 0 };
        if word == 0 { NO_TYPE } else { upper(word) & 0xffff }
    }
}

impl<T: Target> Heap for T {
    #[inline(always)]
    fn word_at(&mut self, address: u64) -> Option<u64> {
        self.word(address)
    }
}
