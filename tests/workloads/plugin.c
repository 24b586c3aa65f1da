/* A library whose entry calls -DNAME=..., which burns. -DFRAME_BYTES=N sizes that one's frame. */
#include "burn.h"

#ifndef NAME
#define NAME plugin_work
#define FRAME_BYTES 64
#endif

__attribute__((visibility("hidden"))) NOINLINE void NAME(double seconds) {
    char locals[FRAME_BYTES];
    __asm__ volatile("" : : "r"(locals) : "memory");
    burn(seconds);
    KEEP_FRAME();
}

void entry(double seconds) { NAME(seconds); KEEP_FRAME(); }
