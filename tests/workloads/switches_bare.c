/* Goes through the functions of switches.S for ever, without libc, for the oracle's saved states:
   gcc -O2 -static -nostdlib -s -Wl,-z,noseparate-code switches_bare.c switches.S */
typedef void Switch(void (*)(void), char *);
Switch by_memory, marked, by_two_loads, by_rbp, by_r13, by_saved_sp;

static char stacks[2][1024] __attribute__((aligned(4096)));
static unsigned round;

__attribute__((noinline)) static void spin(void) {
    for (int i = 0; i < 4; i++) __asm__ volatile("");
}

__attribute__((noinline)) static void realigned(void) {
    char aligned[32] __attribute__((aligned(64))), sized[round % 8 + 1];
    __asm__ volatile("" : : "r"(aligned), "r"(sized) : "memory");
    spin();
    __asm__ volatile("");
}

__attribute__((noinline)) static void inner(void) {
    static Switch *const all[] = {by_memory, marked, by_two_loads, by_rbp, by_r13, by_saved_sp};
    all[round % 6](realigned, stacks[1]);
    __asm__ volatile("");
}

__attribute__((used)) static void run(void) {
    for (;; round++) marked(inner, stacks[1] + 1024);
}

__asm__(".globl _start; _start: .cfi_startproc; .cfi_undefined rip; call run; hlt; .cfi_endproc");
