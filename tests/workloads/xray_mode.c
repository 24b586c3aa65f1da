/* xray_mode MODE: logs a few calls in one of the XRay modes that a program must start and flush. */
#include <pthread.h>
#include "burn.h"

int __xray_log_select_mode(const char *mode);
int __xray_log_init_mode(const char *mode, const char *options);
int __xray_patch(void);
int __xray_log_finalize(void);
int __xray_log_flushLog(void);

NOINLINE void *work(void *unused) { burn(0.001); return unused; }

int main(int argc, char **argv) {
    if (argc != 2) return 2;
    __xray_log_select_mode(argv[1]);
    __xray_log_init_mode(argv[1], "no_flush=false");
    __xray_patch();
    pthread_t thread;
    pthread_create(&thread, NULL, work, NULL);
    pthread_join(thread, NULL);
    __xray_log_finalize();
    __xray_log_flushLog();
}
