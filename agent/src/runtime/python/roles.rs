//! What CPython's own functions are to a reader of stacks, by their names.

use crate::runtime::build::Role;

/// How the names start of the functions that dispatch, or pass a call on.
const DISPATCH: &[&str] = &[
    "_TAIL_CALL_",
    "PyEval_Eval",
    "_PyEval_Eval",
    "_PyEval_Vector",
    "_PyEval_Frame",
    "_PyEvalFrame",
    "_PyFrame_",
    "_PyThreadState_P",
    "PyObject_Call",
    "_PyObject_Call",
    "_PyObject_FastCall",
    "_PyObject_MakeTpCall",
    "PyCFunction_Call",
    "_PyMethodDef_RawFastCall",
    "_Py_BuiltinCall",
    "_PyCall",
    "_Py_CheckFunctionResult",
    "call_function",
    "cfunction_call",
    "do_call_core",
    "function_code_fastcall",
    "gen_iternext",
    "gen_send",
    "initialize_locals",
    "slot_tp_call",
    "slot_tp_init",
    "slot_tp_new",
    "type_call",
];

/// The same for those that may call Python code in the course of work of their own.
const WORK: &[&str] =
    &["gc_collect", "PyGC_Collect", "_PyGC_Collect", "collect_with_callback", "list_sort"];

const TAKING_THE_GIL: &[&str] =
    &["take_gil", "drop_gil", "PyEval_RestoreThread", "PyEval_AcquireThread"];

pub fn with_gil(name: &str) -> Role {
    if TAKING_THE_GIL.contains(&name) { Role::GlobalLock } else { without_gil(name) }
}

/// A free-threaded build still takes the GIL once an extension has asked for it.
pub fn without_gil(name: &str) -> Role {
    let starts_with_one = |starts: &[&str]| starts.iter().any(|start| name.starts_with(start));
    match name {
        "_PyEval_EvalFrameDefault" => Role::Loop,
        "take_gil" => Role::GlobalLock,
        _ if name.ends_with("Calloc") => Role::Other,
        _ if starts_with_one(DISPATCH)
            || name.contains("ectorcall")
            || name.contains("ectorCall") =>
        {
            Role::Dispatch
        }
        _ if starts_with_one(WORK) => Role::Work,
        _ => Role::Other,
    }
}
