/* Linked into a program, it copies the file `map` to the perf map of pid 1 before main runs. A map
   that is written before the exec may count as an earlier program's. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/sendfile.h>

static __attribute__((constructor)) void write_map(void) {
    int map = creat("/tmp/perf-1.map", 0644);
    if (sendfile(map, open("map", O_RDONLY), NULL, 1 << 30) <= 0) abort();
}
