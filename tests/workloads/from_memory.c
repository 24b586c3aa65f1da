/* from_memory PROGRAM ARGS...: runs a copy of the program that lives in a memfd. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <unistd.h>

int main(int argc, char **argv) {
    int copy = memfd_create("copy", MFD_CLOEXEC), original = open(argv[argc > 1], O_RDONLY);
    while (sendfile(copy, original, NULL, 1 << 30) > 0) {}
    return fexecve(copy, argv + 1, environ);
}
