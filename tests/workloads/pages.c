// Gets and gives back memory in each way that the kernel has. Each function of 16 MiB says in its name
// how much of that stays resident. With `wait`, it first touches 24 MiB, and waits for SIGUSR1 before
// and after the rest.

#define _GNU_SOURCE
#include <fcntl.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define STEP __attribute__((noipa)) static
#define SIZE (16 << 20)

static char *map(size_t size, int flags) {
    char *start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_ANONYMOUS | flags, -1, 0);
    if (start == MAP_FAILED) abort();
    return start;
}

__attribute__((always_inline)) static inline char *touch(char *start, size_t size) {
    for (size_t at = 0; at < size; at += 4096) ((volatile char *)start)[at] = 1;
    return start;
}

#define FRESH touch(map(SIZE, MAP_PRIVATE), SIZE)

STEP char *all_kept(void) { return FRESH; }
STEP void none_unmapped(void) { munmap(FRESH, SIZE); }
STEP void half_unmapped(void) { munmap(FRESH + SIZE / 4, SIZE / 2); }
STEP void half_advised(void) { madvise(FRESH, SIZE / 2, MADV_DONTNEED); }
STEP void half_shrunk(void) { mremap(FRESH, SIZE, SIZE / 2, 0); }
STEP void none_shared(void) { touch(map(SIZE, MAP_SHARED), SIZE); }
STEP void all_populated(void) { *map(SIZE, MAP_PRIVATE | MAP_POPULATE) = 1; }

STEP void none_replaced(void) {
    mmap(FRESH, SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
}

STEP void half_moved(void) {
    char *place = map(SIZE, MAP_PRIVATE);
    munmap(mremap(FRESH, SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, place), SIZE / 2);
}

STEP void half_below_break(void) {
    touch(sbrk(SIZE), SIZE);
    sbrk(-SIZE / 2);
}

STEP void none_only_read(void) {
    volatile char *start = map(SIZE, MAP_PRIVATE);
    for (size_t at = 0; at < SIZE; at += 4096) (void)start[at];
}

STEP void all_filled_by_kernel(void) {
    if (read(open("/dev/zero", O_RDONLY), map(SIZE, MAP_PRIVATE), SIZE) != SIZE) abort();
}

STEP void all_huge(void) {
    char *start = (char *)(((uintptr_t)map(SIZE + (2 << 20), MAP_PRIVATE) | ((2 << 20) - 1)) + 1);
    prctl(PR_SET_THP_DISABLE, 0, 0, 0, 0);
    madvise(start, SIZE, MADV_HUGEPAGE);
    touch(start, SIZE);
    prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
}

// The kernel takes these with no call of ours that says so, as when it swaps.
STEP void none_reclaimed(void) {
    char *start = FRESH;
    madvise(start, SIZE, MADV_FREE);
    if (madvise(start, SIZE, MADV_PAGEOUT)) abort();
}

// The child's copy of a page is no new memory of the child's.
STEP void none_copied(char *inherited) { touch(inherited, SIZE); }
STEP void all_in_child(void) { FRESH; }
STEP void before_profiling(void) { touch(map(24 << 20, MAP_PRIVATE), 24 << 20); }

static void pause_for(const char *news) {
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGUSR1);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    puts(news);
    fflush(stdout);
    sigwaitinfo(&signals, NULL);
}

int main(int count, char **arguments) {
    // A huge page could span the memory of two functions.
    prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
    int waits = count > 1 && strcmp(arguments[1], "wait") == 0;
    if (waits) {
        before_profiling();
        pause_for("ready");
    }
    char *kept = all_kept();
    if (!waits && fork() == 0) {
        none_copied(kept);
        all_in_child();
        _exit(0);
    }
    wait(NULL);
    none_unmapped();
    half_unmapped();
    half_advised();
    half_shrunk();
    none_shared();
    all_populated();
    none_replaced();
    half_moved();
    half_below_break();
    none_only_read();
    all_filled_by_kernel();
    all_huge();
    if (waits) {
        none_reclaimed();
        pause_for("done");
    }
}
