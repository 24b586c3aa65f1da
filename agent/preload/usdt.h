// USDT points, in the format of SystemTap, without its header.

#pragma once

#include <stdint.h>

// The kernel raises a point's semaphore while a profiler is attached to it.
#define SEMAPHORE(provider, name)                                                                  \
    __attribute__((used, section(".probes"))) static volatile uint16_t provider##_##name##_semaphore

// A `nop`, and the note by which a profiler finds it and its arguments.
#define USDT_POINT(provider, name, layout, ...)                                                    \
    __asm__ volatile("1: nop\n"                                                                    \
                     ".pushsection .note.stapsdt, \"\", @note\n"                                   \
                     ".balign 4\n"                                                                 \
                     ".long 8, 3f - 2f, 3\n"                                                       \
                     ".asciz \"stapsdt\"\n"                                                        \
                     "2: .quad 1b, usdt_base, " #provider "_" #name "_semaphore\n"                 \
                     ".asciz \"" #provider "\", \"" #name "\", \"" layout "\"\n"                   \
                     "3: .balign 4\n"                                                              \
                     ".popsection" ::__VA_ARGS__)

__attribute__((used, section(".stapsdt.base"))) static const char usdt_base = 0;
