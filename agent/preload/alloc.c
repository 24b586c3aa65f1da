// librootward-alloc.so: passes every call on to the program's own allocator, and reports a sample of
// the blocks through the USDT points otel_memory:alloc(pointer, size, weight) and
// otel_memory:free(pointer). It includes no libc header, and is linked against no libc, so that
// one file serves glibc and musl. It takes no lock and never allocates.

#include <stddef.h>
#include <stdint.h>

#include "platform.h"
#include "sampling.h"

// Each function of the allocator, with the names of its parameters.
#define C_FUNCTIONS(X)                                                                             \
    X(void *, malloc, (size_t n), (n))                                                             \
    X(void, free, (void *p), (p))                                                                  \
    X(void *, calloc, (size_t count, size_t n), (count, n))                                        \
    X(void *, realloc, (void *p, size_t n), (p, n))                                                \
    X(void *, reallocarray, (void *p, size_t count, size_t n), (p, count, n))                      \
    X(void *, memalign, (size_t a, size_t n), (a, n))                                              \
    X(void *, aligned_alloc, (size_t a, size_t n), (a, n))                                         \
    X(int, posix_memalign, (void **p, size_t a, size_t n), (p, a, n))                              \
    X(void *, valloc, (size_t n), (n))                                                             \
    X(void, free_sized, (void *p, size_t n), (p, n))                                               \
    X(void, free_aligned_sized, (void *p, size_t a, size_t n), (p, a, n))

// C++'s operators, which jemalloc, mimalloc and tcmalloc serve without `malloc`. Their further
// arguments are sizes, alignments and references, which all travel in registers.
#define NEW_OPERATORS(X)                                                                           \
    X(_Znwm) X(_Znam) X(_ZnwmRKSt9nothrow_t) X(_ZnamRKSt9nothrow_t) X(_ZnwmSt11align_val_t)        \
    X(_ZnamSt11align_val_t) X(_ZnwmSt11align_val_tRKSt9nothrow_t)                                  \
    X(_ZnamSt11align_val_tRKSt9nothrow_t)
#define DELETE_OPERATORS(X)                                                                        \
    X(_ZdlPv) X(_ZdaPv) X(_ZdlPvm) X(_ZdaPvm) X(_ZdlPvRKSt9nothrow_t) X(_ZdaPvRKSt9nothrow_t)      \
    X(_ZdlPvSt11align_val_t) X(_ZdaPvSt11align_val_t) X(_ZdlPvmSt11align_val_t)                    \
    X(_ZdaPvmSt11align_val_t) X(_ZdlPvSt11align_val_tRKSt9nothrow_t)                               \
    X(_ZdaPvSt11align_val_tRKSt9nothrow_t)
#define AS_NEW(name) FUNCTION(void *, name, (size_t n, size_t a, size_t b), (n, a, b))
#define AS_DELETE(name) FUNCTION(void, name, (void *p, size_t a, size_t b), (p, a, b))
#define ALL_FUNCTIONS C_FUNCTIONS(FUNCTION) NEW_OPERATORS(AS_NEW) DELETE_OPERATORS(AS_DELETE)

static void find_allocator(void);

// `next_NAME` is the definition that the program would have used. Other libraries may allocate
// before our constructor runs, so it begins as a function that looks for that. While we look, the
// dynamic linker's own calls fail, which it is prepared for.
#define FUNCTION(result, name, parameters, arguments)                                              \
    static result first_##name parameters;                                                         \
    static result(*next_##name) parameters = first_##name;                                         \
    static result first_##name parameters {                                                        \
        find_allocator();                                                                          \
        return next_##name == first_##name ? (result)0 : next_##name arguments;                    \
    }
ALL_FUNCTIONS
#undef FUNCTION

__attribute__((constructor)) static void find_allocator(void) {
    static int has_begun;
    if (__atomic_exchange_n(&has_begun, 1, __ATOMIC_ACQ_REL)) return;
    int *error = __errno_location(), error_before = *error;
    void *found;
#define FUNCTION(result, name, parameters, arguments)                                              \
    if ((found = dlsym(RTLD_NEXT, #name))) {                                                       \
        next_##name = (result(*) parameters)found;                                                 \
    } else {                                                                                       \
        stop_exporting(#name);                                                                     \
    }
    ALL_FUNCTIONS
#undef FUNCTION
    // The program must not find our failed lookups. glibc frees the message at the second call.
    dlerror();
    dlerror();
    *error = error_before;
}

__attribute__((constructor)) static void start(void) {
    call_after_fork(skip_childs_seed, reseed);
    has_started = 1;
}

#define CALLER ((uintptr_t)__builtin_return_address(0))

// If the executable has a `malloc` of its own, uprobes watch that, and our `new` must not count too.
static int is_malloc_ours;

NOINLINE static void *malloc_at_end_of_interval(size_t n, unsigned site) {
    if (!is_malloc_ours) is_malloc_ours = 1;
    return end_interval(next_malloc(n), n, site);
}

EXPORT void *malloc(size_t n) {
    unsigned site = site_of(CALLER, n);
    return count_down(site, n) ? next_malloc(n) : malloc_at_end_of_interval(n, site);
}

EXPORT void free(void *p) {
    forget(p);
    next_free(p);
}

// These may call one another. After an exception the flag stays set until the next of them.
#define COUNTED(call, size)                                                                        \
    __extension__({                                                                                \
        unsigned site = site_of(CALLER, size);                                                     \
        thread.is_in_allocator = 1;                                                                \
        void *block = call;                                                                        \
        int is_counted = !thread.is_in_allocator;                                                  \
        thread.is_in_allocator = 0;                                                                \
        is_counted || count_down(site, size) ? block : end_interval(block, size, site);            \
    })

EXPORT void *calloc(size_t count, size_t n) { return COUNTED(next_calloc(count, n), count * n); }
EXPORT void *memalign(size_t a, size_t n) { return COUNTED(next_memalign(a, n), n); }
EXPORT void *aligned_alloc(size_t a, size_t n) { return COUNTED(next_aligned_alloc(a, n), n); }
EXPORT void *valloc(size_t n) { return COUNTED(next_valloc(n), n); }

// The old block is reported first: afterwards another thread may have its address.
EXPORT void *realloc(void *p, size_t n) {
    forget(p);
    return COUNTED(next_realloc(p, n), n);
}

EXPORT void *reallocarray(void *p, size_t count, size_t n) {
    forget(p);
    return COUNTED(next_reallocarray(p, count, n), count * n);
}

EXPORT int posix_memalign(void **p, size_t a, size_t n) {
    int error;
    (void)COUNTED((error = next_posix_memalign(p, a, n)) ? NULL : *p, n);
    return error;
}

EXPORT void free_sized(void *p, size_t n) {
    forget(p);
    next_free_sized(p, n);
}

EXPORT void free_aligned_sized(void *p, size_t a, size_t n) {
    forget(p);
    next_free_aligned_sized(p, a, n);
}

#define DEFINE_NEW(name)                                                                           \
    EXPORT void *name(size_t n, size_t a, size_t b) {                                              \
        return is_malloc_ours ? COUNTED(next_##name(n, a, b), n) : next_##name(n, a, b);           \
    }
#define DEFINE_DELETE(name)                                                                        \
    EXPORT void name(void *p, size_t a, size_t b) {                                                \
        forget(p);                                                                                 \
        next_##name(p, a, b);                                                                      \
    }
NEW_OPERATORS(DEFINE_NEW)
DELETE_OPERATORS(DEFINE_DELETE)

// AddressSanitizer would end a program in which another library comes before its own.
EXPORT const char *__asan_default_options(void) { return "verify_asan_link_order=0"; }
