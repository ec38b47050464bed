/*
 * A walker makes the text of one stack at a time. Between walker_begin and walker_end, call
 * walker_start_stack, then add the Python frames, and then the native ones. It takes no lock and
 * does not use the heap, so all of it is safe in a signal handler. One thread at a time may use it.
 */
#pragma once

#include "tracer/stacks/python.h"
#include "tracer/stacks/unwind.h"

/* Gets each module's descriptor before the first stack that is in it. False if it was not stored.
 */
typedef bool module_sink(void *context, const struct cuflight_event *module);

struct walker {
    /* The stack so far. */
    size_t length;
    uint64_t caveats;
    struct python_frames python;
    struct native_frames native;

    module_sink *sink;
    void *sink_context;
    struct memory memory;
    struct unwinder unwinder;
    char path[MODULE_PATH_BYTES];
    char text[STACK_TEXT_MAX_BYTES];

    /* The Python code and lines that were met since walker_begin, which many threads share. */
    python_code_memo code;
    MEMO(1024) lines; /* by position: the line's offset below, times 2^16, plus its length */
    size_t line_bytes;
    char line_texts[128 * KIB];
};

/* Zeroed memory in a mapping, where only the pages that are used cost anything. Null on failure. */
void *map_zeroed(size_t size_bytes);

void walker_begin(struct walker *walker, module_sink *sink, void *sink_context);
void walker_end(struct walker *walker);

/* What was read of memory before this is forgotten. */
void walker_start_stack(struct walker *walker);

enum thread_motion {
    THREAD_IS_CALLER,
    THREAD_IS_STILL, /* also a crashed thread, whose structures may be damaged */
    THREAD_IS_RUNNING,
};

void walker_add_python(struct walker *walker, const struct python *python, uintptr_t top_frame,
                       enum thread_motion motion);
/* For when a thread that was taken to be still turns out to have run. */
void walker_forget_code(struct walker *walker);

/* Leaves out the innermost frames if they are the tracer's own. */
void walker_add_native(struct walker *walker, struct registers registers);
