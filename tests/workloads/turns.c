/* turns PROCESSES BUSY IDLE: so many processes, each of which for ever works for BUSY seconds, in
   stacks that vary and lead through the C library, and then sleeps for about IDLE seconds. With
   IDLE 0, each works once, when it gets SIGUSR1, and exits. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include "burn.h"

#ifndef IMAGE
#define IMAGE 0
#endif

static NOINLINE int compare(const void *a, const void *b) { return strcmp(a, b); }

NOINLINE void sort(void) {
    char words[200][16];
    for (int i = 0; i < 200; i++) snprintf(words[i], sizeof words[i], "%d", rand() + IMAGE);
    qsort(words, 200, sizeof words[0], compare);
    KEEP_FRAME();
}

NOINLINE void handle(int depth) {
    depth ? handle(depth - 1) : sort();
    KEEP_FRAME();
}

int main(int argc, char **argv) {
    if (argc != 4) return 2;
    sigset_t start;
    sigemptyset(&start);
    sigaddset(&start, SIGUSR1);
    sigprocmask(SIG_BLOCK, &start, 0);
    signal(SIGCHLD, SIG_IGN);
    for (int others = atoi(argv[1]) - 1; others > 0; others--)
        if (fork() == 0) _exit(execl(argv[0], argv[0], "1", argv[2], argv[3], NULL));
    srand(getpid());
    double idle = atof(argv[3]);
    /* On a busy machine, thousands would queue for the CPUs and starve all else. */
    if (idle > 0 && nice(19) < 0) return 1;
    do {
        idle > 0 ? usleep(idle * 2e6 * rand() / RAND_MAX) : sigwaitinfo(&start, 0);
        for (double end = thread_seconds() + atof(argv[2]); thread_seconds() < end;)
            for (int i = 0; i < 10; i++) handle(rand() % 24);
    } while (idle > 0);
}
