/* A seed for the searches of a binary: an allocator, a USDT point, and OpenTelemetry's thread context. */
__thread void *otel_thread_ctx_v1;

void *malloc(unsigned long size) {
    __asm__ volatile("1: nop\n"
                     ".pushsection .note.stapsdt, \"\", @note\n"
                     ".long 8, 3f - 2f, 3\n"
                     ".asciz \"stapsdt\"\n"
                     "2: .quad 1b, 0, 0\n"
                     ".asciz \"app\", \"point\", \"8@%rdi\"\n"
                     "3: .balign 4\n"
                     ".popsection");
    return (char *)otel_thread_ctx_v1 + size;
}
