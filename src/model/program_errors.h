/* A process's crash and its Python exceptions, in one form for the exports. */
#pragma once

#include "model/stacks.h"

struct program_error {
    const struct cuflight_process *process;
    uint64_t time_ns, thread;
    const char *outcome; /* "crash", an exception's outcome, or "cause" of the exception before */
    const char *type;    /* the exception's, or else the signal's name */
    const char *message;
    bool has_address;
    uint64_t address;
    const struct cuflight_frames *frames; /* null if there are none */
};

/* Visits those in the filter's window. The error lasts only for the call. It stops, and returns
 * false, when `visit` does. */
bool program_errors_visit(const struct cuflight_process *process,
                          const struct cuflight_filter *filter,
                          bool (*visit)(void *argument, const struct program_error *error),
                          void *argument);

static inline struct cuflight_frames exception_frames(const struct cuflight_exception *exception)
{
    return (struct cuflight_frames){exception->frames, exception->frame_count};
}
