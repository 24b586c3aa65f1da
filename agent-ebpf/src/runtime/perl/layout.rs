//! Where things are in one build of Perl.

use bytemuck::{Pod, Zeroable};

use crate::runtime::offsets;
use crate::runtime::thread_local::ThreadLocal;

offsets! {
    /// Without threads, these three are addresses in the binary.
    current_statement, current_stack, current_op,
    stack_contexts, stack_previous, stack_top, stack_call, stack_type,
    context_bytes, context_statement, context_return, context_caller, context_code, context_required,
    op_type, statement_line, statement_file,
    /// Numbers of ops.
    next_statement, debugged_statement, leave_sub, leave_lvalue_sub, leave_eval, leave_try, returns,
    /// Numbers of types.
    code_type, glob_type, hash_type,
    code_glob, code_package, code_file, code_start, code_flags,
    /// Some of those flags.
    is_named, is_lexical, is_xs,
    glob_name, glob_package,
    /// Up to 5.34 a package's name follows its buckets, and later its body.
    hash_last_bucket, package_name, package_name_count,
}

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Layout {
    pub at: Offsets,
    /// Has no model in a build without threads.
    pub interpreter: ThreadLocal,
}
