/* The smallest program with Go's tables, as a seed: two functions, and a call inlined in the second. */
    .text
    .globl _start
_start: call second
    hlt
second: sub $24, %rsp
    nop
    add $24, %rsp
    ret
end:

.macro function entry, name, flags, indexes, tree
    .long \entry - _start, \name - names, 0, 0
    .long frame_sizes - values, file_numbers - values, lines - values, 3, 0, 7
    .byte 0, \flags, 0, 4
    .long 0, 0, \indexes - values
    .long -1, -1, -1, \tree
.endm

    .section .gopclntab, "a"
table:
    .long 0xfffffff1
    .byte 0, 0, 1, 8
    .quad 2, 1, 0, names - table, units - table, files - table, values - table, index - table
names:
first_name: .asciz "runtime.goexit"
second_name: .asciz "main.second"
inlined_name: .asciz "main.inlined"
units: .long 0
files: .asciz "main.go"
values: .byte 0
frame_sizes: .byte 2, 4, 48, 5, 47, 1, 0
file_numbers: .byte 2, 10, 0
lines: .byte 16, 4, 2, 6, 0
inline_indexes: .byte 0, 4, 2, 1, 1, 5, 0
index: .long 0, first_record - index, second - _start, second_record - index, end - _start
first_record: function _start, first_name, 1, values, -1
second_record: function second, second_name, 0, inline_indexes, 0
inline_tree: .long 0, inlined_name - names, 0, 3

    .section .go.module, "a"
    .quad table, names
    .fill 18, 8
    .quad _start, end, _start
    .fill 17, 8
    .quad inline_tree
