// Prints the row of agent/src/runtime/php/offsets.txt for the PHP whose headers it is compiled with.
#define _GNU_SOURCE
#include <php.h>
#include <stddef.h>
#include <stdio.h>
#include <zend_generators.h>

#define NUMBER(name, value) printf(" " #name "=%zu", (size_t)(value))
#define FIELD(name, type, field) NUMBER(name, offsetof(type, field))

_Static_assert(ZEND_INTERNAL_FUNCTION == 1 && ZEND_USER_FUNCTION == 2 && ZEND_EVAL_CODE == 4 &&
                   IS_STRING == 6 && IS_OBJECT == 8 && offsetof(zend_function, type) == 0 &&
                   (sizeof(zend_op) & (sizeof(zend_op) - 1)) == 0 &&
                   offsetof(zend_op_array, line_start) < 248,
               "the walker takes these for granted");

int main(void) {
    printf("%d.%d", PHP_MAJOR_VERSION, PHP_MINOR_VERSION);
    FIELD(globals_frame, zend_executor_globals, current_execute_data);
    FIELD(frame_instruction, zend_execute_data, opline);
    FIELD(frame_function, zend_execute_data, func);
    FIELD(frame_this, zend_execute_data, This.value);
    FIELD(frame_flags, zend_execute_data, This.u1.type_info);
    FIELD(frame_previous, zend_execute_data, prev_execute_data);
    NUMBER(frame_bytes, sizeof(zend_execute_data));
    NUMBER(called_from_c, ZEND_CALL_TOP);
    FIELD(function_name, zend_function, common.function_name);
    FIELD(function_class, zend_function, common.scope);
    FIELD(function_handler, zend_internal_function, handler);
    NUMBER(internal_function_bytes, sizeof(zend_internal_function));
    FIELD(function_instructions, zend_op_array, opcodes);
    FIELD(function_instruction_count, zend_op_array, last);
    FIELD(function_file, zend_op_array, filename);
    FIELD(function_first_line, zend_op_array, line_start);
    NUMBER(function_bytes, offsetof(zend_op_array, line_start) + 8);
    FIELD(instruction_line, zend_op, lineno);
    NUMBER(instruction_bytes, sizeof(zend_op));
    FIELD(class_name, zend_class_entry, name);
    FIELD(string_type, zend_string, gc.u.type_info);
    FIELD(string_length, zend_string, len);
    FIELD(string_data, zend_string, val);
    FIELD(generator_frame, zend_generator, execute_data);
    FIELD(generator_delegate, zend_generator, node.parent);
}
