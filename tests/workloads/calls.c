/* calls ROUNDS THREADS: a known tree of calls, with recursion and a tail call, for XRay to log. */
#include <pthread.h>
#include <stdlib.h>
#include "burn.h"

#define MAX_THREADS 16

static inline void inlined(void) { __asm__ volatile("nop"); }

/* Its first instruction is another function's. */
NOINLINE void leaf(void) { inlined(); }
NOINLINE void jumps_to_leaf(void) { KEEP_FRAME(); leaf(); }
NOINLINE void twice(void) { leaf(); leaf(); KEEP_FRAME(); }

NOINLINE void descend(int depth) {
    if (depth > 1) descend(depth - 1);
    KEEP_FRAME();
}

/* A round makes eight calls. */
NOINLINE void *work(void *rounds) {
    for (long round = 0; round < *(long *)rounds; round++) {
        twice();
        jumps_to_leaf();
        descend(3);
    }
    return NULL;
}

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    long rounds = strtol(argv[1], NULL, 10), count = strtol(argv[2], NULL, 10);
    if (count > MAX_THREADS) return 2;
    pthread_t threads[MAX_THREADS];
    for (int i = 1; i < count; i++) pthread_create(&threads[i], NULL, work, &rounds);
    work(&rounds);
    for (int i = 1; i < count; i++) pthread_join(threads[i], NULL);
}
