/* A 32-bit program that spins until it is ended. */
    .globl _start
_start:
    jmp _start
    .section .note.GNU-stack, "", @progbits
