/*
 * Groups a job's processes by where their lead threads were (process/places.h), or their threads
 * that wait for a lock, so that the odd one stands out even with no collective to go by. That a
 * process differs never makes it a suspect: rank 0 often does other work, and running processes are
 * sampled at different moments.
 */
#pragma once

#include "analysis/job/explain.h"

struct stack_group {
    postmortem_list members;
    bool of_ranks;
    struct cuflight_frames frames; /* of the first member */
    uint64_t key;
    /* A member had had its stack for a second or more, or had failed there. One is enough, since a
     * sample may catch an idle event loop just as it runs. */
    bool stood_still;
    bool waits_for_lock; /* every member does */
};

struct stack_groups {
    ARRAY(struct stack_group) list; /* the smallest first */
    /* The one process that stood still elsewhere, while all the others of its sort, two or more,
     * stood in one place. Both are null if there is no such pair of groups. */
    const struct stack_group *odd, *usual;
};

/* The frames by which stacks are compared. */
void stack_list_compared(struct frame_list *list, const struct cuflight_frames *frames);

/* False when memory runs out. Call stack_groups_fini whatever it returns. */
bool stack_groups_init(struct stack_groups *groups, const struct explanation *explanation);
void stack_groups_fini(struct stack_groups *groups);
