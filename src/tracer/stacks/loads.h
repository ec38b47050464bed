/* Tells, with no lock and no call, whether the process has loaded a library since it last looked.
 */
#pragma once

#include "base/base.h"

#define LOAD_COUNTS_MAX 8

/* glibc counts the libraries that it has ever loaded, but says how many only under its lock. These
 * are the words of its state that held that number at the start, so one of them is the count. */
extern struct load_counts {
    size_t count;
    const volatile uint64_t *words[LOAD_COUNTS_MAX];
} load_counts;

/* Call it once, before the other, and not in a signal handler. */
void loads_prepare(void);

/* It changes when a library is loaded, and perhaps at other times. */
__attribute__((no_sanitize("thread"))) static inline uint64_t loads_mark(void)
{
    uint64_t mark = 0;
    for (size_t i = 0; i < load_counts.count; i++)
        mark = mark * UINT64_C(0x9e3779b97f4a7c15) + *load_counts.words[i];
    return mark;
}
