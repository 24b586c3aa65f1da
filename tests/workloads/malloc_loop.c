// Prints the nanoseconds of CPU time that a `malloc` and `free` of 16 to 128 bytes take.

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static void *volatile last;

int main(int count, char **arguments) {
    long rounds = count > 1 ? atol(arguments[1]) : 1;
    clock_t start = clock();
    for (long round = 0; round < rounds; round++) {
        last = malloc(16 + round % 8 * 16);
        free(last);
    }
    printf("%.2f\n", (double)(clock() - start) / CLOCKS_PER_SEC * 1e9 / rounds);
}
