// A server with no end of requests. It prints "ready", and on SIGUSR1 serves REQUESTS of them, with
// PAUSE microseconds between them, and prints "done". Each leaks BYTES.
// Usage: serves REQUESTS PAUSE BYTES [now]

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "../../agent/preload/usdt.h"

SEMAPHORE(shop, request);

static void *volatile last;

__attribute__((noipa)) static void parse(size_t bytes) {
    last = malloc(bytes);
    free(last);
}

__attribute__((noipa)) static void leak(size_t bytes) { last = memset(malloc(bytes), 1, bytes); }

__attribute__((noipa)) void serve(size_t bytes) {
    if (shop_request_semaphore) USDT_POINT(shop, request, "8@%0", "r"(bytes));
    syscall(SYS_getppid);
    parse(bytes);
    leak(bytes);
    last = NULL;
}

int main(int count, char **arguments) {
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGUSR1);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    setvbuf(stdout, NULL, _IONBF, 0);
    puts("ready");
    for (int round = 1; count > 4 || sigwaitinfo(&signals, NULL); round++) {
        for (int left = atoi(arguments[1]); left > 0; left--) {
            serve(atol(arguments[3]));
            if (atoi(arguments[2])) usleep(atoi(arguments[2]));
        }
        printf("done %d\n", round);
        if (count > 4) break;
    }
}
