/* Keeps a traced program's leak checker from reporting memory that the tracer cannot free. */
#pragma once

#include <stdatomic.h>
#include <stdlib.h>

/* Holds the pointer for good, also in forked children. Each call takes 16 bytes of the heap. */
static inline void keep_reachable(const void *pointer)
{
    struct kept {
        const void *pointer;
        struct kept *older;
    } *kept = malloc(sizeof *kept);
    static _Atomic(struct kept *) newest;
    if (kept) {
        kept->pointer = pointer;
        kept->older = atomic_exchange(&newest, kept);
    }
}
