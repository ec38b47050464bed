/* Draws a stack as an instant on its thread's row. It is named by the user's frame, and has every
 * frame among its args. A crash or an exception is drawn likewise, and named by its type. */
#pragma once

#include "export/timeline/rows.h"
#include "model/program_errors.h"

/* Zeroed memory is ready, once the first two fields are set. */
struct stack_slices {
    struct rows *rows;
    const struct generic_kind *generic;
    struct hash_map texts; /* of the latest distinct stacks */
};

/* `slices` is a struct stack_slices. False when memory runs out. */
bool stack_slices_write(void *slices, const struct cuflight_event *stack);
bool stack_slices_write_error(void *slices, const struct program_error *error);
void stack_slices_fini(struct stack_slices *slices);
