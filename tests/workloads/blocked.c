/* blocked MODE [PATH]: the main thread waits about 0.3 s in a function named as the mode is:
   on_socket and on_pipe (both in read), on_poll, or on_disk (faulting in the file PATH, for as long
   as that takes). long_sleep sleeps for 5 s. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include "modes.h"

static int written_later(int ends[2]) {
    if (fork() == 0) _exit(usleep(300000) || write(ends[1], "x", 1) != 1);
    return ends[0];
}

__attribute__((noipa)) int on_socket(int end) { char byte; return read(end, &byte, 1) != 1; }
__attribute__((noipa)) int on_pipe(int end) { char byte; return read(end, &byte, 1) != 1; }
NOINLINE void on_poll(void) { poll(NULL, 0, 300); KEEP_FRAME(); }
NOINLINE void long_sleep(void) { sleep(5); KEEP_FRAME(); }

NOINLINE void on_disk(volatile char *pages, size_t size) {
    for (size_t offset = 0; offset < size; offset += 4096) (void)pages[offset];
}

static char *uncached_file(const char *path, size_t size) {
    int file = open(path, O_RDWR | O_CREAT, 0600);
    if (write(file, memset(malloc(size), 1, size), size) < 0 || fsync(file)) abort();
    posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED);
    char *pages = mmap(NULL, size, PROT_READ, MAP_PRIVATE, file, 0);
    madvise(pages, size, MADV_RANDOM);
    return pages;
}

int main(int argc, char **argv) {
    int ends[2], failed = 0;
    if (MODE("on_socket")) failed = socketpair(AF_UNIX, SOCK_STREAM, 0, ends) || on_socket(written_later(ends));
    if (MODE("on_pipe")) failed = pipe(ends) || on_pipe(written_later(ends));
    if (MODE("on_poll")) on_poll();
    if (MODE("long_sleep")) long_sleep();
    if (MODE("on_disk") && argc == 3) on_disk(uncached_file(argv[2], 8 << 20), 8 << 20);
    return failed;
}
