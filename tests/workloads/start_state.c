/* Prints what a process inherits. With arguments, it first takes on an unusual state, and runs them. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

int main(int argc, char **argv) {
    sigset_t blocked;
    sigemptyset(&blocked);
    if (argc > 1) {
        int ignored[] = {SIGHUP, SIGINT, SIGQUIT, SIGPIPE, SIGTERM, SIGCHLD, SIGXFSZ, SIGRTMIN + 3};
        for (unsigned i = 0; i < sizeof ignored / sizeof *ignored; i++) signal(ignored[i], SIG_IGN);
        sigaddset(&blocked, SIGUSR1);
        sigprocmask(SIG_BLOCK, &blocked, NULL);
        struct rlimit files;
        getrlimit(RLIMIT_NOFILE, &files);
        files.rlim_cur = 777;
        setrlimit(RLIMIT_NOFILE, &files);
        setpriority(PRIO_PROCESS, 0, 3);
        dup2(1, 7);
        close(0);
        return execv(argv[1], argv + 1);
    }
    sigprocmask(SIG_BLOCK, NULL, &blocked);
    for (int number = 1; number <= SIGRTMAX; number++) {
        if (signal(number, SIG_DFL) == SIG_IGN) printf("ignored %d\n", number);
        if (sigismember(&blocked, number) == 1) printf("blocked %d\n", number);
    }
    for (int resource = 0; resource < RLIM_NLIMITS; resource++) {
        struct rlimit limit;
        getrlimit(resource, &limit);
        printf("limit %d: %lu\n", resource, limit.rlim_cur);
    }
    for (int fd = 0; fd < 700; fd++)
        if (fcntl(fd, F_GETFD) >= 0) printf("open %d\n", fd);
    printf("nice %d, umask %o\n", getpriority(PRIO_PROCESS, 0), umask(0));
    return 7;
}
