/* threads COUNT SECONDS [leave]: COUNT threads, named worker-N, share SECONDS of burn under work.
   With a third argument the main thread exits at once, and they start when a signal comes. */
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include "burn.h"

static double seconds;
static int waits_for_signal;
static sigset_t go;

NOINLINE void *work(void *number) {
    char name[16];
    snprintf(name, sizeof name, "worker-%d", (int)(long)number % 100000);
    pthread_setname_np(pthread_self(), name);
    if (waits_for_signal) sigwaitinfo(&go, NULL);
    burn(seconds);
    KEEP_FRAME();
    return NULL;
}

int main(int argc, char **argv) {
    int count = atoi(argv[1]);
    seconds = atof(argv[2]) / count;
    waits_for_signal = argc > 3;
    sigaddset(&go, SIGUSR1);
    pthread_sigmask(SIG_BLOCK, &go, NULL);
    pthread_t *threads = calloc(count, sizeof *threads);
    for (long i = 0; i < count; i++) pthread_create(&threads[i], NULL, work, (void *)i);
    if (waits_for_signal) {
        puts("ready");
        fflush(stdout);
        pthread_exit(NULL);
    }
    for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
}
