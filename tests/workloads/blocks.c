// Allocates 16 MiB in each way that C has. Each function says in its name how much of that stays in use.
// With a library's path, it also calls that one's `all_in_plugin`.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define STEP __attribute__((noipa)) static
#define EACH 4096
#define REPEAT for (int block = 0; block < 4096; block++)

static void *volatile last, *volatile blocks[4096];

STEP void all_malloc(void) { REPEAT last = malloc(EACH); }
STEP void all_calloc(void) { REPEAT last = calloc(EACH / 8, 8); }
STEP void all_aligned(void) { REPEAT last = aligned_alloc(64, EACH); }
STEP void none_reallocated(void) { REPEAT blocks[block] = malloc(EACH); }
STEP void all_realloc(void) { REPEAT blocks[block] = realloc(blocks[block], EACH); }
STEP void none_freed_by_thread(void) { REPEAT blocks[block] = malloc(EACH); }
STEP void all_in_child(void) { REPEAT last = malloc(EACH); }

STEP void all_posix_memalign(void) {
    void *result;
    REPEAT if (posix_memalign(&result, 256, EACH) || (uintptr_t)result % 256) abort();
}

STEP void *all_in_thread(void *unused) {
    REPEAT free(blocks[block]);
    REPEAT last = malloc(EACH);
    return unused;
}

int main(int count, char **arguments) {
    volatile size_t too_much = SIZE_MAX / 2;
    if (dlerror() || (last = malloc(too_much)) || (last = calloc(too_much, 4)) || errno != ENOMEM) abort();
    all_malloc();
    if (fork() == 0) {
        all_in_child();
        _exit(0);
    }
    wait(NULL);
    all_calloc();
    all_aligned();
    all_posix_memalign();
    none_reallocated();
    all_realloc();
    none_freed_by_thread();
    pthread_t thread;
    pthread_create(&thread, NULL, all_in_thread, NULL);
    pthread_join(thread, NULL);
    if (count > 1) ((void (*)(void))dlsym(dlopen(arguments[1], RTLD_NOW), "all_in_plugin"))();
}
