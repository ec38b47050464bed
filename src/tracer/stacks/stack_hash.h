/* The hash by which a thread recognises a stack that it has had before. */
#pragma once

#include "base/hash.h"

/* What one frame adds. It does not depend on the other frames, so the processor can work out
 * several at a time. */
static inline uint64_t stack_hash_term(uint64_t frame)
{
    return hash_mix(0, frame);
}

static inline uint64_t stack_hash_add(uint64_t hash, uint64_t term)
{
    return hash * 5 + term;
}
