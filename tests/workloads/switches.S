/* Each function is `void NAME(void (*f)(void), char *top)`. It calls f on the stack that ends at top,
   and its unwind information leads back in a way of its own. */
#define BEGIN(name) .globl name; .type name, @function; name: .cfi_startproc
#define END(name) ret; .cfi_endproc; .size name, .-name
    .text

/* The old stack pointer is kept on the new stack, as in OCaml's calls to C. `first` is the
   expression's first operation, and `length` its bytes. */
.macro KEEP_ON_NEW_STACK length, first:vararg
    mov %rsp, -16(%rsi)
    lea -16(%rsi), %rsp
    .cfi_escape 0x0f, \length + 3, \first, 0x06, 0x23, 8
    call *%rdi
    mov (%rsp), %rsp
    .cfi_def_cfa %rsp, 8
.endm

BEGIN(by_memory)
    KEEP_ON_NEW_STACK 2, 0x77, 0
END(by_memory)

/* Marked as a signal's frame, so that gdb accepts a caller on a lower stack. */
BEGIN(marked)
    .cfi_signal_frame
    KEEP_ON_NEW_STACK 2, 0x77, 0
END(marked)

/* With DW_OP_reg7 for the register's value, as in Wasmtime. */
BEGIN(by_register_name)
    KEEP_ON_NEW_STACK 1, 0x57
END(by_register_name)

/* Through a record of the parent stack, as in OCaml's effect handlers. */
BEGIN(by_two_loads)
    mov %rsp, -8(%rsi)
    lea -16(%rsi), %rax
    mov %rax, -32(%rsi)
    lea -32(%rsi), %rsp
    /* CFA = *(*rsp + 8) + 8 */
    .cfi_escape 0x0f, 8, 0x77, 0, 0x06, 0x23, 8, 0x06, 0x23, 8
    call *%rdi
    mov 24(%rsp), %rsp
    .cfi_def_cfa %rsp, 8
END(by_two_loads)

/* The old stack pointer stays in a register, as in stacker and gcc's split stacks with rbp. */
.macro KEEP_IN register
    push \register
    .cfi_adjust_cfa_offset 8
    .cfi_offset \register, -16
    mov %rsp, \register
    .cfi_def_cfa_register \register
    mov %rsi, %rsp
    call *%rdi
    mov \register, %rsp
    .cfi_def_cfa_register %rsp
    pop \register
    .cfi_adjust_cfa_offset -8
    .cfi_restore \register
.endm

BEGIN(by_rbp)
    KEEP_IN %rbp
END(by_rbp)

/* The kernel's walker does not follow this register. */
BEGIN(by_r13)
    KEEP_IN %r13
END(by_r13)

/* The return address and the stack pointer are both saved values, as in `swapcontext`'s kin. */
BEGIN(by_saved_sp)
    mov (%rsp), %rax
    mov %rax, -32(%rsi)
    lea 8(%rsp), %rax
    mov %rax, -24(%rsi)
    lea -32(%rsi), %rsp
    .cfi_def_cfa %rsp, 32
    .cfi_offset %rip, -32
    .cfi_offset %rsp, -24
    call *%rdi
    mov 8(%rsp), %rax
    lea -8(%rax), %rsp
    .cfi_def_cfa %rsp, 8
    .cfi_offset %rip, -8
    .cfi_restore %rsp
END(by_saved_sp)

    .section .note.GNU-stack, "", @progbits
