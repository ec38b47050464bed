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

/* Code that is compiled and freed in a loop gets the same address each time. Before 3.12 it has no
 * serial number, so the first line, the name and the end of the file's name stand in for one. */
static inline uint64_t identity_of(const struct python_layout *layout, uintptr_t code)
{
    if (layout->code_version)
        return load(code + layout->code_version, 4);
    uintptr_t name = load(code + layout->code_name, 8), file = load(code + layout->code_file, 8);
    uint64_t identity = load(code + layout->code_first_line, 4) ^ rotate(file, 24) ^
                        load(name + layout->string_hash, 8) ^ rotate(name, 40);
    if (load(file + layout->string_state, 4) >> layout->state_compact_bit & 1) {
        uintptr_t end = file + layout->string_ascii_data + load(file + layout->string_length, 8);
        identity += load(end - 8, 8);
    }
    return identity;
}

static inline __attribute__((always_inline)) uint64_t
hash_frames(const struct python_layout *layout, uintptr_t code_type, uintptr_t frame)
{
    uint64_t hash = 0;
    for (size_t steps = PYTHON_STEPS_MAX; frame && steps;
         steps--, frame = load(frame + layout->frame_previous, 8)) {
        if (layout->frame_owner &&
            load(frame + layout->frame_owner, 1) >= layout->owner_first_hidden)
            continue;
        uintptr_t code = load(frame + layout->frame_code, 8) & ~(uintptr_t)PYTHON_REFERENCE_FLAGS;
        if (!code || load(code + layout->object_type, 8) != code_type)
            break;
        uint64_t position = load(frame + layout->frame_position, 4);
        uint64_t word = (code ^ rotate(position, 44)) + rotate(identity_of(layout, code), 17);
        hash = stack_hash_add(hash, stack_hash_term(word));
    }
    return hash;
}

/* Each layout gets a loop of its own, in which its offsets are constants. */
uint64_t python_hash_own_frames(const struct python *python, uintptr_t frame)
{
#define HASH_WITH(row)                                                                             \
    case row:                                                                                      \
        return hash_frames(&python_layouts[row], python->code_type, frame);
    switch (python->layout_row) {
        PYTHON_LAYOUT_ROWS(HASH_WITH)
    default:
        return 0;
    }
}
