/* Binary search in anything that has indexes. */
#pragma once

#include <stddef.h>

/* The first index in [from, to) at which `is_before` is false, or `to`. That is an expression in a
 * new variable, which `index` names. Once it is false, it must stay so at all higher indexes. */
#define bisect(index, from, to, is_before)                                                         \
    ({                                                                                             \
        size_t bisect_low = (from), bisect_high = (to);                                            \
        while (bisect_low < bisect_high) {                                                         \
            size_t index = bisect_low + (bisect_high - bisect_low) / 2;                            \
            if (is_before)                                                                         \
                bisect_low = (index) + 1;                                                          \
            else                                                                                   \
                bisect_high = (index);                                                             \
        }                                                                                          \
        bisect_low;                                                                                \
    })
