/* Follows a thread's native frames from its registers. Safe in a signal handler. */
#pragma once

#include "format/stack.h"
#include "tracer/stacks/eh_frame.h"
#include "tracer/stacks/memo.h"

/* Zeroed memory is one that knows nothing yet. */
struct unwinder {
    struct modules modules;
    uint32_t unloads; /* as `modules` had counted when `rules` was last emptied */
    MEMO(8192) rules; /* by pc, packed */
};

struct native_frames {
    size_t count;
    bool is_cut;
    uintptr_t inner_end; /* where the two innermost frames end, as far as they share one stack */
    uintptr_t pcs[STACK_NATIVE_FRAMES_MAX];
};

void unwind(struct unwinder *unwinder, struct memory *memory, struct registers registers,
            struct native_frames *frames);

/* If a module has been found unloaded since the last call, forgets the rules and returns true. */
bool unwinder_forget_unloaded(struct unwinder *unwinder);
