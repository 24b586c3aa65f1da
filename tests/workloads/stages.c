/* stages SECONDS: a pipeline of five stages. With -DSLOWER, checksum adds 5% to the whole. */
#include <stdlib.h>
#include "burn.h"

#ifdef SLOWER
#define CHECKSUM_SHARE 0.15
#else
#define CHECKSUM_SHARE 0.10
#endif

/* A macro, so that each stage has the time as its own. */
#define STAGE(name)                                                  \
    static NOINLINE void name(double seconds) {                      \
        REPEAT_FOR(seconds) {                                        \
            for (int i = 0; i < 200000; i++) __asm__ volatile("");   \
        }                                                            \
        __asm__ volatile("# " #name);                                \
    }

STAGE(lex)
STAGE(parse)
STAGE(optimize)
STAGE(encode)
STAGE(checksum)

static NOINLINE void load(double s) { lex(s * 0.15); parse(s * 0.25); KEEP_FRAME(); }
static NOINLINE void store(double s) { encode(s * 0.2); checksum(s * CHECKSUM_SHARE); KEEP_FRAME(); }

int main(int argc, char **argv) {
    double seconds = argc > 1 ? atof(argv[1]) : 1;
    load(seconds);
    optimize(seconds * 0.3);
    store(seconds);
}
