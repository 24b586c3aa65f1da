/* pulse: for ever, burns 5 ms under main, beat and sleeps 20 ms under main, rest. */
#include <unistd.h>
#include "burn.h"

NOINLINE void beat(void) { burn(0.005); KEEP_FRAME(); }
NOINLINE void rest(void) { usleep(20000); KEEP_FRAME(); }

int main(void) {
    for (;;) {
        beat();
        rest();
    }
}
