// Reports its own blocks through OpenTelemetry's USDT points: every fourth of 2048, half of which it frees.

#include <stdlib.h>
#include <unistd.h>

#include "../../agent/preload/usdt.h"

SEMAPHORE(otel_memory, alloc);
SEMAPHORE(otel_memory, free);

static void *volatile last;

__attribute__((noipa)) static void reported(int number) {
    void *block = last = malloc(4096);
    long weight = 4 * 4096;
    if (number % 4 == 0 && otel_memory_alloc_semaphore) {
        USDT_POINT(otel_memory, alloc, "8@%0 -4@%1 8@%2", "r"(block), "r"(4096), "m"(weight));
    }
    if (number % 8 == 0) USDT_POINT(otel_memory, free, "8@%0", "r"(block));
}

int main(void) {
    for (int number = 0; number < 2048; number++) {
        reported(number);
        // Lets the profiler keep up on a busy machine.
        if (number % 128 == 0) usleep(10000);
    }
}
