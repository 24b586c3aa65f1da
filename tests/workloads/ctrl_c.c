/* ctrl_c COMMAND...: runs it on a terminal, and types Ctrl-C once it has printed "ready". Prints
   what the terminal showed, and how the command ended. */
#include <pty.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int argc, char **argv) {
    static char shown[1 << 16];
    int terminal, status, has_typed = 0;
    if (argc < 2) return 2;
    if (forkpty(&terminal, NULL, NULL, NULL) == 0) {
        signal(SIGINT, SIG_DFL);
        return execvp(argv[1], argv + 1);
    }
    for (ssize_t end = 0, got; (got = read(terminal, shown + end, sizeof shown - 1 - end)) > 0; end += got)
        if (!has_typed && strstr(shown, "ready")) has_typed = write(terminal, "\3", 1);
    wait(&status);
    if (WIFSIGNALED(status)) printf("%s\nsignal %d\n", shown, WTERMSIG(status));
    else printf("%s\nstatus %d\n", shown, WEXITSTATUS(status));
}
