/* plugins ROUNDS SECONDS LIBRARY...: in each round, loads each build of plugin.c, has it burn for
   SECONDS and unloads it. Prints where each one's entry lay. The first two are called through
   use_first and use_second. With ROUNDS 0, all stay loaded. */
#include <dlfcn.h>
#include "modes.h"

typedef void Entry(double);

__attribute__((noipa)) void use_first(Entry *entry, double seconds) { entry(seconds); KEEP_FRAME(); }
__attribute__((noipa)) void use_second(Entry *entry, double seconds) { entry(seconds); KEEP_FRAME(); }

int main(int argc, char **argv) {
    int rounds = atoi(argv[1]);
    for (int round = 0; round < rounds || round == 0; round++)
        for (int i = 3; i < argc; i++) {
            void *library = dlopen(argv[i], RTLD_NOW);
            if (!library) return fprintf(stderr, "%s\n", dlerror()), 1;
            Entry *entry = (Entry *)dlsym(library, "entry");
            printf("%p\n", (void *)entry);
            (i == 4 ? use_second : use_first)(entry, atof(argv[2]));
            if (rounds) dlclose(library);
        }
}
