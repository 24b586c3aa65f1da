/* lives MODE SECONDS OTHER: burns SECONDS in before, and then has another life burn as long.
   fork: a child does, in forked. exec, exec_in_thread: this process becomes OTHER, a build of deep.
   reuse: children do, in forked and as OTHER by turns, all ten with one pid. */
#define _GNU_SOURCE
#include <linux/sched.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include "modes.h"

static char *other, *seconds_text;

NOINLINE void before(double seconds) { burn(seconds); KEEP_FRAME(); }
NOINLINE void forked(double seconds) { burn(seconds); _exit(0); }

static void *become_other(void *unused) {
    (void)unused;
    _exit(execl(other, other, "7", seconds_text, (char *)NULL));
}

static pid_t fork_as(pid_t wanted) {
    if (wanted == 0) return fork();
    struct clone_args arguments = {.exit_signal = SIGCHLD, .set_tid = (long)&wanted, .set_tid_size = 1};
    return syscall(SYS_clone3, &arguments, sizeof arguments);
}

int main(int argc, char **argv) {
    if (argc != 4) return 2;
    double seconds = atof(seconds_text = argv[2]);
    other = argv[3];
    before(seconds);
    pthread_t thread;
    if (MODE("fork") && fork() == 0) forked(seconds);
    if (MODE("exec")) become_other(NULL);
    if (MODE("exec_in_thread") && pthread_create(&thread, NULL, become_other, NULL) == 0) pause();
    for (pid_t life = 0, pid = 0; MODE("reuse") && life < 10; life++) {
        if ((pid = fork_as(pid)) < 0) return 1;
        if (pid == 0 && life % 2) become_other(NULL);
        if (pid == 0) forked(seconds);
        wait(NULL);
    }
    wait(NULL);
}
