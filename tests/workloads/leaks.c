// Leaks 32 MiB in small blocks, each of which a short-lived block of its size has touched first.

#include <stdlib.h>
#include <string.h>

static void *volatile last;

__attribute__((noipa)) static void parse_request(void) {
    last = memset(malloc(256), 1, 256);
    free(last);
}

__attribute__((noipa)) static void remember_session(void) { last = memset(malloc(256), 2, 256); }

int main(void) {
    for (int request = 0; request < 128 << 10; request++) {
        parse_request();
        remember_session();
    }
}
