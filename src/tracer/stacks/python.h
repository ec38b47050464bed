/*
 * Reads CPython's frames straight from its structures, without the GIL. It calls only functions of
 * Python that return a pointer, a flag or a string's hash, and take no lock.
 */
#pragma once

#include "format/stack.h"
#include "tracer/stacks/memo.h"
#include "tracer/stacks/memory.h"
#include "tracer/stacks/python_layout.h"

#include <pthread.h>

/* From 3.14 on, a frame's reference to its code has flags in these bits. */
#define PYTHON_REFERENCE_FLAGS 3
/* A walk also passes frames that Python hides, and must end even if the list has a loop. */
#define PYTHON_STEPS_MAX (2 * STACK_PYTHON_FRAMES_MAX)

/* It returns the hash, which the object then keeps. Until then the object has -1 in its place. */
typedef intptr_t python_hasher(uintptr_t object);

/* What has been found of the interpreter. */
struct python {
    const struct python_layout *layout;
    size_t layout_row; /* in python_layouts */
    uintptr_t code_type;
    size_t interpreter_threads; /* the offset of the list of its threads */
    void *(*main_interpreter)(void);
    void *(*own_thread)(void);
    int (*is_finalizing)(void);
    python_hasher *hash_string, *hash_bytes; /* only if the layout has type_hash */
};

/* Null until python_bind has found a version that the table knows. */
extern const struct python *_Atomic bound_python;

/* Looks for Python in a library that dlopen gave, or with RTLD_DEFAULT among the program's own.
 * Returns its version, as Python gives it, or null if there is none. Not for signal handlers. */
const char *python_bind(void *library);

/* The rest is safe in a signal handler. `thread` is the address of a PyThreadState. */

/* The first of the main interpreter's threads, and the next. 0 after the last. */
uintptr_t python_first_thread(const struct python *python, struct memory *memory);
uintptr_t python_next_thread(const struct python *python, struct memory *memory, uintptr_t thread);
pthread_t python_thread_id(const struct python *python, struct memory *memory, uintptr_t thread);

/* The thread's innermost frame, or 0. */
uintptr_t python_top_frame(const struct python *python, struct memory *memory, uintptr_t thread);

/* The same for the calling thread. Its frames stay as they are until it returns to Python, so they
 * can be read with plain loads. */
uintptr_t python_own_top_frame(const struct python *python);

/* A hash of all that tells one stack of the calling thread from another. */
uint64_t python_hash_own_frames(const struct python *python, uintptr_t frame);

struct python_frames {
    size_t count;
    bool is_cut;
    struct python_position {
        uintptr_t code;
        int64_t offset; /* of the instruction, in bytes; negative before the first */
    } items[STACK_PYTHON_FRAMES_MAX];
};

/* Maps a code object's address to the index of its first instruction past a frame's set-up. It
 * stores the index plus 1, since 0 means that the address is unknown. */
typedef MEMO(1024) python_code_memo;

/* Lists the frames that Python itself would show, from `frame` outwards. Code that is in `known`,
 * which may be null, is not read again. */
void python_read_frames(const struct python *python, struct memory *memory, uintptr_t frame,
                        python_code_memo *known, struct python_frames *frames);

/* Writes a frame's line of a stack's text, and returns its length, or 0 if it cannot be read.
 * `may_be_freed` is for a thread that is running: it costs a check that the code still exists, so
 * that no text which has taken the place of a name gets into the ring. */
size_t python_write_frame(const struct python *python, struct memory *memory,
                          struct python_position position, bool may_be_freed,
                          char line[static STACK_LINE_MAX_BYTES]);
