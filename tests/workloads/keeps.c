// Keeps 120 MiB in small blocks and 60 MiB in large ones, amid forty times as many short-lived blocks.
// With an argument, it keeps that fraction of both.

#include <stdlib.h>
#include <string.h>

#define KEPT __attribute__((noipa))

static void *volatile last;

KEPT static void keep_small(void) { last = memset(malloc(1016), 1, 1016); }
KEPT static void keep_large(void) { last = memset(malloc(1 << 20), 1, 1 << 20); }

KEPT static void churn(void) {
    for (int block = 0; block < 40; block++) {
        last = malloc(40 + block % 4 * 24);
        free(last);
    }
}

int main(int count, char **arguments) {
    int blocks = (120 << 10) / (count > 1 ? atoi(arguments[1]) : 1);
    for (int block = 0; block < blocks; block++) {
        churn();
        keep_small();
        if (block % 2048 == 0) keep_large();
    }
}
