//! What V8's walker puts in entries and definitions.

/// Entries come in pairs. The flags of the first say what a pair stands for.
pub mod entry {
    /// The first has the address and size of some generated code, and the second has its id.
    /// For baseline code, that one also has the low half of its bytecode's address.
    pub const CODE: u32 = 1 << 8;
    /// In all others, the first has a frame pointer, and the low half of the address in that frame's
    /// code, or 0. The second has the id of a function, or 0 for a builtin. In an interpreted frame it
    /// has the offset of its bytecode, and in baseline code's the low half of that bytecode's address.
    pub const INTERPRETED: u32 = 2 << 8;
    pub const COMPILED: u32 = 3 << 8;
    /// JavaScript calls C++.
    pub const EXIT: u32 = 4 << 8;
    /// C++ calls JavaScript.
    pub const ENTRY: u32 = 5 << 8;
    pub const WASM: u32 = 6 << 8;
    pub const STUB: u32 = 7 << 8;
    /// Added to these if a search led to the frame, which may then be left over from an earlier call.
    pub const SEARCHED: u32 = 1 << 16;
}

/// A script, function or code is defined in pieces. Each is a definition with its owner's id, one of
/// these in `first_line`, and its bytes in the last part. The addresses of the first three parts
/// are its index among the pieces of that kind, and two numbers.
pub mod piece {
    /// Its format is the bytes in a character, or 0 if the text is not to be had.
    pub const NAME: u64 = 0;
    /// A short source, which the collector may move.
    pub const SOURCE: u64 = 1;
    /// Source positions, or for baseline code the sizes of each bytecode's instructions.
    pub const POSITIONS: u64 = 2;
    pub const BYTECODE: u64 = 3;
    pub const DEOPT_DATA: u64 = 4;
    pub const INLININGS: u64 = 5;
    /// Only Maglev's code has these two.
    pub const SAFEPOINTS: u64 = 6;
    pub const TRANSLATIONS: u64 = 7;
    /// The id of a function that is inlined, and how many are left with it.
    pub const INLINED: u64 = 8;
    /// The id of the function that optimized code is of.
    pub const OUTER: u64 = 9;
    /// Each of the rest is its owner's last. The address of its source's characters, and their number
    /// above their width, with the start of the `Script`.
    pub const SCRIPT: u64 = 10;
    /// The id of its script, and its position there.
    pub const FUNCTION: u64 = 11;
    /// Its kind.
    pub const CODE: u64 = 12;
}
