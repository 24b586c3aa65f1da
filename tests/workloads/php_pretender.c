// Has the symbols and structures of a thread-safe PHP 8.2, and nothing else of it.
// Usage: php_pretender honest|looping|untyped SECONDS
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "burn.h"

#ifndef VERSION
#define VERSION "8.2"
#endif

enum { STRING = 6, USER_FUNCTION = 2, CALLED_FROM_C = 1 << 17 };

struct string {
    uint32_t references, type;
    uint64_t hash, length;
    char text[16];
};

const char version_header[] = "X-Powered-By: PHP/" VERSION ".0\r\n\r\n";
size_t executor_globals_offset = 64;

static pthread_key_t key;
static double seconds;

void *tsrm_get_ls_cache(void) { return pthread_getspecific(key); }

NOINLINE void execute_ex(void) {
    burn(seconds);
    __asm__ volatile("");
}

NOINLINE void zend_call_function(void) {
    execute_ex();
    __asm__ volatile("");
}

// Structures are arrays of words here, at the offsets of the table.
static void *run(void *mode) {
    struct string file = {1, STRING, 0, 13, "pretended.php"}, name = {1, STRING, 0, 4, "work"};
    uint64_t instruction[4] = {[3] = 7}, resources[128] = {0};
    uint64_t function[21] = {USER_FUNCTION, (uint64_t)&name, [10] = 1, (uint64_t)instruction,
                             [19] = (uint64_t)&file, 5};
    uint64_t frame[10] = {(uint64_t)instruction, [3] = (uint64_t)function, [5] = CALLED_FROM_C};
    if (!strcmp(mode, "looping")) frame[6] = (uint64_t)frame;
    if (!strcmp(mode, "untyped")) name = (struct string){1, 0, 0, 6, "secret"};
    resources[(executor_globals_offset + 488) / 8] = (uint64_t)frame;
    pthread_setspecific(key, resources);
    zend_call_function();
    pthread_setspecific(key, NULL);
    return NULL;
}

int main(int count, char **words) {
    pthread_t thread;
    if (count != 3 || pthread_key_create(&key, NULL)) return 2;
    seconds = atof(words[2]);
    return pthread_create(&thread, NULL, run, words[1]) || pthread_join(thread, NULL);
}
