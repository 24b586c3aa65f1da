/* crowd MODE SECONDS: four threads on one CPU. busy: they only burn. mixed: they burn, sleep and
   contend for a lock. Each prints its id, then in nanoseconds its lifetime and, from the kernel's
   schedstat, its time on the CPU and on the run queue. */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include "modes.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static double seconds, born[4];
static int is_mixed;

NOINLINE void *live(void *birth) {
    while (wall_seconds() < *(double *)birth + seconds) {
        burn(0.011);
        if (!is_mixed) continue;
        usleep(31000);
        pthread_mutex_lock(&lock);
        burn(0.003);
        usleep(7000);
        pthread_mutex_unlock(&lock);
    }
    long on_cpu, on_queue;
    FILE *statistics = fopen("/proc/thread-self/schedstat", "r");
    if (!statistics || fscanf(statistics, "%ld %ld", &on_cpu, &on_queue) != 2) abort();
    printf("%d %.0f %ld %ld\n", gettid(), (wall_seconds() - *(double *)birth) * 1e9, on_cpu, on_queue);
    return NULL;
}

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    is_mixed = MODE("mixed");
    seconds = atof(argv[2]);
    cpu_set_t one = {0};
    CPU_SET(sched_getcpu(), &one);
    sched_setaffinity(0, sizeof one, &one);
    pthread_t threads[4];
    for (int i = 0; i < 4; i++) {
        born[i] = wall_seconds();
        pthread_create(&threads[i], NULL, live, &born[i]);
    }
    for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
}
