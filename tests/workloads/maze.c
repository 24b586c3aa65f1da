/* maze SECONDS [DEPTH]: burns at the end of random paths, so that hardly two samples share a stack. */
#include <stdlib.h>
#include "burn.h"

static void step(int depth);

NOINLINE void left(int depth) { step(depth); __asm__ volatile("nop"); }
NOINLINE void right(int depth) { step(depth); __asm__ volatile("nop; nop"); }

static NOINLINE void step(int depth) {
    if (depth == 0) {
        for (int i = 0; i < 50000; i++) __asm__ volatile("");
    } else {
        (rand() & 1 ? left : right)(depth - 1);
    }
    KEEP_FRAME();
}

int main(int argc, char **argv) {
    double seconds = argc > 1 ? atof(argv[1]) : 2;
    int depth = argc > 2 ? atoi(argv[2]) : 24;
    REPEAT_FOR(seconds) step(depth);
}
