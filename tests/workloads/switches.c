/* switches FUNCTION PLACE SECONDS: a thread burns on a second stack, to which FUNCTION of switches.S
   takes it. That stack lies "below" or "above" the thread's own. With "nested", it goes through many. */
#include <dlfcn.h>
#include <pthread.h>
#include <sys/mman.h>
#include "modes.h"

enum { MIB = 1 << 20, SEGMENTS = 20 };

static void (*on_stack)(void (*)(void), char *);
static char *area, *place;
static double seconds;

NOINLINE void payload(void) { burn(seconds); KEEP_FRAME(); }

NOINLINE void segment(void) {
    static int depth;
    depth++;
    /* Up and down by turns. */
    on_stack(depth < SEGMENTS ? segment : payload, area + (depth % 2 ? 33 + depth : 24 - depth) * MIB);
    KEEP_FRAME();
}

NOINLINE void *worker(void *argument) {
    if (strcmp(place, "nested") == 0) segment();
    else on_stack(payload, area + (strcmp(place, "below") == 0 ? 1 : 64) * MIB);
    KEEP_FRAME();
    return argument;
}

int main(int argc, char **argv) {
    if (argc != 4) return 2;
    on_stack = dlsym(RTLD_DEFAULT, argv[1]);
    place = argv[2];
    seconds = atof(argv[3]);
    area = mmap(NULL, 64 * MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstack(&attributes, area + 28 * MIB, MIB);
    pthread_create(&thread, &attributes, worker, NULL);
    return pthread_join(thread, NULL);
}
