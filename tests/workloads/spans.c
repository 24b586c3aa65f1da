/* spans SECONDS [LIBRARY]: the service "checkout", which publishes OpenTelemetry's process and thread
   context. Two threads each burn SECONDS in a request, in a half-written one, and outside any.
   The request's ids repeat one byte: 0xaa and 0x0a under request_a, 0xbb and 0x0b under request_b.
   A third thread stays blocked in the request 0xcc. It prints "ready", and starts on SIGUSR1; with
   the variable FOR_EVER it starts at once, and never ends. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include "burn.h"

enum { ROUNDS = 10 };

struct record {
    uint8_t trace_id[16], span_id[8], valid, reserved;
    uint16_t attribute_bytes;
};

__attribute__((weak)) void attach(void *record);
static void (*set_context)(void *);
static double seconds;

static void publish_process_context(void) {
    /* ProcessContext { resource { attributes { key, value { string_value } } } } */
    static const char payload[] = "\n\x1c\n\x1a\n\x0cservice.name\x12\n\n\x08" "checkout";
    struct header {
        char signature[8];
        uint32_t version, payload_bytes;
        uint64_t published_at;
        const void *payload;
    } header = {{'O', 'T', 'E', 'L', '_', 'C', 'T', 'X'}, 2, sizeof payload - 1, 1, strdup(payload)};
    int file = memfd_create("OTEL_CTX", MFD_CLOEXEC);
    if (ftruncate(file, sizeof header)) abort();
    memcpy(mmap(0, sizeof header, PROT_READ | PROT_WRITE, MAP_PRIVATE, file, 0), &header, sizeof header);
}

static void begin(struct record *record, int byte, int valid) {
    *record = (struct record){.valid = valid};
    memset(record->trace_id, byte, 16);
    memset(record->span_id, byte & 15, 8);
    set_context(record);
}

NOINLINE void request_a(void) { burn(seconds / ROUNDS); usleep(12000); KEEP_FRAME(); }
NOINLINE void request_b(void) { burn(seconds / ROUNDS); usleep(12001); KEEP_FRAME(); }
NOINLINE void request_c(void) { pause(); KEEP_FRAME(); }
NOINLINE void outside(void) { burn(seconds / ROUNDS / 2); KEEP_FRAME(); }

static void *serve(void *is_second) {
    struct record record;
    for (int round = 0; round < ROUNDS || getenv("FOR_EVER"); round++) {
        outside();
        begin(&record, 0xdd, 0);
        outside();
        begin(&record, is_second ? 0xbb : 0xaa, 1);
        is_second ? request_b() : request_a();
        set_context(0);
    }
    return 0;
}

static void *stay_blocked(void *unused) {
    struct record record;
    begin(&record, 0xcc, 1);
    puts("ready");
    fflush(stdout);
    request_c();
    return unused;
}

int main(int argc, char **argv) {
    seconds = atof(argv[1]);
    set_context = argc > 2 ? (void (*)(void *))dlsym(dlopen(argv[2], RTLD_NOW), "attach") : attach;
    publish_process_context();
    sigset_t start;
    sigemptyset(&start);
    sigaddset(&start, SIGUSR1);
    sigprocmask(SIG_BLOCK, &start, 0);
    pthread_t blocked, second;
    pthread_create(&blocked, 0, stay_blocked, 0);
    int number;
    if (!getenv("FOR_EVER")) sigwait(&start, &number);
    pthread_create(&second, 0, serve, &start);
    serve(0);
    pthread_join(second, 0);
}
