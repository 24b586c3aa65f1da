/* layers SECONDS: the stack is main, entry, outer, middle and inner (both inlined), burn.
   -DLIBRARY leaves out main, and -DCALLER all but main. With -DTHREAD, a thread calls entry. */
#include <pthread.h>
#include <stdlib.h>
#include "burn.h"

#define INLINE static inline __attribute__((always_inline))

void entry(double seconds);

#ifndef CALLER
INLINE void inner(double seconds) { burn(seconds); KEEP_FRAME(); }
INLINE void middle(double seconds) { inner(seconds); KEEP_FRAME(); }

/* --gc-sections leaves its DWARF at address 0, from where it reaches over the live code. */
__attribute__((visibility("hidden"))) void dropped(double seconds) {
    middle(seconds);
    __asm__ volatile(".skip 65536, 0x90");
}

NOINLINE void exported_neighbour(void) { KEEP_FRAME(); }
static NOINLINE void outer(double seconds) { middle(seconds); KEEP_FRAME(); }
NOINLINE void entry(double seconds) { outer(seconds); KEEP_FRAME(); }
#endif

#ifndef LIBRARY
static __attribute__((unused)) void *in_thread(void *seconds) {
    entry(atof(seconds));
    return NULL;
}

int main(int argc, char **argv) {
#ifdef THREAD
    pthread_t thread;
    pthread_create(&thread, NULL, in_thread, argv[argc - 1]);
    pthread_join(thread, NULL);
#else
    entry(atof(argv[argc - 1]));
#endif
}
#endif
