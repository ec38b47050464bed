/* The tables of stacks, of crashes and exceptions, and of their frames. Each distinct stack's
 * frames are stored once. */
#pragma once

#include "export/tables/nsys_generic.h"

struct stack_tables {
    struct nsys *nsys;
    struct generic_tables *generic;
    struct loader stacks, errors, frames;
    uint64_t last_id;
    struct hash_map ids; /* by the hash of a stack */
};

void stack_tables_init(struct stack_tables *tables, struct nsys *nsys,
                       struct generic_tables *generic);

/* For a stack that a cursor gave. */
void stack_tables_add(struct stack_tables *tables, const struct cuflight_event *stack);

/* Adds each process's last sample, crash and exceptions, and frees the rest. */
void stack_tables_finish(struct stack_tables *tables);
