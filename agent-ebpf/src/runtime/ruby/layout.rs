//! Where things are in one build of Ruby.

use bytemuck::{Pod, Zeroable};

use crate::runtime::offsets;
use crate::runtime::thread_local::ThreadLocal;

offsets! {
    context_stack, context_stack_words, context_frame, context_native_start, context_native_bytes,
    frame_position, frame_code, frame_environment, frame_bytes,
    /// Is 1 where YJIT links a frame before it fills it in.
    links_frames_early,
    code_body,
    body_words, body_instructions, body_path, body_label, body_first_line,
    body_lines, body_line_count, body_line_index, body_bytes,
    /// Is 1 where the first line is a tagged integer.
    first_line_shift,
    line_bytes,
    method_definition, method_owner, definition_name, definition_serial,
    /// In 3.1 an embedded string has its length among its flags.
    string_length, string_pointer, string_embedded, has_length_in_flags,
    /// A flag of classes, and the last symbol that is its own serial number.
    is_singleton, last_operator,
    /// From 3.3.
    class_path, class_attached,
    /// Before that both are instance variables: in a table in 3.1, and by shape in 3.2.
    class_variables, vm_shapes, shape_name, shape_count, shape_parent, shape_bytes,
}

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Layout {
    pub at: Offsets,
    pub context: ThreadLocal,
    /// Addresses in the binary: of the pointer to the names of symbols, `rb_cObject` and
    /// `ruby_current_vm_ptr`. The last is needed only for shapes.
    pub symbols: u64,
    pub object_class: u64,
    pub vm: u64,
}
