/*
 * This folder finds out where a thread is. Its registers and memory go in, and the text of a stack
 * (format/stack.h) comes out. It takes no GIL and no lock of the loader, and sends no signal.
 *
 * Read walker.h first. A walker names the frames that python.c and unwind.c find, and makes all its
 * reads through memory.h. Three callers have a walker each: own.c for a thread that enters a CUDA
 * call, crash.c for the fault handler, and sources/stacks for the sample of all threads.
 *
 * This header is all that the other sources and the handlers need.
 */
#pragma once

#include "tracer/core/tracer.h"

#include <ucontext.h>

/* Which reason a CUDA call's stack has under the current settings, or 0 if it gets none. */
static inline enum cuflight_stack_reason stacks_reason_for_call(bool blocks, bool starts_gpu_work)
{
    if (blocks && tracer_settings.trace & TRACE_STACKS)
        return CUFLIGHT_STACK_CALL;
    return starts_gpu_work && tracer_settings.trace & TRACE_SITES ? CUFLIGHT_STACK_LAUNCH : 0;
}

/* Logs the calling thread's stack, for the call whose entry it has just logged in `domain`. For a
 * stack that was seen before, this takes no lock and makes no system call. */
void stacks_record_call(enum cuflight_stack_reason reason, uint32_t domain, uint32_t correlation);

/* A stack's addresses from `sp` up to, but not including, `end`. */
struct stack_span {
    uintptr_t sp, end;
};

/* Stores the calling thread's stack as that of the crash, in place of any earlier one. `context`
 * may point anywhere; with null, the stack starts at the caller. Returns the memory of the two
 * innermost frames, or zeros if their callers were not found. Safe in a signal handler. */
struct stack_span stacks_record_crash(const ucontext_t *context);

/* The program has survived after all. Safe in a signal handler. */
void stacks_forget_crash(struct ring *ring);
