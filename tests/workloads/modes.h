/* For a workload that does one of several things, as its first argument says. */
#pragma once
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include "burn.h"

#define MODE(name) (strcmp(argv[1], name) == 0)
/* As REPEAT_FOR, for a statement that may take long. */
#define FOR_SECONDS(seconds) for (double end = thread_seconds() + (seconds); thread_seconds() < end;)

static inline void announce(const char *text) {
    puts(text);
    fflush(stdout);
}
