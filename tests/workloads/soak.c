/* The churn of `cargo xtask soak`. Built as a library, it gives `work`.
 *   soak                  burns 2 ms and exits
 *   soak threads COUNT    keeps COUNT threads alive, each for a few seconds
 *   soak processes COUNT  starts itself COUNT times a second, for ever
 *   soak libraries FILE…  loads, calls and unloads each in turn, for ever */
#include <dlfcn.h>
#include <pthread.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>
#include "burn.h"

NOINLINE void work(void) { burn(0.002); KEEP_FRAME(); }

static void *live_briefly(void *unused) {
    for (int round = 0; round < 3; round++) {
        for (int i = 0; i < 100000; i++) __asm__ volatile("");
        sleep(3);
    }
    return unused;
}

static int keep_threads(int count) {
    pthread_t *threads = calloc(count, sizeof *threads);
    for (long turn = 0;; turn++) {
        if (turn >= count) pthread_join(threads[turn % count], NULL);
        if (pthread_create(&threads[turn % count], NULL, live_briefly, NULL)) return 1;
        usleep(2000);
    }
}

static int start_processes(int count, char *self) {
    for (double due = wall_seconds();; due += 1.0 / count) {
        double early = due - wall_seconds();
        if (early > 0) usleep(early * 1e6);
        pid_t child;
        if (posix_spawn(&child, self, NULL, NULL, (char *[]){self, NULL}, (char *[]){NULL})) return 1;
        waitpid(child, NULL, 0);
    }
}

static int cycle_libraries(int count, char **paths) {
    for (long turn = 0;; turn++) {
        void *library = dlopen(paths[turn % count], RTLD_NOW);
        if (!library) return 1;
        ((void (*)(void))dlsym(library, "work"))();
        dlclose(library);
        usleep(40000);
    }
}

int main(int argc, char **argv) {
    if (argc > 2 && !strcmp(argv[1], "threads")) return keep_threads(atoi(argv[2]));
    if (argc > 2 && !strcmp(argv[1], "processes")) return start_processes(atoi(argv[2]), argv[0]);
    if (argc > 2) return cycle_libraries(argc - 2, argv + 2);
    work();
}
