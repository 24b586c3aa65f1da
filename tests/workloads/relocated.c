/* relocated MODE SECONDS: burns under main and payload, in code that is no plain mapping of its file.
   "copied" and "executable" put a copy of the program's code in its place, as for huge pages; the
   second makes that memory executable before it is filled. "embedded FILE OFFSET" calls the entry
   point of a library that lies at that offset in a file. */
#include <elf.h>
#include <fcntl.h>
#include <sys/mman.h>
#include "modes.h"

#ifdef LIBRARY
/* It runs from a library, since the program's code is gone meanwhile. */
void move_code(char *start, char *end, int is_executable_first) {
    start = (char *)((size_t)start & -4096);
    size_t size = (end - start + 4095) & -4096;
    char *copy = memcpy(malloc(size), start, size);
    int rights = PROT_READ | PROT_WRITE | (is_executable_first ? PROT_EXEC : 0);
    mmap(start, size, rights, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (is_executable_first) usleep(200000);
    memcpy(start, copy, size);
    if (!is_executable_first) mprotect(start, size, PROT_READ | PROT_EXEC);
}

void from_archive(void (*function)(void)) { function(); KEEP_FRAME(); }
#else
void move_code(char *start, char *end, int is_executable_first);
extern char _init[], etext[];
static double seconds;

NOINLINE void payload(void) { burn(seconds); KEEP_FRAME(); }

static void *load(const char *path, long offset) {
    int file = open(path, O_RDONLY);
    char *image = mmap(NULL, 1 << 20, PROT_READ, MAP_PRIVATE, file, offset);
    Elf64_Ehdr *header = (void *)image;
    Elf64_Phdr *segment = (void *)(image + header->e_phoff);
    while (segment->p_type != PT_LOAD || !(segment->p_flags & PF_X)) segment++;
    mprotect(image + (segment->p_offset & -4096), segment->p_filesz, PROT_READ | PROT_EXEC);
    return image + segment->p_offset + (header->e_entry - segment->p_vaddr);
}

int main(int argc, char **argv) {
    seconds = atof(argv[argc - 1]);
    if (MODE("embedded")) {
        ((void (*)(void (*)(void)))load(argv[2], atol(argv[3])))(payload);
    } else {
        move_code(_init, etext, MODE("executable"));
        announce("moved");
        payload();
    }
    KEEP_FRAME();
}
#endif
