/* Each function calls its first argument, from a frame that is hard to leave in its own way. */
#define BEGIN(name) .globl name; .type name, @function; name:
#define END(name) .size name, .-name
    .text

/* The frame is counted from r12, which the kernel's walker does not follow. */
BEGIN(counts_from_r12)
    .cfi_startproc
    push %r12
    .cfi_adjust_cfa_offset 8
    .cfi_offset %r12, -16
    mov %rsp, %r12
    .cfi_def_cfa_register %r12
    sub $200, %rsp
    and $-64, %rsp
    call *%rdi
    mov %r12, %rsp
    .cfi_def_cfa_register %rsp
    pop %r12
    .cfi_adjust_cfa_offset -8
    ret
    .cfi_endproc
END(counts_from_r12)

/* As in OpenSSL, the old stack pointer is kept in memory. */
BEGIN(keeps_sp_in_memory)
    .cfi_startproc
    mov %rsp, %rax
    .cfi_def_cfa_register %rax
    sub $200, %rsp
    and $-64, %rsp
    mov %rax, 8(%rsp)
    /* CFA = *(rsp + 8) + 8 */
    .cfi_escape 0x0f, 5, 0x77, 8, 0x06, 0x23, 8
    call *%rdi
    mov 8(%rsp), %rsp
    .cfi_def_cfa %rsp, 8
    ret
    .cfi_endproc
END(keeps_sp_in_memory)

/* No CFI, but a frame pointer. */
BEGIN(bare_with_frame_pointer)
    push %rbp
    mov %rsp, %rbp
    sub $64, %rsp
    call *%rdi
    leave
    ret
END(bare_with_frame_pointer)

/* Its CFI leaves out a frame of zeros, any of which would pass for the bottom of a fiber. */
.macro WRONG_CFI name, is_hidden
BEGIN(\name)
    .cfi_startproc
    sub $520, %rsp
    mov %rdi, %rdx
    mov %rsp, %rdi
    mov $65, %ecx
    xor %eax, %eax
    rep stosq
    call *%rdx
    .if \is_hidden
    lea 1f(%rip), %rax
    jmp *%rax
    .endif
1:  add $520, %rsp
    ret
    .cfi_endproc
END(\name)
.endm
WRONG_CFI wrong_cfi, 0
WRONG_CFI wrong_cfi_without_exit, 1

BEGIN(described_neighbour)
    .cfi_startproc
    sub $8, %rsp
    .cfi_adjust_cfa_offset 8
    call *%rdi
    hlt
    .cfi_endproc
END(described_neighbour)

/* No CFI and no frame pointer. Its neighbour's last rule would lead to the decoy. */
BEGIN(bare_with_decoy)
    push %rbp
    xor %ebp, %ebp
    mov %rsp, %rax
    sub $128, %rsp
    and $-64, %rsp
    mov %rax, (%rsp)
    lea described_neighbour+6(%rip), %rax
    mov %rax, 8(%rsp)
    call *%rdi
    mov (%rsp), %rsp
    pop %rbp
    ret
END(bare_with_decoy)

    .section .note.GNU-stack, "", @progbits
