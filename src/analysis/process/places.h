/* Where in its code a process was: the stack of each thread, and the exception that matters. */
#pragma once

#include "model/program_errors.h"
#include "model/stack_sites.h"

struct thread_place {
    uint64_t thread;
    struct cuflight_frames frames;
    uint64_t hash;               /* equal for equal stacks */
    uint64_t reason, caveats;    /* as in a cuflight_stack */
    uint64_t since_ns, taken_ns; /* it had this stack at both times, and at each sample between */

    struct frame user; /* the user's frame, if `has_frames` */
    bool has_frames;
    size_t calls_below; /* the Python frames that the user's frame had called */
    /* It had stood in a line of the user's that takes a lock, as in a deadlock. An idle thread
     * waits in the standard library, a queue or a system call. */
    bool waits_for_lock;
};

struct places {
    /* The most telling first: one that crashed, those in a CUDA call, those that wait for a lock,
     * and then those that were closest to the user's own code. */
    ARRAY(struct thread_place) threads;

    const struct cuflight_crash *crash; /* null for none */
    /* The one that ended the program, else one that was logged just before the moment, else the
     * first that ended a thread; or null. */
    const struct cuflight_exception *exception;
};

/* 2 for a thread that crashed, 1 for one in a CUDA call, and otherwise 0. */
int place_urgency(const struct thread_place *place);

/* The thread by which processes are compared: one that crashed or is in a CUDA call, else the main
 * thread, else the most telling. Null if none has a stack. */
const struct thread_place *places_lead(const struct places *places, uint32_t pid);
