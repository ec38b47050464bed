/* Finds the interpreter, its threads and their frames. python_names.c says what a frame is. */
#include "tracer/stacks/python.h"

#include "tracer/stacks/python_layouts.h"

#include <dlfcn.h>

#define INSTRUCTION_BYTES 2
#define INTERPRETER_MAX_BYTES (256 * KIB)

const struct python *_Atomic bound_python;

/* --- Finding it. --- */

/* A version reads "3.12.4 (main, ...". Alphas and betas still move their structures. */
static const struct python_layout *find_layout(const char *version, uintptr_t code_type)
{
    char *rest;
    if (strncmp(version, "3.", 2) != 0)
        return NULL;
    unsigned long minor = strtoul(version + 2, &rest, 10);
    rest += strspn(rest, ".0123456789");
    if (*rest == 'a' || *rest == 'b')
        return NULL;
    for (const struct python_layout *layout = python_layouts;
         layout < python_layouts + COUNT_OF(python_layouts); layout++)
        if (layout->minor_version == minor &&
            *(const size_t *)(code_type + layout->type_object_bytes) == layout->code_bytes)
            return layout;
    return NULL;
}

/* The interpreter's structure is private, and may change within a version. Python's own function
 * that returns its first thread cannot be used on the real one, which an exit may free at any
 * moment. So it is called once, on a block in which each word holds its own offset. */
static size_t find_thread_list(void *(*first_thread)(void *))
{
    uintptr_t *block = malloc(INTERPRETER_MAX_BYTES);
    if (!block)
        return 0;
    for (size_t i = 0; i < INTERPRETER_MAX_BYTES / sizeof *block; i++)
        block[i] = i * sizeof *block;
    size_t offset = (uintptr_t)first_thread(block);
    free(block);
    return offset;
}

const char *python_bind(void *library)
{
    static struct python python;
    const char *(*get_version)(void);
    void *(*first_thread)(void *);
    if (!(*(void **)&get_version = dlsym(library, "Py_GetVersion"))) {
        dlerror(); /* the program must not find our failure there */
        return NULL;
    }
    python.code_type = (uintptr_t)dlsym(library, "PyCode_Type");
    const char *string_type = dlsym(library, "PyUnicode_Type");
    const char *bytes_type = dlsym(library, "PyBytes_Type");
    *(void **)&first_thread = dlsym(library, "PyInterpreterState_ThreadHead");
    *(void **)&python.main_interpreter = dlsym(library, "PyInterpreterState_Main");
    *(void **)&python.own_thread = dlsym(library, "PyGILState_GetThisThreadState");
    *(void **)&python.is_finalizing =
        dlsym(library, "Py_IsFinalizing") ?: dlsym(library, "_Py_IsFinalizing");
    dlerror();

    const char *version = get_version();
    if (python.code_type && string_type && bytes_type && first_thread && python.main_interpreter &&
        python.own_thread && python.is_finalizing &&
        (python.layout = find_layout(version, python.code_type))) {
        python.layout_row = (size_t)(python.layout - python_layouts);
        if (python.layout->type_hash) {
            python.hash_string = *(python_hasher *const *)(string_type + python.layout->type_hash);
            python.hash_bytes = *(python_hasher *const *)(bytes_type + python.layout->type_hash);
        }
        python.interpreter_threads = find_thread_list(first_thread);
        bound_python = &python;
    }
    return version;
}

/* --- Any thread's frames. --- */

uintptr_t python_first_thread(const struct python *python, struct memory *memory)
{
    uintptr_t interpreter = (uintptr_t)python->main_interpreter();
    return interpreter ? memory_word(memory, interpreter + python->interpreter_threads) : 0;
}

uintptr_t python_next_thread(const struct python *python, struct memory *memory, uintptr_t thread)
{
    return memory_word(memory, thread + python->layout->thread_next);
}

pthread_t python_thread_id(const struct python *python, struct memory *memory, uintptr_t thread)
{
    return memory_word(memory, thread + python->layout->thread_id);
}

uintptr_t python_top_frame(const struct python *python, struct memory *memory, uintptr_t thread)
{
    const struct python_layout *layout = python->layout;
    if (thread && layout->thread_c_frame)
        thread = memory_word(memory, thread + layout->thread_c_frame);
    return thread ? memory_word(memory, thread + layout->thread_frame) : 0;
}

static int64_t read_offset(const struct python_layout *layout, struct memory *memory,
                           uintptr_t frame, uintptr_t code)
{
    if (!layout->code_instructions) {
        int64_t last = memory_int32(memory, frame + layout->frame_position);
        return layout->minor_version == 9 ? last : last * INSTRUCTION_BYTES;
    }
    /* In a free-threaded 3.14, each thread runs a copy of the bytecode. */
    uintptr_t instructions = code + layout->code_instructions;
    if (layout->code_copies) {
        uintptr_t entries =
            memory_word(memory, code + layout->code_copies) + layout->copies_entries;
        uintptr_t index = (uint32_t)memory_int32(memory, frame + layout->frame_copy);
        instructions = memory_word(memory, entries + index * sizeof(uintptr_t));
    }
    return (int64_t)(memory_word(memory, frame + layout->frame_position) - instructions);
}

/* The index of the first instruction past the set-up of a frame. Negative if this is no code. */
static int64_t read_first_traced(const struct python *python, struct memory *memory, uintptr_t code,
                                 python_code_memo *known)
{
    const struct python_layout *layout = python->layout;
    uint64_t found = known ? memo_get(known, code) : 0;
    if (found)
        return (int64_t)found - 1;
    if (!code || memory_word(memory, code + layout->object_type) != python->code_type)
        return -1;
    int64_t index =
        layout->code_first_traced ? memory_int32(memory, code + layout->code_first_traced) : 0;
    if (known && index >= 0 && !memory->failed)
        memo_put(known, code, (uint64_t)index + 1);
    return index;
}

void python_read_frames(const struct python *python, struct memory *memory, uintptr_t frame,
                        python_code_memo *known, struct python_frames *frames)
{
    const struct python_layout *layout = python->layout;
    frames->count = 0;
    memory->failed = false;
    for (size_t steps = 0;
         frame && steps < PYTHON_STEPS_MAX && frames->count < STACK_PYTHON_FRAMES_MAX;
         steps++, frame = memory_word(memory, frame + layout->frame_previous)) {
        uint64_t owner =
            layout->frame_owner ? memory_number(memory, frame + layout->frame_owner, 1) : 0;
        if (owner >= layout->owner_first_hidden)
            continue;
        uintptr_t code =
            memory_word(memory, frame + layout->frame_code) & ~(uintptr_t)PYTHON_REFERENCE_FLAGS;
        int64_t first_traced = read_first_traced(python, memory, code, known);
        if (first_traced < 0)
            break;
        int64_t offset = read_offset(layout, memory, frame, code);
        /* Python also hides a frame that is still being set up. */
        bool has_begun = !layout->code_first_traced || owner == layout->owner_generator ||
                         offset / INSTRUCTION_BYTES >= first_traced;
        if (memory->failed)
            break;
        if (has_begun)
            frames->items[frames->count++] = (struct python_position){code, offset};
    }
    frames->is_cut = frame || memory->failed;
}
