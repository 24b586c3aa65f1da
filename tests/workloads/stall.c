// A service whose requests stall once, for 300 ms, while `reload` holds their lock. Two more workers
// are parked throughout. It runs for SECONDS, and prints the stall's start and end since the epoch.
// Usage: stall SECONDS
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#define FRAME __attribute__((noinline, optimize("no-optimize-sibling-calls")))

static pthread_mutex_t table = PTHREAD_MUTEX_INITIALIZER, jobs = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t has_job = PTHREAD_COND_INITIALIZER;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_REALTIME, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

FRAME static void compute(double seconds) {
    for (double end = now() + seconds; now() < end;)
        for (volatile int round = 0; round < 2000; round++) {}
}

FRAME static void look_up(void) {
    pthread_mutex_lock(&table);
    pthread_mutex_unlock(&table);
}

FRAME static void *serve(void *name) {
    pthread_setname_np(pthread_self(), name);
    for (;;) {
        usleep(2000);
        look_up();
        compute(0.0002);
    }
    return NULL;
}

FRAME static void *spare(void *name) {
    pthread_setname_np(pthread_self(), name);
    pthread_mutex_lock(&jobs);
    for (;;) pthread_cond_wait(&has_job, &jobs);
    return NULL;
}

FRAME static void reload(void) {
    pthread_mutex_lock(&table);
    double start = now();
    compute(0.3);
    printf("%.6f %.6f\n", start, now());
    pthread_mutex_unlock(&table);
}

int main(int argc, char **argv) {
    double seconds = argc > 1 ? atof(argv[1]) : 10;
    pthread_t thread;
    pthread_create(&thread, NULL, serve, "server");
    pthread_create(&thread, NULL, spare, "spare");
    pthread_create(&thread, NULL, spare, "spare");
    usleep(seconds * 0.6e6);
    reload();
    usleep(seconds * 0.4e6);
}
