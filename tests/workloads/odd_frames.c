/* odd_frames MODE SECONDS: burns under main, the function named MODE, and payload. */
#include <sys/mman.h>
#include <ucontext.h>
#include "modes.h"

typedef void Caller(void (*)(void));
Caller counts_from_r12, keeps_sp_in_memory, bare_with_frame_pointer, bare_with_decoy;
Caller wrong_cfi, wrong_cfi_without_exit;

static double seconds;

NOINLINE void payload(void) { burn(seconds); KEEP_FRAME(); }

NOINLINE __attribute__((noreturn)) void never_returns(void) { payload(); _exit(0); }
NOINLINE void ends_in_call(void) { never_returns(); }

NOINLINE void realigned(int size) {
    char aligned[64] __attribute__((aligned(256))), sized[size];
    __asm__ volatile("" : : "r"(aligned), "r"(sized) : "memory");
    payload();
    KEEP_FRAME();
}

/* As rustc has. Its pages are never touched. */
NOINLINE void huge_frame(void) {
    char locals[3 << 20];
    __asm__ volatile("" : : "r"(locals) : "memory");
    payload();
    KEEP_FRAME();
}

NOINLINE void fiber_body(void) { payload(); KEEP_FRAME(); }

/* The fiber's stack is full of return addresses that lead nowhere. */
NOINLINE void fiber(void) {
    static void *stack[8192];
    for (int i = 0; i < 8192; i++) stack[i] = __builtin_return_address(0);
    ucontext_t here, there;
    getcontext(&there);
    there.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack - 4096};
    there.uc_link = &here;
    makecontext(&there, fiber_body, 0);
    swapcontext(&here, &there);
}

NOINLINE void below_hole(char *hole) {
    char spacer[8192];
    __asm__ volatile("" : : "r"(spacer) : "memory");
    madvise((void *)((unsigned long)hole & -4096), 4096, MADV_DONTNEED);
    payload();
    _exit(0);
}

/* The page that holds its return address is dropped. */
NOINLINE void hole(void) { below_hole((char *)__builtin_frame_address(0) + 8); KEEP_FRAME(); }

NOINLINE void above_hole(void) {
    char spacer[8192];
    __asm__ volatile("" : : "r"(spacer) : "memory");
    hole();
    KEEP_FRAME();
}

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    seconds = atof(argv[2]);
    if (MODE("counts_from_r12")) counts_from_r12(payload);
    if (MODE("keeps_sp_in_memory")) keeps_sp_in_memory(payload);
    if (MODE("bare_with_frame_pointer")) bare_with_frame_pointer(payload);
    if (MODE("bare_with_decoy")) bare_with_decoy(payload);
    if (MODE("wrong_cfi")) wrong_cfi(payload);
    if (MODE("wrong_cfi_without_exit")) wrong_cfi_without_exit(payload);
    if (MODE("realigned")) realigned(argc * 100);
    if (MODE("huge_frame")) huge_frame();
    if (MODE("fiber")) fiber();
    if (MODE("hole")) above_hole();
    if (MODE("ends_in_call")) ends_in_call();
}
