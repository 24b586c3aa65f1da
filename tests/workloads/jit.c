/* jit SECONDS: main calls generated code, which calls burn. Its perf map names it generated_first
   and, from half-time on at another address, generated_second. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include "burn.h"

/* push %rbp; mov %rsp,%rbp; call *%rdi; pop %rbp; ret */
static const unsigned char CODE[] = {0x55, 0x48, 0x89, 0xe5, 0xff, 0xd7, 0x5d, 0xc3};

int main(int argc, char **argv) {
    const char *names[] = {"generated_first", "generated_second"};
    char path[64];
    snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
    for (int half = 0; half < 2; half++) {
        void *code = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        memcpy(code, CODE, sizeof CODE);
        mprotect(code, 4096, PROT_READ | PROT_EXEC);
        FILE *map = getenv("NO_MAP") ? NULL : fopen(path, "a");
        if (map) {
            fprintf(map, "%lx %zx %s\n", (unsigned long)code, sizeof CODE, names[half]);
            fclose(map);
        }
        ((void (*)(void (*)(double), double))code)(burn, atof(argv[argc - 1]) / 2);
    }
}
