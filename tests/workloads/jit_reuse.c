/* jit_reuse SECONDS: main calls generated code, which calls burn. Its perf map names it `first` for
   SECONDS, and then, at the same address, `second` for a quarter of that. With FORK set, a child
   runs `first` while its parent already names the address `second`. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>
#include "burn.h"

/* push %rbp; mov %rsp,%rbp; call *%rdi; pop %rbp; ret */
static const unsigned char CODE[] = {0x55, 0x48, 0x89, 0xe5, 0xff, 0xd7, 0x5d, 0xc3};

static void announce(void *code, const char *name) {
    char path[64];
    snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, "a");
    fprintf(map, "%lx %zx %s\n", (unsigned long)code, sizeof CODE, name);
    fclose(map);
}

int main(int argc, char **argv) {
    double seconds = atof(argv[argc - 1]);
    int access = PROT_READ | PROT_WRITE | PROT_EXEC;
    void *code = memcpy(mmap(NULL, 4096, access, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), CODE, sizeof CODE);
    void (*run)(void (*)(double), double) = code;
    announce(code, "first");
    int forks = getenv("FORK") != NULL;
    if (!forks || fork() == 0) {
        run(burn, seconds);
        if (forks) _exit(0);
    }
    if (forks) usleep(200000);
    announce(code, "second");
    run(burn, seconds / 4);
    wait(NULL);
}
