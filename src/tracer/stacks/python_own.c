/* The calling thread's Python frames, read with plain loads on each blocking call and launch. */
#include "tracer/stacks/python.h"
#include "tracer/stacks/python_layouts.h"
#include "tracer/stacks/stack_hash.h"

#include <stdatomic.h>

static inline uint64_t load(uintptr_t address, size_t bytes)
{
    uint64_t value = 0;
    memcpy(&value, (const void *)address, bytes);
    return value;
}

/* As Python exits, it frees the states of its daemon threads but leaves their frames. So a pointer
 * that was read before the exit began stays good. */
uintptr_t python_own_top_frame(const struct python *python)
{
    const struct python_layout *layout = python->layout;
    uintptr_t thread = (uintptr_t)python->own_thread();
    if (!thread || python->is_finalizing())
        return 0;
    uintptr_t found = load(thread + (layout->thread_c_frame ?: layout->thread_frame), 8);
    atomic_thread_fence(memory_order_acquire);
    if (python->is_finalizing() || found == thread + layout->thread_root_c_frame)
        return 0;
    return layout->thread_c_frame && found ? load(found + layout->thread_frame, 8) : found;
}

static inline uint64_t rotate(uint64_t value, unsigned bits)
{
    return value << bits | value >> (64 - bits);
}

/* Python's hash of the string or the bytes that the code points to. To work one out is only
 * arithmetic, and a thread that does so at the same time stores the same number. */
static inline uint64_t hash_of_member(uintptr_t member, size_t hash_offset, python_hasher *hasher)
{
    uintptr_t object = load(member, 8);
    uint64_t hash = load(object + hash_offset, 8);
    return likely(hash != UINT64_MAX) ? hash : (uint64_t)hasher(object);
}

/* Code that is freed and compiled anew often gets the same address. Before 3.12 it has no serial
 * number, so all that goes into a frame's text stands in for one. */
static inline __attribute__((always_inline)) uint64_t
identity_of(const struct python *python, const struct python_layout *layout, uintptr_t code)
{
    if (layout->code_version)
        return rotate(load(code + layout->code_version, 4), 17);
    return rotate(load(code + layout->code_first_line, 4), 17) +
           hash_of_member(code + layout->code_name, layout->string_hash, python->hash_string) +
           3 * hash_of_member(code + layout->code_file, layout->string_hash, python->hash_string) +
           hash_of_member(code + layout->code_lines, layout->bytes_hash, python->hash_bytes);
}

static inline __attribute__((always_inline)) uint64_t
hash_frames(const struct python *python, const struct python_layout *layout, uintptr_t frame)
{
    uint64_t hash = 0;
    for (size_t steps = PYTHON_STEPS_MAX; frame && steps;
         steps--, frame = load(frame + layout->frame_previous, 8)) {
        if (layout->frame_owner &&
            load(frame + layout->frame_owner, 1) >= layout->owner_first_hidden)
            continue;
        uintptr_t code = load(frame + layout->frame_code, 8) & ~(uintptr_t)PYTHON_REFERENCE_FLAGS;
        if (!code || load(code + layout->object_type, 8) != python->code_type)
            break;
        uint64_t position = load(frame + layout->frame_position, 4);
        uint64_t word = (code ^ rotate(position, 44)) + identity_of(python, layout, code);
        hash = stack_hash_add(hash, stack_hash_term(word));
    }
    return hash;
}

/* Each layout gets a loop of its own, in which its offsets are constants. */
uint64_t python_hash_own_frames(const struct python *python, uintptr_t frame)
{
#define HASH_WITH(row)                                                                             \
    case row:                                                                                      \
        return hash_frames(python, &python_layouts[row], frame);
    switch (python->layout_row) {
        PYTHON_LAYOUT_ROWS(HASH_WITH)
    default:
        return 0;
    }
}
