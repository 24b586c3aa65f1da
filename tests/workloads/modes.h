/* For a workload that does one of several things, as its first argument says. */
#pragma once
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include "burn.h"

#define MODE(name) (strcmp(argv[1], name) == 0)
/* Repeats a statement for so much of this thread's CPU time. */
#define FOR_SECONDS(seconds, rounds)                                            \
    for (double end = thread_seconds() + (seconds); thread_seconds() < end;) \
        for (int round = 0; round < (rounds); round++)

static inline void announce(const char *text) {
    puts(text);
    fflush(stdout);
}
