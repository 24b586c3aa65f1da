// What the library needs of the C library, the dynamic linker and the ELF format.

#pragma once

#include <stddef.h>
#include <stdint.h>

#define EXPORT __attribute__((visibility("default")))
#define HIDDEN __attribute__((visibility("hidden")))
#define NOINLINE __attribute__((noinline))
#define INLINE __attribute__((always_inline)) static inline
#define RTLD_NEXT ((void *)-1)

struct timespec {
    long seconds, nanoseconds;
};

void *dlsym(void *handle, const char *name);
char *dlerror(void);
int *__errno_location(void);
__attribute__((weak)) int pthread_atfork(void (*)(void), void (*)(void), void (*)(void));
__attribute__((weak)) int __register_atfork(void (*)(void), void (*)(void), void (*)(void), void *);
int clock_gettime(int clock, struct timespec *time);

// Until our constructor runs we call nothing that another library may have replaced: the `strcmp` of
// a sanitizer crashes while that is starting, and it allocates then.
static int is_same_text(const char *one, const char *other) {
    while (*one && *one == *other) one++, other++;
    return *one == *other;
}

static long protect(void *start, size_t size, long protection) {
    long result = 10;  // SYS_mprotect
    __asm__ volatile("syscall" : "+a"(result) : "D"(start), "S"(size), "d"(protection) : "rcx", "r11", "memory");
    return result;
}

static void call_after_fork(void (*in_parent)(void), void (*in_child)(void)) {
    if (__register_atfork) {
        __register_atfork(NULL, in_parent, in_child, NULL);
    } else if (pthread_atfork) {
        pthread_atfork(NULL, in_parent, in_child);
    }
}

static uint64_t nanoseconds(void) {
    enum { CLOCK_MONOTONIC = 1 };
    struct timespec time = {0, 0};
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.seconds * 1000000000 + (uint64_t)time.nanoseconds;
}

struct symbol {
    uint32_t name, kind_and_section;
    uint64_t value, size;
};

extern HIDDEN char __ehdr_start[];
extern HIDDEN struct { uint64_t tag, value; } _DYNAMIC[];

// glibc adds the library's address to these entries, and musl does not.
static void *dynamic_table(uint64_t tag) {
    size_t entry = 0;
    while (_DYNAMIC[entry].tag != tag) entry++;
    uintptr_t base = (uintptr_t)__ehdr_start, value = _DYNAMIC[entry].value;
    return (void *)(value < base ? base + value : value);
}

// For a function that the program does not have yet. A library that it loads later may bring its own,
// as a C++ module of Python brings `new`, and must bind to that. Lookups skip a symbol of value 0.
static void stop_exporting(const char *name) {
    enum { DT_HASH = 4, DT_STRTAB = 5, DT_SYMTAB = 6, READ = 1, WRITE = 2, PAGE = 4096 };
    const char *names = dynamic_table(DT_STRTAB);
    struct symbol *symbol = dynamic_table(DT_SYMTAB);
    for (uint32_t left = ((uint32_t *)dynamic_table(DT_HASH))[1]; left > 0; left--, symbol++) {
        void *page = (void *)((uintptr_t)&symbol->value & -(uintptr_t)PAGE);
        if (is_same_text(names + symbol->name, name) && protect(page, PAGE, READ | WRITE) == 0) {
            symbol->value = 0;
            protect(page, PAGE, READ);
        }
    }
}
