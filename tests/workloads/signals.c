/* signals MODE SECONDS: burns in a signal handler.
   plain: under main, interrupted, on_inner. nested: the same with on_outer, interrupted between.
   first: the signal strikes at the first instruction of a function, faults_at_once. */
#include <signal.h>
#include "modes.h"

static double seconds;

NOINLINE void interrupted(int number) { raise(number); KEEP_FRAME(); }
NOINLINE void on_inner(int number) { (void)number; burn(seconds); _exit(0); }
NOINLINE void on_outer(int number) { (void)number; interrupted(SIGUSR2); KEEP_FRAME(); }

/* One byte back from the fault lies another function, with a frame of another size. */
void faults_at_once(void);
__asm__(".text\n.type neighbour, @function\nneighbour:\n.cfi_startproc\n"
        "sub $40, %rsp\n.cfi_adjust_cfa_offset 40\nhlt\n.cfi_endproc\n.size neighbour, .-neighbour\n"
        ".type faults_at_once, @function\nfaults_at_once:\n.cfi_startproc\n"
        "ud2\n.cfi_endproc\n.size faults_at_once, .-faults_at_once\n");

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    seconds = atof(argv[2]);
    signal(SIGUSR1, on_outer);
    signal(SIGUSR2, on_inner);
    signal(SIGILL, on_inner);
    if (MODE("first")) faults_at_once();
    interrupted(MODE("nested") ? SIGUSR1 : SIGUSR2);
    return 1;
}
