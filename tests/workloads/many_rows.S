/* 3 million CFI rows, in 30,000 functions that are never called. */
    .text
    .rept 30000
    .cfi_startproc
    .rept 50
    push %rax
    .cfi_adjust_cfa_offset 8
    pop %rax
    .cfi_adjust_cfa_offset -8
    .endr
    .cfi_endproc
    .endr
    .section .note.GNU-stack, "", @progbits
