/* mappings COUNT SECONDS: makes COUNT executable mappings, then burns under main, crowded. */
#include <sys/mman.h>
#include "modes.h"

NOINLINE void crowded(double seconds) { burn(seconds); KEEP_FRAME(); }

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    for (int i = 0; i < atoi(argv[1]); i++) {
        /* Neighbours with equal rights would be joined. */
        int rights = PROT_EXEC | PROT_READ | (i % 2 ? PROT_WRITE : 0);
        if (mmap(NULL, 4096, rights, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == MAP_FAILED) return 1;
    }
    crowded(atof(argv[2]));
    KEEP_FRAME();
}
