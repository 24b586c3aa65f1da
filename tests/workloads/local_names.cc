// Inlined functions that GCC gives no linkage name. Each has a loop of its own.
#define INLINED __attribute__((always_inline))
#define WORK(k) for (int i = 0; i < 9; i++) sink = sink * k

volatile unsigned long sink;
typedef unsigned long Size;

namespace {
struct Reader { INLINED void run(const Size n, const char *) const { WORK(n); } };
struct Writer { INLINED void run(Reader &) { WORK(5); } };
}

static inline INLINED void scale(int) { WORK(7); }
static inline INLINED void scale(double) { WORK(9); }
extern "C" inline INLINED void plain(int) { WORK(11); }

namespace app {
__attribute__((noinline)) void load(int n) {
    [&]() INLINED { WORK(n); }();
    [&]() INLINED { WORK(13); }();
}
}

namespace {
struct Value {
    INLINED void get() & { WORK(15); }
    INLINED void get() && { WORK(17); }
    INLINED void poll() const volatile { WORK(19); }
};
}

int main(int count, char **words) {
    Value value;
    value.get(), Value().get(), value.poll();
    Reader reader;
    reader.run(count, words[0]);
    Writer().run(reader);
    scale(1), scale(1.0), plain(1);
    app::load(count);
    for (;;) {}
}
