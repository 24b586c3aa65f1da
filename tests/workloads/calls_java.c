// The native methods of the Java scenes. They go by JNI's numbers for its functions, and so need no JDK.
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define PAGE_BYTES 4096
#define IS_FILES_PAGE (1ull << 61)

enum { GET_STATIC_METHOD_ID = 113, CALL_STATIC_VOID_METHOD = 141 };

typedef void *(*Function)(void *env, void *type, void *argument, ...);

static volatile int calls;

void Java_Scenes_callBack(Function **env, void *scenes) {
    static void *method;
    if (!method) method = (*env)[GET_STATIC_METHOD_ID](env, scenes, "calledBack", "()V");
    (*env)[CALL_STATIC_VOID_METHOD](env, scenes, method);
    calls++;
}

// Unmaps the class archive's unchanged pages, as a host that is short of memory does.
void Java_Scenes_dropArchive(void) {
    FILE *maps = fopen("/proc/self/maps", "r");
    int page_map = open("/proc/self/pagemap", O_RDONLY);
    uint64_t start, end, entry, dropped = 0;
    for (char line[4096]; fgets(line, sizeof line, maps);) {
        if (!strstr(line, ".jsa") || sscanf(line, "%lx-%lx", &start, &end) != 2) continue;
        for (; start < end; start += PAGE_BYTES) {
            if (pread(page_map, &entry, 8, start / PAGE_BYTES * 8) == 8 && entry & IS_FILES_PAGE)
                dropped += madvise((void *)start, PAGE_BYTES, MADV_DONTNEED) == 0;
        }
    }
    dprintf(STDOUT_FILENO, "dropped %lu pages\n", dropped);
    close(page_map);
    fclose(maps);
}
