// Prints the row of agent/src/runtime/python/offsets.txt for the CPython whose headers it is
// compiled with.
#define Py_BUILD_CORE 1
#include <Python.h>
#include <frameobject.h>
#include <opcode.h>
#include <stddef.h>
#include <stdio.h>

#define MINOR PY_MINOR_VERSION

#include <internal/pycore_pystate.h>
#if MINOR >= 9
#include <internal/pycore_interp.h>
#include <internal/pycore_runtime.h>
#endif
#if MINOR >= 11
#include <internal/pycore_frame.h>
#endif

#define NUMBER(name, value) printf(" " #name "=%zu", (size_t)(value))
#define FIELD(name, type, field) NUMBER(name, offsetof(type, field))
#define PUBLISHED(name, field) printf(" " #name "=@%zu", offsetof(_Py_DebugOffsets, field))

static int first_bit_of_kind(void) {
    PyASCIIObject text = {0};
    unsigned bits;
    text.state.kind = 1;
    memcpy(&bits, &text.state, sizeof bits);
    return __builtin_ctz(bits);
}

#if MINOR >= 13
static void print_structures(void) {
    PUBLISHED(interpreters, runtime_state.interpreters_head);
    PUBLISHED(interpreter_next, interpreter_state.next);
    PUBLISHED(interpreter_threads, interpreter_state.threads_head);
    PUBLISHED(thread_next, thread_state.next);
    PUBLISHED(thread_id, thread_state.thread_id);
    PUBLISHED(thread_frame, thread_state.current_frame);
    PUBLISHED(frame_previous, interpreter_frame.previous);
    PUBLISHED(frame_code, interpreter_frame.executable);
    PUBLISHED(frame_position, interpreter_frame.instr_ptr);
    PUBLISHED(frame_owner, interpreter_frame.owner);
    PUBLISHED(code_name, code_object.qualname);
    PUBLISHED(code_file, code_object.filename);
    PUBLISHED(code_lines, code_object.linetable);
    PUBLISHED(code_first_line, code_object.firstlineno);
    PUBLISHED(code_instructions, code_object.co_code_adaptive);
#if MINOR >= 14 && defined(Py_GIL_DISABLED)
    PUBLISHED(frame_copy, interpreter_frame.tlbc_index);
    PUBLISHED(code_copies, code_object.co_tlbc);
#endif
    PUBLISHED(object_type, pyobject.ob_type);
    PUBLISHED(object_size, bytes_object.ob_size);
    PUBLISHED(type_name, type_object.tp_name);
    PUBLISHED(bytes_data, bytes_object.ob_sval);
    PUBLISHED(text_state, unicode_object.state);
    PUBLISHED(text_ascii_data, unicode_object.asciiobject_size);
}
#else
static void print_structures(void) {
    FIELD(interpreters, _PyRuntimeState, interpreters.head);
    FIELD(interpreter_next, PyInterpreterState, next);
    FIELD(thread_next, PyThreadState, next);
    FIELD(thread_id, PyThreadState, thread_id);
#if MINOR >= 11
    FIELD(interpreter_threads, PyInterpreterState, threads.head);
    FIELD(thread_frame, PyThreadState, cframe);
    FIELD(cframe_frame, _PyCFrame, current_frame);
    FIELD(cframe_previous, _PyCFrame, previous);
    FIELD(frame_previous, _PyInterpreterFrame, previous);
    FIELD(frame_code, _PyInterpreterFrame, f_code);
    FIELD(frame_position, _PyInterpreterFrame, prev_instr);
    FIELD(frame_owner, _PyInterpreterFrame, owner);
    FIELD(code_name, PyCodeObject, co_qualname);
    FIELD(code_instructions, PyCodeObject, co_code_adaptive);
#else
    FIELD(interpreter_threads, PyInterpreterState, tstate_head);
    FIELD(thread_frame, PyThreadState, frame);
    FIELD(frame_previous, PyFrameObject, f_back);
    FIELD(frame_code, PyFrameObject, f_code);
    FIELD(frame_position, PyFrameObject, f_lasti);
    FIELD(code_name, PyCodeObject, co_name);
#endif
#if MINOR == 11
    FIELD(frame_is_entry, _PyInterpreterFrame, is_entry);
#endif
#if MINOR >= 10
    FIELD(code_lines, PyCodeObject, co_linetable);
#else
    FIELD(code_lines, PyCodeObject, co_lnotab);
#endif
    FIELD(code_file, PyCodeObject, co_filename);
    FIELD(code_first_line, PyCodeObject, co_firstlineno);
    FIELD(object_type, PyObject, ob_type);
    FIELD(object_size, PyVarObject, ob_size);
    FIELD(type_name, PyTypeObject, tp_name);
    FIELD(bytes_data, PyBytesObject, ob_sval);
    FIELD(text_state, PyASCIIObject, state);
    NUMBER(text_ascii_data, sizeof(PyASCIIObject));
}
#endif

_Static_assert(offsetof(PyASCIIObject, length) == offsetof(PyVarObject, ob_size), "one offset serves both");

int main(void) {
    printf("%d.%d", PY_MAJOR_VERSION, MINOR);
#ifdef Py_GIL_DISABLED
    printf("t");
#endif
    print_structures();
#if MINOR >= 12
    FIELD(code_version, PyCodeObject, co_version);
#endif
#if MINOR >= 11
    NUMBER(yield_opcode, YIELD_VALUE);
#endif
    FIELD(type_rich_compare, PyTypeObject, tp_richcompare);
    NUMBER(text_kind_bit, first_bit_of_kind());
    NUMBER(text_compact_extra, sizeof(PyCompactUnicodeObject) - sizeof(PyASCIIObject));
    printf("\n");
}
