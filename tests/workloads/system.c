/* system MODE SECONDS: spends its time in code that is not its own, under a function named as the
   mode is: in_syscall, in_fault, in_vdso, in_stub (a PLT entry) or in_vfork. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include "modes.h"

static char buffer[1 << 20];
/* Declared here, since its header makes it a macro and no call. */
int toascii(int);

NOINLINE void in_syscall(double seconds) {
    int zeroes = open("/dev/zero", O_RDONLY);
    REPEAT_FOR(seconds) if (read(zeroes, buffer, sizeof buffer) < 0) abort();
}

NOINLINE void in_fault(double seconds) {
    volatile char *pages = mmap(NULL, 1 << 20, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REPEAT_FOR(seconds) {
        for (int offset = 0; offset < 1 << 20; offset += 4096) pages[offset] = 1;
        madvise((void *)pages, 1 << 20, MADV_DONTNEED);
    }
}

NOINLINE void in_vdso(double seconds) {
    struct timespec now;
    REPEAT_FOR(seconds) for (int i = 0; i < 10000; i++) clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
}

NOINLINE void in_stub(double seconds) {
    REPEAT_FOR(seconds) for (int i = 0; i < 2000; i++) if (toascii(i) < 0) abort();
}

NOINLINE void in_vfork(double seconds) {
    REPEAT_FOR(seconds) {
        if (vfork() == 0) _exit(0);
        wait(NULL);
    }
}

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    double seconds = atof(argv[2]);
    if (MODE("in_syscall")) in_syscall(seconds);
    if (MODE("in_fault")) in_fault(seconds);
    if (MODE("in_vdso")) in_vdso(seconds);
    if (MODE("in_stub")) in_stub(seconds);
    if (MODE("in_vfork")) in_vfork(seconds);
}
