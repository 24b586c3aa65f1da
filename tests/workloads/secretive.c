/* secretive: burns under main, guard, with a password on its stack and a name that clears terminals. */
#include <sys/prctl.h>
#include "burn.h"

NOINLINE void guard(void) {
    volatile char stack[1024];
    for (unsigned i = 0; i < sizeof stack; i++) stack[i] = "hunter2!"[i % 8];
    burn(0.3);
    KEEP_FRAME();
}

int main(void) {
    prctl(PR_SET_NAME, "odd\033[2J\n\"name");
    guard();
    KEEP_FRAME();
}
