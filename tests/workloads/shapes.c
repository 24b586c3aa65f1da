/* shapes FUNCTION HOME SECONDS: main calls a copy of FUNCTION of shapes.S, which a perf map names.
   The copy lies in "anonymous" memory, in a "file" or in the program's own "data". With "dump" it is
   anonymous, and a jitdump names it. With "rewritten" it becomes small_frame at half-time, and with
   "moved" it goes to another address then. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdint.h>
#include <sys/mman.h>
#include "modes.h"

extern const char shapes_start[], shapes_end[], _start[];
static const char *const NAMES[] = {
    "frameless", "short_calls", "short_callee", "false_frame_pointer", "outer_frame_pointer",
    "keeps_no_frame", "interpreter", "handler", "pushes_arguments", "pops_arguments", "large_frame",
};
static char data[8192] __attribute__((aligned(4096))) = {1};

NOINLINE void payload(void) { burn(0.001); KEEP_FRAME(); }

NOINLINE void calls_copy(void (*function)(void)) { function(); KEEP_FRAME(); }

static char *copy_of(char *code, const char *name) {
    return code + ((char *)dlsym(RTLD_DEFAULT, name) - shapes_start);
}

static void log_code(FILE *dump, char *code, const char *name, uint64_t index) {
    uint64_t size = 56 + strlen(name) + 1 + 64, now = wall_seconds() * 1e9;
    uint64_t record[] = {size << 32, now, 0, (uint64_t)code, (uint64_t)code, 64, index};
    fwrite(record, sizeof record, 1, dump);
    fwrite(name, strlen(name) + 1, 1, dump);
    fwrite(code, 64, 1, dump);
}

int main(int argc, char **argv) {
    if (argc != 4) return 2;
    char *code = data, path[64];
    int is_dump = strcmp(argv[2], "dump") == 0, rights = PROT_READ | PROT_WRITE;
    if (strcmp(argv[2], "file") == 0) {
        int file = open("/tmp/arena", O_RDWR | O_CREAT, 0600);
        if (ftruncate(file, 8192)) return 1;
        code = mmap(NULL, 4096, rights, MAP_SHARED, file, 4096);
    } else if (strcmp(argv[2], "data") != 0) {
        code = mmap(NULL, 4096, rights, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    }
    memcpy(code, shapes_start, shapes_end - shapes_start);
    mprotect(code, 4096, PROT_READ | PROT_EXEC);

    snprintf(path, sizeof path, is_dump ? "/tmp/jit-%d.dump" : "/tmp/perf-%d.map", getpid());
    FILE *names = fopen(path, "w+");
    if (is_dump) {
        mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, fileno(names), 0);
        fwrite((uint32_t[10]){0x4a695444, 1, 40, 62}, 40, 1, names);
    }
    for (size_t index = 0; index < sizeof NAMES / sizeof *NAMES; index++) {
        if (is_dump) log_code(names, copy_of(code, NAMES[index]), NAMES[index], index);
        else fprintf(names, "%lx 40 %s\n", (uintptr_t)copy_of(code, NAMES[index]), NAMES[index]);
    }
    /* The dump stays in its buffer until the end, as CPython's does. */
    if (!is_dump) fflush(names);

    void (*function)(void (*)(void), const char *) = (void *)copy_of(code, argv[1]);
    if (strcmp(argv[2], "rewritten") == 0 || strcmp(argv[2], "moved") == 0) {
        mprotect(code, 4096, rights | PROT_EXEC);
        FOR_SECONDS(atof(argv[3]) / 2) calls_copy((void *)function);
        /* A sample is read a moment after it is taken. */
        usleep(300000);
        if (argv[2][0] == 'r') {
            memcpy((void *)function, copy_of(code, "small_frame"), 64);
        } else {
            char *far = mremap(code, 4096, 4096, MREMAP_MAYMOVE | MREMAP_FIXED, (void *)0x10000000);
            function = (void *)copy_of(far, argv[1]);
        }
        FOR_SECONDS(atof(argv[3])) calls_copy((void *)function);
        return 0;
    }
    FOR_SECONDS(atof(argv[3])) function(payload, _start + 1);
    if (!is_dump) return 0;
    usleep(300000);
    log_code(names, (char *)function, "compiled_afterwards", 100);
}
