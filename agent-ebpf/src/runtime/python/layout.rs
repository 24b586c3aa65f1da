//! Where things are in one build of CPython.

use bytemuck::{Pod, Zeroable};

/// Offsets are in bytes, and named by their structure and then their field.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Layout {
    /// The 11 of 3.11.
    pub minor: u64,

    /// These four are addresses in the binary.
    pub interpreters: u64,
    pub code_type: u64,
    pub text_type: u64,
    pub bytes_type: u64,

    pub interpreter_next: u64,
    pub interpreter_threads: u64,

    pub thread_next: u64,
    pub thread_id: u64,
    /// The current frame, or the `_PyCFrame` that holds it.
    pub thread_frame: u64,
    /// How much of the structure holds all the fields that are read.
    pub thread_bytes: u64,

    pub cframe_frame: u64,
    pub cframe_previous: u64,

    pub frame_previous: u64,
    pub frame_code: u64,
    pub frame_position: u64,
    pub frame_is_entry: u64,
    pub frame_owner: u64,
    /// `tlbc_index`.
    pub frame_copy: u64,
    pub frame_bytes: u64,

    pub code_name: u64,
    pub code_file: u64,
    pub code_lines: u64,
    pub code_first_line: u64,
    pub code_version: u64,
    pub code_instructions: u64,
    /// `co_tlbc`.
    pub code_copies: u64,
    pub code_bytes: u64,
    /// Not an offset, but the number of `YIELD_VALUE`.
    pub yield_opcode: u64,

    pub object_type: u64,
    /// That of the items of an object, and of the characters of a string.
    pub object_size: u64,
    pub type_name: u64,
    pub bytes_data: u64,

    pub text_state: u64,
    /// The first of the state's bits `kind`, which `compact` and `ascii` follow.
    pub text_kind_bit: u64,
    pub text_ascii_data: u64,
    pub text_compact_data: u64,
}

impl Layout {
    /// For a field that the version does not have.
    pub const ABSENT: u64 = u64::MAX;
    /// No field that is read with others lies further into its structure.
    pub const MAX_STRUCTURE_BYTES: u64 = 256;
}
