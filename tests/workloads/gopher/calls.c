//go:build cgo

#include <pthread.h>
#include "../burn.h"
#include "_cgo_export.h"

NOINLINE void into_c(double seconds) { burn(seconds); KEEP_FRAME(); }
NOINLINE void through_c(double seconds) { backInGo(seconds); KEEP_FRAME(); }

static void *start(void *seconds) {
    through_c(*(double *)seconds);
    return NULL;
}

void from_c_thread(double seconds) {
    pthread_t thread;
    pthread_create(&thread, NULL, start, &seconds);
    pthread_join(thread, NULL);
}
