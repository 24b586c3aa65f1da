// templates SECONDS: the stack is main, shop::Till::total, shop::repeat<2> down to <0>, shop::Job, burn.
#include <cstdlib>
#include "burn.h"

namespace shop {
template <int N, typename Work> NOINLINE void repeat(const Work &work) {
    if constexpr (N > 0) repeat<N - 1>(work);
    else work();
    KEEP_FRAME();
}

struct Job {
    double seconds;
    void operator()() const { burn(seconds); KEEP_FRAME(); }
};

struct Till {
    virtual void total(double seconds);
};

NOINLINE void Till::total(double seconds) { repeat<2>(Job{seconds}); KEEP_FRAME(); }
}

int main(int, char **argv) {
    shop::Till till, *volatile chosen = &till;
    chosen->total(std::atof(argv[1]));
    KEEP_FRAME();
}
