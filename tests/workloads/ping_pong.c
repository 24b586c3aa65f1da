/* ping_pong ROUNDS FILE: two threads on one CPU pass a byte to and fro over pipes. Writes to FILE the
   nanoseconds that a switch took, and those that both threads spent off the CPU in all. */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include "modes.h"

static int there[2], back[2], rounds;
static _Atomic long off_cpu;

NOINLINE void play(int in, int out) {
    double start = wall_seconds() - thread_seconds();
    char byte;
    for (int round = 0; round < rounds; round++)
        if (read(in, &byte, 1) != 1 || write(out, &byte, 1) != 1) abort();
    off_cpu += (long)((wall_seconds() - thread_seconds() - start) * 1e9);
}

static void *other_side(void *unused) { play(there[0], back[1]); return unused; }

int main(int argc, char **argv) {
    if (argc != 3 || pipe(there) || pipe(back) || write(back[1], "x", 1) != 1) return 2;
    rounds = atoi(argv[1]);
    cpu_set_t one = {0};
    CPU_SET(sched_getcpu(), &one);
    sched_setaffinity(0, sizeof one, &one);
    pthread_t other;
    double start = wall_seconds();
    pthread_create(&other, NULL, other_side, NULL);
    play(back[0], there[1]);
    pthread_join(other, NULL);
    FILE *out = fopen(argv[2], "w");
    return !out || fprintf(out, "%.0f %ld\n", (wall_seconds() - start) * 1e9 / rounds / 2, off_cpu) < 0;
}
