/* Position-independent code without unwind information, for shapes.c to copy. Each function is
   `void NAME(void (*f)(void))`, and either calls f or spins for a moment by itself. */
#define BEGIN(name) .p2align 6, 0xcc; .globl name; name:
#define SPIN mov $200000, %ecx; 9: dec %ecx; jnz 9b
/* Goes on by a jump that no reading of the code can follow, as an interpreter does. */
#define DISPATCH lea 8f(%rip), %rax; jmp *%rax; 8:
    .section .rodata
BEGIN(shapes_start)

BEGIN(frameless)
    sub $8, %rsp
    call *%rdi
    add $8, %rsp
    ret

/* Most of its time goes to prologues and epilogues. */
BEGIN(short_calls)
    push %rbx
    mov $20000, %ebx
1:  call short_callee
    dec %ebx
    jnz 1b
    pop %rbx
    ret
BEGIN(short_callee)
    push %rbp
    mov %rsp, %rbp
    push %r12
    sub $24, %rsp
    add $24, %rsp
    pop %r12
    pop %rbp
    ret

/* rbp is a plain register, and points at what passes for a frame under the program's entry. */
BEGIN(false_frame_pointer)
    push %rbp
    push %rsi
    push $0
    mov %rsp, %rbp
    SPIN
    DISPATCH
    add $16, %rsp
    pop %rbp
    ret

/* rbp is still that of an outer frame, so following it would skip one. */
BEGIN(outer_frame_pointer)
    push %rbp
    mov %rsp, %rbp
    call keeps_no_frame
    pop %rbp
    ret
BEGIN(keeps_no_frame)
    push $0
    SPIN
    DISPATCH
    pop %rax
    ret

BEGIN(interpreter)
    push %rbp
    mov %rsp, %rbp
    push $0
    push $0
    lea handler(%rip), %rax
    call *%rax
    DISPATCH
    leave
    ret
BEGIN(handler)
    SPIN
    DISPATCH
    ret

BEGIN(pushes_arguments)
    sub $8, %rsp
    push $0
    push $0
    call pops_arguments
    add $8, %rsp
    ret
BEGIN(pops_arguments)
    SPIN
    ret $16

/* These two are alike until their epilogues. */
.macro FAR_EXIT size
    sub $\size, %rsp
    SPIN
    .nops 40
    add $\size, %rsp
    ret
.endm
BEGIN(large_frame)
    FAR_EXIT 24
BEGIN(small_frame)
    FAR_EXIT 8

BEGIN(shapes_end)
    .section .note.GNU-stack, "", @progbits
