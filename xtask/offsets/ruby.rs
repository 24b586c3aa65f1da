// Gives the row of agent/src/runtime/ruby/offsets.txt for the release whose bindings precede it.
// Ruby does not install the headers of its virtual machine, so those are bindgen's form of them.

pub fn fields() -> Vec<(&'static str, usize)> {
    use std::mem::offset_of;
    type Context = rb_execution_context_struct;
    type Frame = rb_control_frame_struct;
    type Body = rb_iseq_constant_body;
    let body_end = offset_of!(Body, insns_info.succ_index_table) + 8;
    assert!(body_end <= 256 && offset_of!(rb_method_definition_struct, method_serial) < 128);
    assert!((imemo_type_imemo_svar, imemo_type_imemo_ment, imemo_type_imemo_iseq) == (2, 6, 7));
    let mut fields = vec![
        ("context_stack", offset_of!(Context, vm_stack)),
        ("context_stack_words", offset_of!(Context, vm_stack_size)),
        ("context_frame", offset_of!(Context, cfp)),
        ("context_native_start", offset_of!(Context, machine.stack_start)),
        ("context_native_bytes", offset_of!(Context, machine.stack_maxsize)),
        ("frame_position", offset_of!(Frame, pc)),
        ("frame_code", offset_of!(Frame, iseq)),
        ("frame_environment", offset_of!(Frame, ep)),
        ("frame_bytes", size_of::<Frame>()),
        ("links_frames_early", cfg!(ruby_3_1).into()),
        ("code_body", offset_of!(rb_iseq_struct, body)),
        ("body_words", offset_of!(Body, iseq_size)),
        ("body_instructions", offset_of!(Body, iseq_encoded)),
        ("body_path", offset_of!(Body, location.pathobj)),
        ("body_label", offset_of!(Body, location.label)),
        ("body_first_line", offset_of!(Body, location.first_lineno)),
        ("body_lines", offset_of!(Body, insns_info.body)),
        ("body_line_count", offset_of!(Body, insns_info.size)),
        ("body_line_index", offset_of!(Body, insns_info.succ_index_table)),
        ("body_bytes", body_end),
        ("first_line_shift", cfg!(ruby_3_1).into()),
        ("line_bytes", size_of::<iseq_insn_info_entry>()),
        ("method_definition", offset_of!(rb_method_entry_struct, def)),
        ("method_owner", offset_of!(rb_method_entry_struct, owner)),
        ("definition_name", offset_of!(rb_method_definition_struct, original_id)),
        ("definition_serial", offset_of!(rb_method_definition_struct, method_serial)),
        ("string_pointer", offset_of!(RString, as_.heap.ptr)),
        ("string_embedded", offset_of!(RString, as_.embed.ary)),
        ("has_length_in_flags", cfg!(ruby_3_1).into()),
        ("is_singleton", ruby_fl_type_RUBY_FL_SINGLETON as usize),
        ("last_operator", ruby_method_ids_tLAST_OP_ID as usize),
    ];
    // These bindings lack `RClass`. After its superclass comes its extension's address in 3.1. In
    // 3.2 its methods come, and then the extension, which starts with the variables.
    #[cfg(any(ruby_3_1, ruby_3_2))]
    fields.extend([
        ("string_length", offset_of!(RString, as_.heap.len)),
        ("class_variables", size_of::<RBasic>() + if cfg!(ruby_3_1) { 8 } else { 16 }),
    ]);
    #[cfg(ruby_3_2)]
    fields.extend([
        ("vm_shapes", offset_of!(rb_vm_struct, shape_list)),
        ("shape_name", offset_of!(rb_shape, edge_name)),
        ("shape_count", offset_of!(rb_shape, next_iv_index)),
        ("shape_parent", offset_of!(rb_shape, parent_id)),
        ("shape_bytes", size_of::<rb_shape>()),
    ]);
    #[cfg(not(any(ruby_3_1, ruby_3_2)))]
    fields.extend([
        ("string_length", offset_of!(RString, len)),
        ("class_path", offset_of!(RClass_and_rb_classext_t, classext.classpath)),
        ("class_attached", offset_of!(RClass_and_rb_classext_t, classext.as_)),
    ]);
    fields
}
