// Allocates 16 MiB in each way that C++ has. Each function says in its name how much of that stays in
// use. As a library, it replaces `new`, and ends the program if that has no effect.

#include <cstdlib>
#include <new>

#define STEP extern "C" __attribute__((noipa)) void
#define REPEAT for (int block = 0; block < 4096; block++)

struct Plain {
    char bytes[4096];
};
struct alignas(128) Aligned : Plain {};

static Plain *volatile last;

#ifdef PLUGIN
static volatile int calls;

__attribute__((noipa)) void *operator new(std::size_t size) {
    calls = calls + 1;
    return std::malloc(size);
}
void operator delete(void *block) noexcept { std::free(block); }
void operator delete(void *block, std::size_t) noexcept { std::free(block); }

STEP all_in_plugin() {
    REPEAT last = new Plain;
    if (calls != 4096) std::abort();
}
#else
STEP all_new() { REPEAT last = new Plain; }
STEP all_array() { REPEAT last = new Plain[1]; }
STEP all_aligned() { REPEAT last = new Aligned; }
STEP all_nothrow() { REPEAT last = new (std::nothrow) Plain; }
STEP none_deleted() { REPEAT delete (last = new Plain, last); }

int main(int count, char **) {
    // mimalloc ends the program instead.
    if (count == 1) {
        try {
            last = new Plain[std::size_t{1} << 48];
            return 1;
        } catch (const std::bad_alloc &) {
        }
    }
    all_new();
    all_array();
    all_aligned();
    all_nothrow();
    none_deleted();
}
#endif
